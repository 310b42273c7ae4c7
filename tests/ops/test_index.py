"""An Index's ids, removal, range search and files. test_search.py has the searching itself."""

import copy
import pickle
import threading

import numpy as np
import pytest

import warploom as wl
from harness import neighbors
from harness.index_model import Model, small_integers
from harness.programs import ROOT


@pytest.mark.parametrize(("seed", "metric", "dtype"), [(0, "sqeuclidean", "float32"), (1, "hamming", "uint8")])
def test_any_history_answers_as_a_brute_force(device, tmp_path, seed, metric, dtype):
    steps = 120 if device == wl.Device("cpu") else 20
    Model(seed, metric, dtype, tmp_path / "index.safetensors").wander(steps)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2, 10))
def test_longer_histories(device, tmp_path, seed):
    metric, dtype = [("dot", "int8"), ("sqeuclidean", "float16"), ("dot", "float32"), ("l2", "uint8")][seed % 4]
    Model(seed, metric, dtype, tmp_path / "index.safetensors").wander(200)


@pytest.mark.parametrize("plan", ["filtered", "direct", "per_query"])
def test_each_plan_passes_over_removed_rows(device, tmp_path, plan):
    model = Model(3, "sqeuclidean", "float32", tmp_path / "index.safetensors")
    model.add(1200, with_ids=True)
    for count in (500, 20):  # the first is compacted away, and the second only masked
        model.remove(count)
        with wl.forced_plan({"knn": plan}):
            model.search(k=5)


def line(*ids):
    """Each row is its own id."""
    return wl.search.Index(np.array(ids, "float32")[:, None], ids=ids)


def test_ids(device):
    index = line(7, 2**20, 3)
    index.add(np.float32([1]), ids=2**63 - 1)
    index.add(np.float32([[4]]))
    assert index.search([3.2], 5).indices.tolist() == [3, 4, 2**63 - 1, 7, 2**20]
    assert index.ids().tolist() == [7, 2**20, 3, 2**63 - 1, 4]
    assert index.reconstruct([3, 7, 3]).tolist() == [[3], [7], [3]] and index.reconstruct(7).tolist() == [7]
    index.remove({3, 4})
    index.remove([])
    assert (len(index), index.added, 3 in index, 7 in index, 0 in index) == (3, 5, False, True, False)
    index.add(np.float32([9]), ids=[3])
    assert index.search([9.0], 2, mask=[False, True, True, False, True, True]).indices.tolist() == [3, 2**20]


def test_padding(device):
    scores, ids = line(5, 1).search([[0.0], [6.0]], 3, pad=True)
    assert (scores.tolist(), ids.tolist()) == ([[1, 5, np.inf], [1, 5, np.inf]], [[1, 5, -1], [5, 1, -1]])
    scores, ids = wl.search.Index(wl.zeros((0, 2)), "dot").search(wl.ones(2), 2, pad=True)
    assert (scores.tolist(), ids.tolist()) == ([-np.inf] * 2, [-1] * 2)


def test_a_range_leaves_out_its_edge_and_nan(device):
    index = line(*range(300))
    index.add(np.float32([np.nan]))
    offsets, scores, ids = index.range_search([[0.0], [1000.0], [299.0]], 3)
    assert (offsets.tolist(), scores.tolist()) == ([0, 3, 3, 6], [0, 1, 2, 0, 1, 2])
    assert ids.tolist() == [0, 1, 2, 299, 298, 297]
    assert index.range_search([0.0], np.inf).ids.tolist() == list(range(300))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.add(wl.ones((2, 1)), ids=[8, 8]), "Index.add: the id 8 is repeated"),
        (lambda index: index.add(wl.ones((2, 1)), ids=[8, 1]), "the id 1 is already in the index"),
        (lambda index: index.add(wl.ones((2, 1))), "without ids, a row would get the id 4"),
        (lambda index: index.add(wl.ones((2, 1)), ids=[8]), "an id for each row; got 1 for 2 rows"),
        (lambda index: index.add(wl.ones(1), ids=-1), "ids must be from 0 to 2.63 - 1; got -1"),
        (lambda index: index.add(wl.ones(1), ids=[1.5]), "ids must be integers"),
        (lambda index: index.remove([1, 2]), "Index.remove: the id 2 is not in the index"),
        (lambda index: index.remove([1, 4, 1]), "the id 1 is repeated"),
        (lambda index: index.remove([[1]]), r"got the shape \[1, 1\]"),
        (lambda index: index.remove([True]), "ids must be integers; got bool"),
        (lambda index: index.reconstruct(0), "Index.reconstruct: the id 0 is not in the index"),
        (lambda index: index.search([0.0], 4), "3; got 4. With pad=True"),
        (lambda index: index.search([0.0], -1, pad=True), "got -1"),
        (lambda index: index.range_search([0.0], np.nan), "radius must be a number"),
        (lambda index: wl.search.Index(wl.ones((2, 1)), "hamming"), "packed in uint8.*got float32"),
    ],
)
def test_a_refusal_changes_nothing(call, message):
    index = line(1, 4, 9)
    with pytest.raises(wl.InvalidArgument, match=message):
        call(index)
    assert (index.added, index.search([0.0], 3).indices.tolist()) == (3, [1, 4, 9])


