"""An Index beside a NumPy model of it. The values are small integers, so every score is exact and many tie."""

import pickle

import numpy as np

import warploom as wl
from harness import neighbors

DIMENSION = 8


def small_integers(rng, shape, dtype):
    return rng.integers(0 if dtype == "uint8" else -3, 4, shape).astype(dtype)


class Model:
    """With a group, every rank must pass the same seed."""

    def __init__(self, seed, metric, dtype, path, group=None, local=False):
        self.rng, self.metric, self.dtype, self.path = np.random.default_rng(seed), metric, dtype, path
        self.group, self.local = group, local
        self.rows, self.ids, self.present = np.zeros((0, DIMENSION), dtype), np.zeros(0, "int64"), np.zeros(0, bool)
        self.index = wl.search.Index(self.rows, metric, group=group, local=local)

    def wander(self, steps):
        actions = [self.add, self.add, self.remove, self.remove, self.search, self.search_range, self.read, self.reload]
        for _ in range(steps):
            actions[self.rng.integers(len(actions))]()
            assert (len(self.index), self.index.added) == (self.present.sum(), len(self.rows))
        self.search()

    def some(self, most):
        return min(int(2 ** self.rng.uniform(0, 9)), most)

    def add(self, count=None, with_ids=None):
        count = count or self.some(400)
        rows, ids = small_integers(self.rng, (count, DIMENSION), self.dtype), len(self.rows) + np.arange(count)
        in_use = self.ids[self.present]
        if with_ids := with_ids or self.rng.random() < 0.5 or np.isin(ids, in_use).any():
            ids = self.rng.permutation(np.setdiff1d(np.arange(len(self.rows) + 2 * count), in_use))[:count]
        own = slice(None)
        if self.local:
            cuts = [0, *sorted(self.rng.integers(0, count + 1, self.group.size - 1)), count]
            own = slice(*cuts[self.group.rank : self.group.rank + 2])
        self.index.add(rows[own], ids[own] if with_ids else None)
        self.rows, self.ids = np.concatenate([self.rows, rows]), np.concatenate([self.ids, ids])
        self.present = np.concatenate([self.present, np.ones(count, bool)])

    def pick(self, count=None):
        return self.rng.permutation(np.flatnonzero(self.present))[: count or self.some(len(self.rows))]

    def remove(self, count=None):
        chosen = self.pick(count)
        self.index.remove(self.ids[chosen])
        self.present[chosen] = False

    def read(self):
        chosen = self.pick()
        np.testing.assert_array_equal(self.index.reconstruct(self.ids[chosen]).numpy(), self.rows[chosen])
        np.testing.assert_array_equal(self.index.ids().numpy(), self.ids[self.present])

    def reload(self):
        if self.group is None and self.rng.random() < 0.5:
            self.index = pickle.loads(pickle.dumps(self.index))
            return
        self.index.save(self.path)
        loaded = wl.search.Index.load(self.path, group=self.group)
        assert loaded.ids().tolist() == self.ids[self.present].tolist()
        if not self.local:
            self.index = loaded

    def request(self):
        """Queries, a mask, and for each query the scores and ids of all the rows that it may get, best first."""
        queries = small_integers(self.rng, (3, DIMENSION), self.dtype)
        shape = [None, (len(self.rows),), (3, len(self.rows))][self.rng.integers(3)]
        mask = shape and self.rng.random(shape) < 0.7
        allowed = self.present if mask is None else self.present & mask
        scores, rows = neighbors.knn(queries.astype(float), self.rows.astype(float), None, self.metric, allowed)
        return queries, mask, [(s[r >= 0].astype("float32"), self.ids[r[r >= 0]]) for s, r in zip(scores, rows)]

    def search(self, k=None):
        k = k or self.some(40)
        queries, mask, ranked = self.request()
        for scores, ids, (all_scores, all_ids) in zip(*self.index.search(queries, k, mask=mask, pad=True), ranked):
            assert ids.tolist() == (all_ids.tolist() + [-1] * k)[:k]
            np.testing.assert_allclose(scores.numpy()[: len(all_ids)], all_scores[:k], rtol=2e-7)

    def search_range(self):
        queries, mask, ranked = self.request()
        radius = self.rng.choice([2.5, 6.5, 40.5])
        offsets, _, ids = (x.tolist() for x in self.index.range_search(queries, radius, mask=mask))
        wanted = [i[s > radius if self.metric == "dot" else s < radius].tolist() for s, i in ranked]
        assert [ids[first:last] for first, last in zip(offsets, offsets[1:])] == wanted
