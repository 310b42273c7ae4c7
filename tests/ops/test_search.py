from functools import partial

import numpy as np
import pytest

import warploom as wl
from harness import neighbors
from harness.neighbors import METRICS, assert_exact

FILTERED, DIRECT = {"knn": "filtered"}, {"knn": "direct"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def arrays(*values, dtype="float32"):
    return [wl.asarray(np.asarray(x, "float64" if dtype == "float64" else "float32")).astype(dtype) for x in values]


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def assert_filter_changes_nothing(queries, base, k, metric, mask=None, plan=None):
    """The direct scan is exact, and the filter gives the same bits."""
    on_device = None if mask is None else wl.asarray(mask)
    with wl.forced_plan(DIRECT):
        direct = wl.search.knn(queries, base, k, metric, mask=on_device)
    assert_exact(direct, queries, base, k, metric, mask)
    can = base.device.info.capabilities
    half = base.dtype in (wl.float16, wl.bfloat16)
    streams = can.warp_mma and not (half and base.shape[1] % 2)
    in_place = can.warpgroup_mma and half and metric == "dot" and base.shape[1] % 8 == 0 and base.shape[0] >= 256
    per_query = k <= 32 and (not base.device.info.max_loop_iterations or base.size < 30000)
    for variant in ["filtered"] + ["streamed"] * streams + ["in_place"] * in_place + ["per_query"] * per_query:
        with wl.forced_plan({"knn": variant} | (plan or {})):
            assert_same(wl.search.knn(queries, base, k, metric, mask=on_device), direct)
    return direct


def far_from_the_origin(queries, base):
    return queries + 3000, base + 3000


def two_distant_clusters(queries, base):
    return (x + np.where(np.arange(len(x)) % 2, 2000, -2000)[:, None] for x in (queries, base))


def near_duplicates(queries, base):
    return base[0] + 1e-4 * queries, base[0] + 1e-4 * base


def ties(queries, base):
    return np.sign(queries), np.sign(base[np.arange(len(base)) % 37])


def each_row_beats_the_last(queries, base):
    return 1 + 0.01 * queries, np.linspace(0.1, 0.9, len(base))[:, None] + 1e-5 * base


def all_opposed(queries, base):
    return abs(queries), -abs(base)


def outliers(queries, base):
    base[5::401] *= 1e4
    base[7::503] *= 1e-6
    return queries, base


def zeros_and_nans(queries, base):
    base[3::50], base[1::7, 2], queries[1], queries[2, 0], queries[3] = 0, np.nan, 0, np.nan, base[0]
    return queries, base


def mostly_nans(queries, base):
    base[4:, 1] = np.nan
    return queries, base


def infinities(queries, base):
    base[9, 0], base[700, 1], queries[1, 3] = np.inf, -np.inf, np.inf
    return queries, base


HARD_DATA = [
    far_from_the_origin,
    two_distant_clusters,
    near_duplicates,
    ties,
    each_row_beats_the_last,
    all_opposed,
    outliers,
    zeros_and_nans,
    mostly_nans,
    infinities,
]


@pytest.mark.parametrize("metric", ["sqeuclidean", "dot", "cosine"])
@pytest.mark.parametrize("make", HARD_DATA)
def test_hard_data(device, make, metric):
    queries, base = arrays(*make(normal(5, 24), normal(1100, 24)))
    assert_filter_changes_nothing(queries, base, 7, metric)


@pytest.mark.gpu
@pytest.mark.parametrize("loop", ["hopper", "ampere", "portable", "streamed", "in_place"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("metric", ["l2", "dot", "cosine"])
def test_hard_data_on_each_main_loop(device, metric, dtype, loop):
    needs = {"hopper": "warpgroup_mma", "in_place": "warpgroup_mma", "ampere": "warp_mma", "streamed": "warp_mma"}.get(
        loop
    )
    plan = {"knn": loop} if loop in ("streamed", "in_place") else FILTERED | {"knn.filter": loop}
    if loop == "in_place" and (metric != "dot" or dtype == "float32"):
        pytest.skip("only for dot products with 16-bit rows")
    if needs and not getattr(device.info.capabilities, needs):
        pytest.skip(f"needs {needs}")
    for make in [lambda *data: data, *HARD_DATA]:
        queries, base = make(normal(150, 72), normal(20011, 72))
        (queries,), (base,) = arrays(queries), arrays(base, dtype=dtype)
        with wl.forced_plan(DIRECT):
            direct = wl.search.knn(queries, base, 10, metric)
        assert_exact([x[:4] for x in direct], queries[:4], base, 10, metric)
        with wl.forced_plan(plan):
            choices = wl.observe_plan(partial(wl.search.knn, queries, base, 10, metric)).choices
        counts = [int(tiles) for choice in choices if choice.name == "knn.tiles" for tiles in choice.candidates]
        for tiles in (1, min(4, max(counts, default=4))):
            with wl.forced_plan(plan | {"knn.tiles": tiles}):
                assert_same(wl.search.knn(queries, base, 10, metric), direct)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_squares_that_leave_the_format(device, metric, scale):
    queries, base = arrays(normal(5, 24) * scale, normal(300, 24) * scale)
    assert_filter_changes_nothing(queries, base, 7, metric)
    want = neighbors.pairwise(queries.numpy().astype(float), base.numpy().astype(float), metric)
    got = wl.search.pairwise(queries, base, metric).numpy()
    np.testing.assert_allclose(got, want, rtol=3e-6, atol=3e-6 * (metric == "cosine"))


def test_norms_do_not_overflow(device):
    got = wl.search.norms(wl.asarray([[3e20, 4e20], [3e-25, 4e-25], [0, 0]])).numpy()
    np.testing.assert_allclose(got, [5e20, 5e-25, 0], rtol=3e-7)
    assert wl.search.norms(wl.full((1, 4), 60000, dtype="float16")).numpy().tolist() == [120000]


@pytest.mark.parametrize("count", [1, 64])
@pytest.mark.parametrize("plan", [FILTERED, DIRECT])
def test_the_expanded_formula_would_cancel(device, count, plan):
    queries, base = arrays([[10000, 10000]] * count, [[10003, 10000], [10000, 10001], [10002, 10000]])
    assert wl.search.pairwise(queries, base, "sqeuclidean").numpy().tolist() == [[9, 1, 4]] * count
    with wl.forced_plan(plan):
        scores, indices = wl.search.knn(queries, base, 3, "sqeuclidean")
    assert scores.numpy().tolist() == [[1, 4, 9]] * count
    assert indices.numpy().tolist() == [[1, 2, 0]] * count


def test_k_has_no_hidden_limit(device):
    x = wl.asarray(np.arange(101, dtype="float32") * 7 % 101)
    assert wl.topk(x, 20)[0].numpy().tolist() == list(range(100, 80, -1))
    assert wl.search.knn(wl.ones(1), wl.reshape(x, (101, 1)), 20, "dot")[0].numpy().tolist() == list(range(100, 80, -1))
    queries, base = arrays(normal(2, 24), normal(2500, 24))
    for k in (129, 1025, 2500):
        assert_exact(wl.search.knn(queries, base, k, "dot"), queries, base, k, "dot")


def test_zeros_nans_and_ties(device):
    nan = np.nan
    queries, base = arrays([[1, 0], [0, 0], [nan, 0]], [[nan, 1], [2, 0], [0, 0], [1, 0], [-1, 0], [2, 0]])
    scores, indices = wl.search.knn(queries, base, 6, "cosine")
    np.testing.assert_array_equal(scores.numpy(), [[1, 1, 1, 0, -1, nan], [0, 0, 0, 0, 0, nan], [nan] * 6])
    assert indices.numpy().tolist() == [[1, 3, 5, 2, 4, 0], [1, 2, 3, 4, 5, 0], [0, 1, 2, 3, 4, 5]]
    assert wl.search.knn(queries[0], base, 6)[1].numpy().tolist() == [3, 1, 2, 5, 4, 0]


@pytest.mark.parametrize("metric", ["sqeuclidean", "dot"])
@pytest.mark.parametrize("by_pair", [False, True])
def test_masks(device, metric, by_pair):
    queries, base = arrays(*zeros_and_nans(normal(5, 24), normal(1100, 24)))
    for share in (0.5, 0.004, 0):
        mask = np.random.default_rng(1).random((5, 1100) if by_pair else 1100) < share
        scores, indices = assert_filter_changes_nothing(queries, base, 7, metric, mask)
        if device.info.capabilities.warpgroup_mma:
            assert_filter_changes_nothing(queries, base.astype("float16"), 7, metric, mask)
    assert (indices.numpy() == -1).all()
    assert (scores.numpy() == (-np.inf if metric == "dot" else np.inf)).all()


def test_the_answer_does_not_depend_on_the_batch_or_the_layout(device):
    queries, base = arrays(*near_duplicates(normal(40, 24), normal(3500, 24)))
    together = wl.search.knn(queries, base, 7, "cosine")
    assert_same(wl.search.knn(queries[17], base, 7, "cosine"), [x[17] for x in together])
    shifted = wl.pad(base, (0, 0, 1, 2))[:, 1:25]
    assert_same(wl.search.knn(wl.copy(queries.T).T[:3], shifted, 7, "cosine"), [x[:3] for x in together])


def test_chunks_and_batches(device):
    queries, base = arrays(*ties(normal(9, 24), normal(2300, 24)))
    mask = np.random.default_rng(2).random((9, 2300)) < 0.5
    with wl.forced_plan({"knn.chunk_rows": 1000, "search.scratch_kib": 16}):
        for k in (7, 1100):
            assert_exact(wl.search.knn(queries, base, k, "dot", mask=wl.asarray(mask)), queries, base, k, "dot", mask)
    assert_filter_changes_nothing(queries, base, 7, "dot", mask, {"knn.chunk_rows": 1000, "search.scratch_kib": 16})


def reranks(base):
    """It needs teams that shuffle, and loops of any length."""
    return "rerank" in offered("knn", partial(wl.search.knn, base[:1], base, 1))


def offered(choice, call):
    return next((c.candidates for c in wl.observe_plan(call).choices if c.name == choice), [])


def assert_plans_for_many_queries_change_nothing(queries, base, k, metric, mask=None):
    search = partial(wl.search.knn, queries, base, k, metric, mask=None if mask is None else wl.asarray(mask))
    with wl.forced_plan(DIRECT):
        direct = search()
    plans = [{"knn": "per_query"}, FILTERED | {"knn.query_teams": 1}]
    with wl.forced_plan(plans[1]):
        plans[1] |= {"knn.best_first": 1} if offered("knn.best_first", search) else {}
    for plan in plans + [{"knn": "rerank"}] * reranks(base):
        with wl.forced_plan(plan):
            for team in [{"knn.team": size} for size in offered("knn.team", search)[::2]] or [{}]:
                with wl.forced_plan(team):
                    assert_same(search(), direct)
    return direct


@pytest.mark.parametrize(("metric", "k"), [("l2", 1), ("dot", 3), ("cosine", 1)])
@pytest.mark.parametrize("make", [near_duplicates, ties, zeros_and_nans, infinities])
def test_many_queries_of_hard_data(device, make, metric, k):
    queries, base = arrays(*make(normal(11, 24), normal(730, 24)))
    assert_plans_for_many_queries_change_nothing(queries, base, k, metric)


@pytest.mark.parametrize(("dimension", "k", "dtype"), [(1, 2, "float32"), (67, 13, "float32"), (128, 1, "float16")])
def test_many_queries_of_few_rows(device, dimension, k, dtype):
    queries, base = arrays(normal(70, dimension), normal(37, dimension), dtype=dtype)
    mask = np.random.default_rng(0).random((70, 37)) < 0.3
    found = assert_plans_for_many_queries_change_nothing(queries, base, k, "l2", mask)
    assert_exact(found, queries, base, k, "l2", mask)


@pytest.mark.parametrize("device", ["cpu:wide32"], indirect=True)
def test_reranking_may_take_more_rows_at_once_than_it_needs(device):
    queries, base = arrays(normal(33, 16), normal(40, 16))
    with wl.forced_plan({"knn": "rerank", "knn.rows": 12}):
        assert_exact(wl.search.knn(queries, base, 3), queries, base, 3, "l2")


@pytest.mark.parametrize(("metric", "k", "dtype"), [("l2", 10, "float32"), ("dot", 32, "bfloat16")])
def test_reranking_in_batches_changes_nothing(device, metric, k, dtype):
    for make in (far_from_the_origin, two_distant_clusters, all_opposed, outliers, mostly_nans):
        queries, base = arrays(*make(normal(40, 24), normal(130, 24)), dtype=dtype)
        if not reranks(base):
            pytest.skip("needs subgroups")
        with wl.forced_plan({"knn": "rerank", "search.scratch_kib": 16}):
            found = wl.search.knn(wl.concat([queries] * 3), base, k, metric)
        with wl.forced_plan(DIRECT):
            assert_same([x[80:] for x in found], wl.search.knn(queries, base, k, metric))


@pytest.mark.gpu
@pytest.mark.full
@pytest.mark.parametrize(
    ("rows", "dimension", "k"), [(64, 16, 10), (250, 128, 10), (1024, 128, 1), (3000, 100, 4), (10, 784, 1)]
)
def test_many_queries_on_the_plans_that_they_get(device, rows, dimension, k):
    queries, base = arrays(normal(50_001, dimension), normal(rows, dimension))
    assert_same(wl.search.knn(queries, base, k), assert_plans_for_many_queries_change_nothing(queries, base, k, "l2"))


def assert_integers_rank_exactly(queries, base, k, metric, plans):
    scores, indices = neighbors.knn(queries.astype(float), base.astype(float), k, metric)
    for plan in plans:
        with wl.forced_plan(plan):
            got = wl.search.knn(wl.asarray(queries), wl.asarray(base), k, metric)
        np.testing.assert_array_equal(got.indices.numpy(), indices)
        np.testing.assert_allclose(got.scores.numpy(), scores.astype("float32"), rtol=2e-7 * (metric == "l2"))


@pytest.mark.parametrize(("dtype", "metric"), [("uint8", "sqeuclidean"), ("int8", "dot"), ("int8", "l2")])
def test_integers_rank_exactly_past_float32(device, dtype, metric):
    """The scores are about 2^26, and neighbours' differ by 1."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    queries = np.full((2, 4096), limits.min, dtype)
    base = np.full((12, 4096), limits.min if metric == "dot" else limits.max, dtype)
    queries[:, :8], base[:, :8] = rng.integers(0, 2, (2, 8)), rng.integers(0, 2, (12, 8))
    assert_integers_rank_exactly(queries, base, 12, metric, [DIRECT, FILTERED])


@pytest.mark.parametrize(("query_dtype", "dtype", "dimension"), [("int8", "int8", 48), ("int8", "uint8", 7)])
@pytest.mark.parametrize("metric", ["sqeuclidean", "dot"])
def test_integers(device, metric, query_dtype, dtype, dimension):
    rng = np.random.default_rng(0)
    queries = rng.integers(0, 256, (5, dimension)).astype(query_dtype)
    base = rng.integers(0, 256, (600, dimension)).astype(dtype)
    assert_integers_rank_exactly(queries, base, 7, metric, [DIRECT, FILTERED, {"knn": "per_query"}])
    got = wl.search.pairwise(wl.asarray(queries), wl.asarray(base), metric).numpy()
    np.testing.assert_allclose(got, neighbors.pairwise(queries.astype(float), base.astype(float), metric), rtol=6e-6)


@pytest.mark.parametrize(("query_dtype", "metric"), [("float32", "l2"), ("int8", "cosine")])
def test_integers_that_are_summed_as_floats(device, query_dtype, metric):
    queries, base = (
        wl.asarray((30 * normal(5, 24)).astype(query_dtype)),
        wl.asarray((30 * normal(600, 24)).astype("int8")),
    )
    with wl.forced_plan(FILTERED):
        assert_exact(wl.search.knn(queries, base, 7, metric), queries, base, 7, metric)


@pytest.mark.parametrize(("dtype", "metric", "dimension"), [("float8_e4m3fn", "l2", 32), ("float8_e5m2", "dot", 7)])
def test_float8(device, dtype, metric, dimension):
    queries, base = arrays(*zeros_and_nans(normal(5, dimension), normal(300, dimension)), dtype=dtype)
    wide = queries.astype("float32"), base.astype("float32")
    index = wl.search.Index(base[:200], metric)
    index.add(wl.concat([base[200:], base]))
    index.remove(np.arange(300, 600))
    for plan in (DIRECT, FILTERED):
        with wl.forced_plan(plan):
            found = wl.search.knn(queries, base, 7, metric)
            assert_exact(found, *wide, 7, metric)
            assert_same(index.search(wide[0], 7), found)
    assert_same([index.reconstruct([299, 1]).astype("float32")], [wl.stack([wide[1][299], wide[1][1]])])
    got, want = (wl.search.pairwise(*pair, metric).numpy() for pair in [(queries, base), wide])
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("width", [3, 32])
def test_hamming(device, width):
    queries, base = (np.random.default_rng(n).integers(0, 256, (n, width), "uint8") for n in (5, 600))
    plans = [{"knn.unpack": 0}, {"knn.unpack": 0, "knn": "per_query"}, FILTERED | {"knn.unpack": 1}]
    assert_integers_rank_exactly(queries, base, 7, "hamming", plans)
    got = wl.search.pairwise(wl.asarray(queries), wl.asarray(base), "hamming").numpy()
    np.testing.assert_array_equal(got, neighbors.pairwise(queries, base, "hamming"))


def test_integer_sums_that_could_overflow_are_refused():
    x = wl.zeros((1, 2**15 + 1), dtype="uint8")
    with pytest.raises(wl.Unsupported, match="dimension of up to 32768"):
        wl.search.knn(x, x, 1)


def test_an_index_grows(device):
    queries, base = arrays(normal(9, 24), normal(1500, 24))
    index = wl.search.Index(base[:0], "cosine")
    assert index.search(queries, 0)[1].shape == (9, 0)
    for first, last in [(0, 1100), (1100, 1101), (1101, 1102), (1102, 1400), (1400, 1500)]:
        index.add(base[first] if last == first + 1 else base[first:last].numpy())
        assert len(index) == last
        with wl.forced_plan(FILTERED):
            got = index.search(queries, 7)
        assert_same(got, wl.search.knn(queries, base[:last], 7, "cosine"))
    assert (index.dimension, index.metric, index.dtype, index.device) == (24, "cosine", wl.float32, device)


def test_added_rows_may_be_refilled(device):
    index, row = wl.search.Index(wl.zeros((9, 4)), "dot"), wl.ones(4)
    index.add(row)
    wl.fill(row, 0)
    assert index.search(wl.ones(4), 1)[0].item() == 4


def test_an_index_shares_its_base_and_keeps_its_sketch(device):
    queries, base = arrays(normal(9, 24), normal(1100, 24))
    before = wl.memory_stats().in_use
    index = wl.search.Index(base, "dot")
    assert wl.memory_stats().in_use <= before
    with wl.forced_plan(FILTERED):
        plans = [wl.observe_plan(lambda: index.search(queries, 7)) for _ in range(2)]
    assert [any("sketch_rows" in launch.kernel for launch in plan.launches) for plan in plans] == [True, False]


@pytest.mark.full
def test_a_base_past_the_binding_limit(device):
    if device.info.max_buffer_bytes > 1 << 27:
        pytest.skip("needs a device with small bindings")
    rows = np.zeros((140_000, 256), "float32")
    rows[:, 0] = np.arange(len(rows))
    queries = rows[[5, 131_072, 139_999]] + np.float32(0.25) * np.eye(1, 256, dtype="float32")
    indices = wl.search.Index(rows).search(queries, 3)[1].numpy()
    assert indices.tolist() == [[5, 6, 4], [131_072, 131_073, 131_071], [139_999, 139_998, 139_997]]


@pytest.mark.gpu
@pytest.mark.full
def test_a_base_past_2_to_the_31_elements(device):
    if device.info.max_buffer_bytes < 1 << 33:
        pytest.skip("needs arrays of 4 GiB")
    base = wl.random.normal((2**23 + 5, 256), seed=0, dtype="float16")
    rows = [0, 2**22 - 1, 2**22, 2**23 - 1, 2**23, 2**23 + 4] * 2
    queries = wl.stack([base[row] for row in rows])
    for count in (2, 12):
        scores, indices = wl.search.knn(queries[-count:], base, 3)
        assert indices.numpy()[:, 0].tolist() == rows[-count:]
        assert not scores.numpy()[:, 0].any()


@pytest.mark.parametrize("offset", [0, 1000])
def test_pairwise_is_careful_between_near_vectors(device, offset):
    values = normal(300, 64)
    values[200:] = values[:100] + 1e-3 * values[200:]
    values[150, 3], values[151] = np.nan, 1e6 * values[151]
    (x,) = arrays(values + offset)
    wide = x.numpy().astype(float)
    info = device.info
    for variant in ["direct"] + ["mma"] * bool(info.matrix_units) + ["expanded"] * info.capabilities.warpgroup_mma:
        for metric in ("l2", "sqeuclidean"):
            with wl.forced_plan({"pairwise": variant}):
                got = wl.search.pairwise(x, x, metric).numpy()
            np.testing.assert_allclose(got, neighbors.pairwise(wide, wide, metric), rtol=64 * 2**-23, atol=0)
    assert np.nanmax(abs(wl.search.pairwise(x, x, "cosine").numpy())) <= 1


def test_topk_orders_nan_zeros_and_ties(device):
    x = wl.asarray([1, -0.0, np.nan, 0.0, -np.inf, 1, np.inf, np.nan])
    assert wl.topk(x, 8)[1].numpy().tolist() == [2, 7, 6, 0, 5, 1, 3, 4]
    values, indices = wl.topk(x, 8, largest=False)
    assert indices.numpy().tolist() == [4, 1, 3, 0, 5, 6, 2, 7]
    assert np.signbit(values.numpy()[1:3]).tolist() == [True, False]
    extremes = wl.asarray(np.array([2**31 - 1, -(2**31), 0, 2**31 - 1], "int32"))
    assert wl.topk(extremes, 4)[1].numpy().tolist() == [0, 3, 2, 1]
    assert wl.topk(extremes, 4, largest=False)[1].numpy().tolist() == [1, 2, 0, 3]


TOPK_PLANS = {
    "network": {"topk": "network"},
    "lists": {"topk": "lists", "topk.radix": 0},
    "radix": {"topk": "lists", "topk.radix": 1, "topk.split": 0},
    "split radix": {"topk": "lists", "topk.radix": 1, "topk.split": 1},
}


def assert_topk(values, k, largest, plan):
    with wl.forced_plan(plan):
        got = wl.topk(wl.asarray(values), k, largest=largest)
    ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
    want = np.argsort(-ranks if largest else ranks, -1, kind="stable")[:, :k]
    np.testing.assert_array_equal(got.indices.numpy(), want)
    np.testing.assert_array_equal(got.values.numpy(), np.take_along_axis(values, want, -1))


@pytest.mark.parametrize("plan", TOPK_PLANS)
def test_each_way_to_select_breaks_ties_by_index(device, plan):
    values = np.round(normal(3, 4999)).astype("float32")
    values[1, ::3], values[2] = np.nan, -0.0
    assert_topk(values, 7 if plan == "network" else 1700, True, TOPK_PLANS[plan])


@pytest.mark.full
@pytest.mark.parametrize("plan", TOPK_PLANS)
@pytest.mark.parametrize("seed", range(12))
def test_random_selections(device, plan, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 40), int(2 ** rng.uniform(1, 14.5)) * (1 if seed % 2 else 4)
    k = int(min(2 ** rng.uniform(0, 5 if plan == "network" else 13), shape[1]))
    dtype = ["float32", "int64", "float16", "int32"][seed % 4]
    values = (normal(*shape) * rng.choice([2, 1000])).astype(dtype)
    if dtype.startswith("int"):
        values[:, ::5], values[:, 1::7] = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert_topk(values, k, seed % 3 != 0, TOPK_PLANS[plan])


@pytest.mark.gpu
@pytest.mark.full
@pytest.mark.parametrize(
    ("count", "rows", "dimension", "k", "dtype", "metric"),
    [
        (1, 300_001, 96, 10, "float32", "l2"),
        (3, 300_001, 96, 100, "float32", "dot"),
        (2, 300_001, 96, 700, "float32", "cosine"),
        (17, 200_003, 131, 10, "float32", "l2"),
        (100, 200_003, 330, 300, "float16", "cosine"),
        (33, 200_003, 70, 10, "float64", "l2"),
        (700, 200_003, 136, 10, "bfloat16", "dot"),
        (40_000, 1000, 20, 3, "float32", "l2"),
    ],
)
def test_long_bases_on_the_plans_that_they_get(device, count, rows, dimension, k, dtype, metric):
    if dtype == "float64" and not device.info.capabilities.float64:
        pytest.skip("needs float64")
    queries, base = arrays(*outliers(normal(count, dimension), normal(rows, dimension)), dtype=dtype)
    got = wl.search.knn(queries, base, k, metric)
    assert_exact([x[-1:] for x in got], queries[-1:], base, k, metric)
    with wl.forced_plan(DIRECT):
        assert_same(got, wl.search.knn(queries, base, k, metric))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(24))
def test_random_problems(device, seed):
    rng = np.random.default_rng(seed)
    count, rows, dimension = rng.integers(1, 140), rng.integers(1, 3000), rng.choice([1, 3, 8, 30, 65, 128])
    k, metric = int(rng.integers(1, min(rows, 200) + 1)), METRICS[seed % 4]
    dtype = rng.choice(["float32", "float16", "bfloat16"] + ["float64"] * device.info.capabilities.float64)
    queries, base = arrays(normal(count, dimension, seed=seed), normal(rows, dimension, seed=seed), dtype=str(dtype))
    mask = rng.random([(rows,), (count, rows)][seed % 2]) < 0.7 if seed % 3 == 0 else None
    assert_filter_changes_nothing(queries, base, k, metric, mask)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q, b: wl.search.knn(q, b, 6), "knn: k must be from 0 to the number of rows in the base, 5; got 6"),
        (lambda q, b: wl.search.knn(q, b, -1), "k must be from 0"),
        (lambda q, b: wl.search.knn(q[:, :3], b, 1), "must have the same dimension; got 3 and 4"),
        (lambda q, b: wl.search.pairwise(q, b[:, :3]), "pairwise: queries and the base must have the same dimension"),
        (lambda q, b: wl.search.knn(q, b[0], 1), r"base must be \[rows, dimension\]; got the shape \[4\]"),
        (lambda q, b: wl.search.knn(q, b.astype("int32"), 1), "got int32, which astype can convert"),
        (lambda q, b: wl.search.knn(q, b.astype("uint8"), 1, "hamming"), "packed in uint8.*got float32"),
        (lambda q, b: wl.search.knn(q, b, 1, "l1"), "metric must be .*; got 'l1'"),
        (lambda q, b: wl.search.knn(q, b, 1, mask=wl.ones(5)), "mask must be bool"),
        (lambda q, b: wl.search.knn(q, b, 1, mask=wl.ones(4, dtype="bool")), r"\[5\] or \[2, 5\]; got \[4\]"),
        (lambda q, b: wl.search.Index(b).search(q, 6), "Index.search: k must be from 0"),
        (lambda q, b: wl.search.Index(b).add(q[:, :3]), "Index.add: rows and the base must have the same dimension"),
        (lambda q, b: wl.search.Index(b).add(q.astype("float16")), "must have the base's dtype, float32"),
        (lambda q, b: wl.topk(q, 5), "topk: k must be from 0 to the axis's length, 4; got 5"),
        (lambda q, b: wl.topk(q.astype("complex64"), 1), "complex numbers have no order"),
    ],
)
def test_errors(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.ones((2, 4)), wl.ones((5, 4)))


@pytest.mark.parametrize("dimension", [0, 3])
def test_endless_repeats_of_one_row_are_refused(dimension):
    row = wl.ones((1, dimension))
    with pytest.raises(wl.InvalidArgument, match="broadcast or has no width"):
        wl.search.knn(row, wl.broadcast_to(row, (1 << 40, dimension)), 1)
