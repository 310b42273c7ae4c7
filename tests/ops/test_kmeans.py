import numpy as np
import pytest

import warploom as wl
from harness import neighbors


def blobs(count=6, each=50, dimension=5):
    rng = np.random.default_rng(0)
    middles = 100 * rng.standard_normal((count, dimension))
    return (np.repeat(middles, each, 0) + rng.standard_normal((count * each, dimension))).astype("float32")


def lloyd(x, centres, iterations):
    for _ in range(iterations):
        labels = neighbors.pairwise(x, centres).argmin(1)
        centres = np.array([x[labels == i].mean(0) for i in range(len(centres))])
    distances = neighbors.pairwise(x, centres, "sqeuclidean")
    return centres, distances.argmin(1), distances.min(1).sum()


@pytest.mark.parametrize(("dtype", "iterations"), [("float32", 0), ("float32", 3), ("uint8", 1), ("float64", 2)])
def test_iterations_follow_lloyd(device, dtype, iterations):
    if dtype == "float64" and not device.info.capabilities.float64:
        pytest.skip("needs float64")
    x = np.random.default_rng(1).uniform(0, 255, (300, 7)).astype(dtype)
    centres, labels, inertia = wl.search.kmeans(x, 5, init=x[:5], iterations=iterations)
    want = lloyd(x.astype(float), x[:5].astype(float), iterations)
    rtol = 1e-13 if dtype == "float64" else 1e-6
    np.testing.assert_allclose(centres.numpy(), want[0], rtol=rtol)
    np.testing.assert_array_equal(labels.numpy(), want[1])
    assert inertia == pytest.approx(want[2], rel=rtol)


def test_the_filter_changes_nothing_and_sketches_the_rows_once(device):
    x = 1000 + np.random.default_rng(2).standard_normal((600, 24), "float32")

    def cluster(**plan):
        with wl.forced_plan(plan):
            centres, labels, inertia = wl.search.kmeans(x, 40, init=x[:40], iterations=2)
        return centres.tolist(), labels.tolist(), inertia

    assert cluster(knn="filtered", **{"search.scratch_kib": 16}) == cluster(knn="direct")
    if device == wl.Device("cpu"):
        assert cluster(knn="rerank", **{"search.scratch_kib": 16}) == cluster(knn="direct")
    kernels = [launch.kernel for launch in wl.observe_plan(lambda: cluster(knn="filtered")).launches]
    assert (kernels.count("search_sketch_queries"), kernels.count("search_sketch_rows")) == (1, 3)


def test_kmeans_plus_plus_finds_every_blob_and_repeats(device):
    x, seen = blobs(), []
    found = wl.search.kmeans(x, 6, seed=3, progress=lambda *report: seen.append(report))
    labels = found.labels.numpy().reshape(6, 50)
    assert (labels == labels[:, :1]).all() and len(set(labels[:, 0])) == 6
    assert [iteration for iteration, _ in seen] == [1, 2][: len(seen)] and seen[0][1] > found.inertia
    assert wl.search.kmeans(x, 6, seed=3).centres.tolist() == found.centres.tolist()


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_first_centres_are_different_rows_that_go_by_the_seed(init):
    x = np.arange(40, dtype="float32")[:, None]
    starts = [wl.search.kmeans(x, 9, init=init, iterations=0, seed=seed).centres.numpy()[:, 0] for seed in range(3)]
    assert all(len(set(start)) == 9 and np.isin(start, x).all() for start in starts)
    assert len({tuple(start) for start in starts}) == 3
    assert wl.search.kmeans(x, 40, init=init).inertia == 0


def test_empty_clusters_take_the_farthest_rows(device):
    x = np.float32([[0], [1], [2], [10], [30]])
    centres, labels, inertia = wl.search.kmeans(x, 3, init=[[1.0], [1.0], [1000.0]], iterations=1)
    assert (centres.tolist(), labels.tolist(), inertia) == ([[1], [30], [10]], [0, 0, 0, 2, 1], 2)


def test_fewer_different_rows_than_clusters():
    centres, labels, inertia = wl.search.kmeans(np.ones((9, 2), "float32"), 3)
    assert (centres.tolist(), labels.tolist(), inertia) == ([[1, 1]] * 3, [0] * 9, 0)


def test_the_tolerance_follows_the_scale_of_the_rows():
    x = np.random.default_rng(0).random((500, 2), "float32")

    def iterations(x, tolerance):
        seen = []
        wl.search.kmeans(x, 8, iterations=200, tolerance=tolerance, progress=lambda i, _: seen.append(i))
        return len(seen)

    assert iterations(x, 0.03) == iterations(1024 * x, 0.03) < iterations(x, 0) < 200


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": 0}, "k must be from 1 to the number of rows, 4; got 0"),
        ({"k": 5}, "k must be from 1"),
        ({"x": np.ones(4)}, r"x must be \[rows, dimension\]"),
        ({"x": np.float32([[1], [np.nan], [2]])}, "must be finite"),
        ({"x": np.float32([[1], [np.inf], [2]]), "iterations": 0, "init": "random"}, "must be finite"),
        ({"init": [[1, 1], [np.nan, 1]]}, "must be finite"),
        ({"init": [[1, 1], [np.inf, 1]], "iterations": 0}, "must be finite"),
        ({"init": "forgy"}, "init must be .*got 'forgy'"),
        ({"init": np.ones((3, 2))}, r"with the shape \[2, 2\]; got float64 \[3, 2\]"),
        ({"iterations": -1}, "iterations must not be negative"),
        ({"tolerance": np.nan}, "tolerance must be 0 or more"),
    ],
)
def test_errors(changes, message):
    with pytest.raises(wl.InvalidArgument, match=f"kmeans: .*{message}"):
        wl.search.kmeans(**{"x": wl.ones((4, 2)), "k": 2} | changes)
