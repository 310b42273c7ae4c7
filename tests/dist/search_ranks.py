"""What each rank runs for test_sharded_search.py: `search_ranks.py DEVICE`."""

import os
import sys

import numpy as np

import warploom as wl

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

for k in (1 + group.rank, 1 if group.rank == 0 else 5000):
    try:
        index.search(queries, k)
    except wl.Error:
        continue
    raise AssertionError("ranks that disagree must all raise")
assert_as_alone(index, 3)
print("passed")
