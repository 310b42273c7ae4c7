import sys

import numpy as np
import pytest
import safetensors.numpy

import warploom as wl
from harness.devices import missing_compiler
from harness.programs import BUILD, ROOT, call_apart, run

STORED = ROOT / "tests/io/stored/0.2/cache.safetensors"


def train_after_warming(device):
    wl.set_default_device(device)
    weights, x = wl.asarray(np.ones((8, 8), np.float32)), wl.asarray(np.eye(8, dtype=np.float32))
    optimizer = wl.optim.SGD([weights], lr=0.5, momentum=0.9)

    def step():
        optimizer.step([abs(wl.fft.fft(wl.softmax(x @ weights)))])

    wl.warm(step)
    assert (weights.numpy() == 1).all()
    print("warmed", file=sys.stderr, flush=True)
    step()
    np.testing.assert_allclose(weights.numpy()[0], [0.5] + [1] * 7, atol=1e-6)


def test_warming_compiles_everything_and_runs_nothing(device):
    before, after = call_apart(train_after_warming, str(device), WARPLOOM_LOG="1").stderr.split("warmed")
    assert before.count("compiled ") >= 4 and "compiled " not in after


def test_what_warming_made_has_no_values_and_an_error_ends_it():
    made = []
    wl.warm(lambda: made.append(wl.ones(3) + 1))
    with pytest.raises(wl.Unsupported, match="no values"):
        made[0].numpy()
    wl.warm(lambda: made.append(wl.asarray([1.0, 2.0]).__imul__(10)))
    with pytest.raises(wl.Unsupported, match="no values"):
        made[1].numpy()
    with pytest.raises(ZeroDivisionError):
        wl.warm(lambda: [wl.sinh(wl.ones(3, dtype="float16")), 1 / 0])
    assert wl.sinh(wl.zeros(3, dtype="float16")).tolist() == [0, 0, 0]


def cache(folder, *arguments, status=0):
    return run(BUILD / "bin/warploom", "cache", *arguments, status=status, WARPLOOM_CACHE_DIR=str(folder))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def compile_for_cuda():
    wl.compile_offline(wl.offline_device("cuda:sm_80"), 'extern "C" __global__ void nothing() {}')


def test_an_exported_cache_arrives_whole(tmp_path):
    if reason := missing_compiler("cuda:sm_80"):
        pytest.skip(reason)
    here, there, file = tmp_path / "here", tmp_path / "there", tmp_path / "app.kernels"
    call_apart(compile_for_cuda, WARPLOOM_CACHE_DIR=str(here))
    ours = contents(here)
    (here / "kernels/notes.txt").write_text("mine")
    cache(here, "export", file)
    cache(there, "import", file)
    assert contents(there) == ours and ours


def test_the_stored_cache_opens(tmp_path):
    assert "1 compiled kernels" in cache(tmp_path, "import", STORED).stdout


@pytest.mark.parametrize(
    ("change", "version", "message"),
    [
        (lambda name, entry: {name: entry}, "2", "has version 2"),
        (lambda name, entry: {name: entry}, "", "is not an exported cache"),
        (lambda name, entry: {name: entry[:-1]}, "1", "is damaged"),
        (lambda name, entry: {name: entry, "notes": entry}, "1", "is damaged at 'notes'"),
        (lambda name, entry: {name: entry, "tuning/../cpu-0123456789abcdef.json": entry}, "1", "is damaged"),
    ],
)
def test_a_bad_file_adds_nothing(tmp_path, change, version, message):
    ((name, entry),) = safetensors.numpy.load_file(STORED).items()
    safetensors.numpy.save_file(change(name, entry), tmp_path / "bad", {"warploom.cache": version})
    assert message in cache(tmp_path / "cache", "import", tmp_path / "bad", status=1).stderr
    assert list(contents(tmp_path)) == ["bad"]
