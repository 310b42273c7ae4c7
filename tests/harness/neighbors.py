"""Nearest neighbours by brute force in float64, and what it means to agree with them."""

import numpy as np

METRICS = ("l2", "sqeuclidean", "dot", "cosine")


def _unit(x):
    peak = abs(x).max(-1, keepdims=True, initial=0)
    x = x / np.where(peak == 0, 1, peak)
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    return x / np.where(length == 0, 1, length)


def pairwise(queries, base, metric="l2"):
    if metric == "hamming":
        return pairwise(*(np.unpackbits(x.astype("uint8"), -1).astype(float) for x in (queries, base)), "sqeuclidean")
    if metric == "dot":
        return queries @ base.T
    if metric == "cosine":
        return _unit(queries) @ _unit(base).T
    rows = [((base - query) ** 2).sum(-1) for query in np.atleast_2d(queries)]
    squares = np.reshape(rows, (*queries.shape[:-1], len(base)))
    return np.sqrt(squares) if metric == "l2" else squares


def term_sizes(queries, base, metric="l2"):
    """The sum of the sizes of each score's terms, on the scale of the score."""
    if metric in ("dot", "cosine"):
        return pairwise(abs(queries), abs(base), metric)
    return pairwise(queries, base, metric)


def knn(queries, base, k, metric="l2", mask=None):
    scores = pairwise(queries, base, metric)
    sign = -1 if metric in ("dot", "cosine") else 1
    allowed = np.broadcast_to(True if mask is None else np.asarray(mask, bool), scores.shape)
    order = np.lexsort((sign * scores, ~allowed), axis=-1)[..., :k]
    found = np.take_along_axis(allowed, order, -1)
    return np.where(found, np.take_along_axis(scores, order, -1), sign * np.inf), np.where(found, order, -1)


def assert_exact(result, queries, base, k, metric="l2", mask=None):
    """The rows are the true neighbours in order, except among scores that a direct sum cannot tell apart."""
    scores, indices = (x.numpy() for x in result)
    queries, base = (np.asarray(x.numpy(), np.float64) for x in (queries, base))
    with np.errstate(all="ignore"):
        want_scores, want_indices = knn(queries, base, k, metric, mask)
        assert scores.shape == indices.shape == want_indices.shape
        np.testing.assert_array_equal(indices < 0, want_indices < 0)
        ordered = np.sort(indices, -1)
        assert ((ordered[..., 1:] != ordered[..., :-1]) | (ordered[..., 1:] < 0)).all(), "a row is there twice"
        if mask is not None:
            allowed = np.broadcast_to(mask, (*indices.shape[:-1], len(base)))
            assert (np.take_along_axis(allowed, indices, -1) | (indices < 0)).all(), "a masked row is there"

        slack = (base.shape[1] + 2) * np.finfo(scores.dtype).eps * term_sizes(queries, base, metric)
        slack = np.take_along_axis(slack, indices, -1) + np.take_along_axis(slack, want_indices, -1)
        true_scores = np.where(indices < 0, scores, np.take_along_axis(pairwise(queries, base, metric), indices, -1))
        for got in (scores, true_scores):
            same = (got == want_scores) | (np.isnan(got) & np.isnan(want_scores))
            wrong = ~(same | (abs(got - want_scores) <= slack / 2))
            assert not wrong.any(), f"at {np.argwhere(wrong)[:4]}: {got[wrong][:4]}, not {want_scores[wrong][:4]}"