def test_memory_is_given_back(device):
    before = wl.memory_stats().in_use
    index = wl.search.Index(wl.ones((4096, 64)))
    index.remove(np.arange(3900))
    assert wl.memory_stats().in_use - before < 4096 * 64 * 4 // 10
    index.remove(index.ids())
    assert wl.memory_stats().in_use <= before and len(index) == 0


def test_a_small_change_copies_no_rows(device):
    index = wl.search.Index(wl.ones((4096, 256)))
    wl.reset_peak_memory()
    before = wl.memory_stats().in_use
    for row in range(0, 200, 20):
        index.remove(row)
        index.add(wl.ones(256), ids=row)
    assert wl.memory_stats().peak_in_use - before < 4096 * 256 * 4 // 20


def test_searches_while_another_thread_changes_the_rows():
    index = line(0)

    def change():
        for row in range(1, 200):
            index.add(np.float32([row]), ids=1000 + row)
            if row % 3 == 0:
                index.remove(1000 + row - 1)

    thread = threading.Thread(target=change)
    thread.start()
    while True:
        scores, ids = (x.numpy() for x in index.search([0.0], 50, pad=True))
        assert (ids[ids > 0] - 1000 == scores[ids > 0]).all() and ids[0] == 0
        if not thread.is_alive():
            break
    assert len(index) == 134


@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "int8", "float8_e4m3fn"])
def test_a_saved_index_opens_on_another_device(device, tmp_path, dtype):
    if dtype == "float64" and not device.info.capabilities.float64:
        pytest.skip("needs float64")
    values = small_integers(np.random.default_rng(0), (40, 6), "float32")
    index = wl.search.Index(wl.asarray(values, device="cpu").astype(dtype), "dot", ids=np.arange(40) * 3)
    index.save(tmp_path / "index")
    loaded = wl.search.Index.load(tmp_path / "index", device)
    assert (loaded.device, str(loaded.dtype), loaded.metric) == (device, dtype, "dot")
    assert (
        loaded.search(values[:3], 5).indices.tolist() == (3 * neighbors.knn(values[:3], values, 5, "dot")[1]).tolist()
    )


@pytest.mark.parametrize("name", ["index.safetensors", "index.pickle"])
def test_what_release_0_2_stored(name):
    path = ROOT / "tests/io/stored/0.2" / name
    index = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else wl.search.Index.load(path, "cpu")
    assert (index.metric, index.dtype, index.added) == ("dot", wl.float16, 4)
    assert index.reconstruct([2**40, 9, 3]).tolist() == [[1, 0], [3, 3], [-1, 0.5]]
    assert index.search([1.0, 1.0], 3, mask=[True, True, False, True]).indices.tolist() == [2**40, 3, -1]


def test_copies_are_independent():
    index = line(1, 2)
    for other in (copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        other.remove(1)
        assert (len(index), len(other)) == (2, 1)


def test_a_damaged_file_is_refused_by_name(tmp_path):
    path = tmp_path / "index"
    wl.search.Index(np.uint8([[1, 2], [3, 4]]), ids=[5, 6]).save(path)
    whole = path.read_bytes()
    edits = [
        (b'"version":"1"', b'"version":"2"', "has format version 2, newer than"),
        (b'"added":"2"', b'"added":"3"', "is damaged: its checksum"),
        (b"\1\2\3\4", b"\1\2\3\5", "is damaged: its checksum"),
        (b'"U8"', b'"I8"', "is damaged: its rows are int8"),
        (b"\1\2\3\4", b"", "cut off"),
        (b"search.Index", b"search.Other", "is not a saved Index"),
    ]
    for old, new, message in edits:
        assert whole.count(old) == 1
        path.write_bytes(whole.replace(old, new))
        with pytest.raises(wl.FileError, match=f"Index.load: {path}.*{message}"):
            wl.search.Index.load(path)
