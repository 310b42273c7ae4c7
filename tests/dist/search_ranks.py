"""What each rank runs for test_sharded_search.py: `search_ranks.py DEVICE FOLDER`."""

import os
import sys

import numpy as np
import pytest

import warploom as wl
from harness.index_model import Model

# NCCL lets ranks share a GPU only if it takes them for different machines.
os.environ["NCCL_HOSTID"] = "rank" + os.environ["OMPI_COMM_WORLD_RANK"]
wl.set_default_device(sys.argv[1])
group = wl.dist.init()
rng = np.random.default_rng(0)
# Few different values, so that many ties cross the ranks.
queries, base = (rng.integers(0, 3, shape).astype("float32") for shape in [(9, 8), (2000, 8)])


def assert_as_alone(index, k, mask=None):
    mask = None if mask is None else wl.asarray(mask)
    alone = wl.search.knn(wl.asarray(queries), wl.asarray(base[: len(index)]), k, mask=mask)
    for ours, theirs in zip(index.search(queries, k, mask=mask), alone, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


index = wl.search.Index(base[:1], group=group)
assert_as_alone(index, 1)
index.add(wl.asarray(base[1:1500]))
index.add(base[1500])
index.add(base[1501:])
assert_as_alone(index, 10)
assert_as_alone(index, 2000)
assert_as_alone(index, 10, rng.random((9, 2000)) < 0.004)

before = wl.memory_stats().in_use
share = wl.search.Index(np.ones((4096, 256), "float32"), group=group)
assert wl.memory_stats().in_use - before < 0.7 * (4 << 20)

# The last rank's arrays differ from the others' in one element.
odd = group.rank == group.size - 1
own_queries, own_base, own_mask = queries.copy(), base.copy(), np.ones(2000, bool)
own_queries[-1, -1] += odd
own_base[-1, -1] += odd
own_mask[5] = odd
for call, message in [
    (lambda: index.search(own_queries, 3), "queries with values"),
    (lambda: index.search(queries, 3, mask=own_mask), "mask with values"),
    (lambda: index.search(queries, 3, mask=own_mask if odd else None), "no mask"),
    (lambda: wl.search.Index(own_base, group=group), "without local=True. with values"),
    (lambda: index.add(own_base), "without local=True. with values"),
    (lambda: index.search(queries, 1 + odd), "k = 1"),
    (lambda: index.search(queries, 5000 if odd else 1), "k must be from 0"),
    (lambda: index.search(object() if odd else queries, 1), None),
    (lambda: index.range_search(queries, 1 + odd), "radius = 1"),
    (lambda: index.add(base[0], ids=5000 + odd), "ids with values"),
    (lambda: index.add(base[0], ids=7), "the id 7 is already in the index"),
    (lambda: index.remove(int(odd)), "ids with values"),
    (lambda: index.reconstruct(int(odd)), "ids with values"),
    (lambda: wl.search.Index(base[:1], group=group, local=True, ids=[3]), "the id 3 is repeated"),
    (lambda: index.save(f"{sys.argv[2]}/absent/index"), "absent"),
]:
    with pytest.raises((wl.Error, TypeError), match=message):
        call()
assert_as_alone(index, 3)


with pytest.warns(match="the ranks will not stay identical.*parameter 0 with values"):
    wl.optim.SGD([wl.asarray(own_queries)], group=group).step([wl.asarray(queries)])
with pytest.warns(match="the ranks will not stay identical.*settings with values"):
    wl.optim.SGD([wl.asarray(queries.copy())], lr=1 + odd, group=group).step([wl.asarray(queries)])

# The first rank has no rows, and the first centres leave a cluster empty.
points = rng.standard_normal((300, 4)).astype("float32")
cuts = [0, 0, *[100] * (group.size - 2), 300]
own, start = slice(*cuts[group.rank : group.rank + 2]), points[[0, 1, 2, 2]]
together, alone = wl.search.kmeans(points[own], 4, init=start, group=group), wl.search.kmeans(points, 4, init=start)
np.testing.assert_allclose(together.centres.numpy(), alone.centres.numpy(), atol=1e-5)
assert together.labels.tolist() == alone.labels.tolist()[own] and together.inertia == pytest.approx(alone.inertia)
for init in ("k-means++", "random"):
    drawn = group.all_gather(wl.search.kmeans(points[own], 5, init=init, iterations=0, group=group).centres).numpy()
    assert (drawn == drawn[0]).all() and len(set(drawn[0, :, 0]) & set(points[:, 0])) == 5
with pytest.raises(wl.InvalidArgument, match="first centres with values"):
    wl.search.kmeans(points, 4, init=start + odd, group=group)

for local in (False, True):
    Model(local, "dot", "float32", f"{sys.argv[2]}/index", group, local).wander(30)
print("passed")
