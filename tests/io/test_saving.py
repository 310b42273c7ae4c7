"""Whatever happens to a save, the name leads to the earlier file or to the new one, whole."""

import contextlib
import errno
import json
import os
import resource
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

import warploom as wl
from harness.devices import missing_compiler
from harness.programs import BUILD, run

SAVES = {
    "save": "wl.save('x', x)",
    "save_dict": "wl.save_dict('x', {'x': x})",
    "checkpoint": "wl.optim.SGD([x]).save('x')",
    "index": "wl.search.Index(x.reshape(-1, 100)).save('x')",
    "quantized": "wl.save_dict('x', {'x': wl.quant.quantize(x.reshape(-1, 100), 'int8')})",
    "muon": "wl.optim.Muon([x.reshape(-1, 100)]).save('x')",
}
EARLIER = b"the earlier file"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "x").write_bytes(EARLIER)
    return tmp_path / "x"


def python(program):
    return [sys.executable, "-B", "-c", f"import warploom as wl; wl.set_default_device('cpu')\n{program}"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_room_for(size, command, folder, **environment):
    """As on a disk that fills up."""
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"WARPLOOM_DEVICE": "cpu"} | environment,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("save", SAVES)
def test_a_full_disk(path, save):
    result = with_room_for(4096, python(f"x = wl.ones(10_000); {SAVES[save]}"), path.parent)
    assert "FileError: cannot write x: File too large" in result.stderr
    assert contents(path.parent) == {"x": EARLIER}


def test_a_full_disk_replaces_none_of_a_commands_outputs(path):
    np.save(path.parent / "logits.npy", np.ones((100, 100), np.float32))
    np.save(path.parent / "labels.npy", np.zeros(100, np.int32))
    before = contents(path.parent)
    # The loss fits, and the gradient does not.
    command = [BUILD / "bin/warploom", "run", "cross_entropy", "logits.npy", "labels.npy", "-o", "x", "-o", "grad"]
    result = with_room_for(4096, command, path.parent)
    assert (result.returncode, result.stderr) == (1, "warploom: cannot write grad: File too large\n")
    assert contents(path.parent) == before


@pytest.mark.parametrize("change", [["add", "x", "rows.npy"], ["remove", "x", "ids.npy"], ["build", "x", "rows.npy"]])
def test_a_full_disk_keeps_the_index_that_a_command_changes(tmp_path, change):
    np.save(tmp_path / "rows.npy", rows := np.ones((100, 100), np.float32))
    np.save(tmp_path / "ids.npy", [3])
    wl.search.Index(wl.asarray(rows, device="cpu")).save(tmp_path / "x")
    before = contents(tmp_path)
    result = with_room_for(4096, [BUILD / "bin/warploom", "index", *change], tmp_path)
    assert result.returncode == 1 and result.stderr.endswith("cannot write x: File too large\n")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_a_report_whole(path):
    check = [BUILD / "bin/warploom", "check", "--report", "x"]
    result = with_room_for(100, check, path.parent)
    assert (result.returncode, result.stderr) == (1, "warploom: cannot write x: File too large\n")
    assert contents(path.parent) == {"x": EARLIER}

    # It is saved after each op. The last save that fitted stays, and no op takes the blame.
    result = with_room_for(1500, check, path.parent)
    assert (result.returncode, result.stderr) == (1, "warploom: cannot write x: File too large\n")
    assert list(contents(path.parent)) == ["x"] and json.loads(path.read_text())["ops"]
    assert "FAILED" not in result.stdout


def test_a_full_disk_and_the_kernel_cache(path, tmp_path_factory):
    if reason := missing_compiler("cuda:sm_80"):
        pytest.skip(reason)
    first, second = (tmp_path_factory.mktemp("cache") for _ in range(2))

    def attempt(program, cache, room=100):
        return with_room_for(room, python(program), path.parent, WARPLOOM_CACHE_DIR=str(cache))

    compile_one = "wl.compile_offline(wl.offline_device('cuda:sm_80'), '__global__ void a() {}')"
    result = attempt(compile_one, first)
    assert (result.returncode, result.stderr, contents(first / "kernels")) == (0, "", {})

    assert attempt(compile_one + "; wl.export_cache('whole')", first, room=1 << 20).returncode == 0
    before = contents(path.parent)
    assert "FileError: cannot write x: File too large" in attempt("wl.export_cache('x')", first).stderr
    assert contents(path.parent) == before

    assert attempt("wl.import_cache('whole')", second).stderr.endswith("File too large\n")
    assert contents(second / "kernels") == {}


TUNE = [BUILD / "bin/warploom", "tune", "negative", "--seconds", "0.001", "--shape"]


def test_a_full_disk_keeps_the_tuned_plans(tmp_path):
    run(*TUNE, "8", "-d", "cpu", WARPLOOM_CACHE_DIR=str(tmp_path))
    before = contents(tmp_path / "tuning")
    result = with_room_for(100, [*TUNE, "800"], tmp_path, WARPLOOM_CACHE_DIR=str(tmp_path))
    assert result.returncode == 1 and "File too large" in result.stdout
    assert contents(tmp_path / "tuning") == before


def test_a_kill_while_tuned_plans_are_written(tmp_path):
    """The file is too small to aim a signal at, so the system ends the process at the hundredth byte."""
    run(*TUNE, "8", "-d", "cpu", WARPLOOM_CACHE_DIR=str(tmp_path))
    (file,) = (tmp_path / "tuning").iterdir()
    before = file.read_bytes()
    program = """
import resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
wl.tune("negative", shapes=[800], seconds=0.001)
"""
    assert with_room_for(100, python(program), tmp_path, WARPLOOM_CACHE_DIR=str(tmp_path)).returncode == -signal.SIGXFSZ
    assert file.read_bytes() == before
    assert "1 tuned devices" in run(BUILD / "bin/warploom", "cache", WARPLOOM_CACHE_DIR=str(tmp_path)).stdout


def is_writing(folder):
    with contextlib.suppress(FileNotFoundError):
        return any(part.stat().st_size > 0 for part in folder.glob("*.part"))


def kill_while_writing(command, folder):
    """Returns False if the save was too quick."""
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"WARPLOOM_CHECK": ""}) as process:
        while process.poll() is None and not is_writing(folder):
            time.sleep(0.001)
        process.kill()
    return is_writing(folder)


@pytest.mark.parametrize("save", [*SAVES, "command"])
def test_a_kill(path, save):
    if save == "command":
        command = [BUILD / "bin/warploom", "run", "ones", "-p", "shape=8000000", "-d", "cpu", "-o", "x"]
    else:
        command = python(f"x = wl.ones(8_000_000); {SAVES[save]}")
    for _ in range(20):
        if kill_while_writing(command, path.parent):
            break
        path.write_bytes(EARLIER)
    assert is_writing(path.parent) and path.read_bytes() == EARLIER
    for part in path.parent.glob("*.part"):
        part.unlink()


def test_links_are_followed(path):
    links = path.parent / "links"
    links.mkdir()
    (links / "near").symlink_to("../x")
    (links / "far").symlink_to(links / "near")
    (links / "dangling").symlink_to("../new")
    wl.save(links / "far", [1])
    wl.save(links / "dangling", [2])
    assert [np.load(file).tolist() for file in (path, path.parent / "new")] == [[1], [2]]
    assert [link.is_symlink() for link in links.iterdir()] == [True] * 3

    (links / "loop").symlink_to("loop")
    with pytest.raises(wl.FileError, match="symbolic links"):
        wl.save(links / "loop", [3])


def test_permissions_and_owner_are_kept(path):
    path.chmod(0o640)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    wl.save(path, [1])
    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)


def test_a_new_file_has_the_usual_permissions(path):
    wl.save(path.parent / "new", [1])
    assert (path.parent / "new").stat().st_mode == path.stat().st_mode


def test_a_read_only_file_is_not_replaced(path):
    path.chmod(0o444)
    path.parent.chmod(0o777)
    program = (
        "import os\nx = wl.ones(1)\nif os.geteuid() == 0: os.seteuid(1234)  # root may write anything\nwl.save('x', x)"
    )
    assert "cannot write x: Permission denied" in run(*python(program), cwd=path.parent, status=1).stderr
    assert contents(path.parent) == {"x": EARLIER}


def test_what_is_not_a_file_is_left_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("pipe", "is a pipe"), (".", "is a folder"), ("absent/x", "No such file")]:
        with pytest.raises(wl.FileError, match=cause):
            wl.save(tmp_path / name, [1])
    assert [(path.name, path.is_fifo()) for path in tmp_path.iterdir()] == [("pipe", True)]


def test_a_missing_file_or_folder_is_also_a_file_not_found_error(tmp_path):
    optimizer = wl.optim.SGD([wl.ones(1, device="cpu")])
    for call in (wl.load, wl.load_dict, optimizer.load, optimizer.save, lambda path: wl.save(path, [1])):
        with pytest.raises(FileNotFoundError, match="absent") as caught:
            call(tmp_path / "absent/x")
        assert isinstance(caught.value, wl.FileError) and caught.value.errno == errno.ENOENT


@pytest.mark.filterwarnings("error")
def test_a_name_that_promises_another_format_is_a_warning(tmp_path):
    x = wl.ones(1, device="cpu")
    for save, names in [
        (lambda path: wl.save(path, x), ["a.CSV", "a.safetensors", "a.npz", "a.fvecs"]),
        (lambda path: wl.save_dict(path, {"x": x}), ["b.npz", "b.npy"]),
        (wl.optim.SGD([x]).save, ["c.pt"]),
    ]:
        save(tmp_path / "step.100")
        for name in names:
            with pytest.warns(UserWarning, match=f"{name} is written in the .(npy|safetensors) format"):
                save(tmp_path / name)
    assert wl.load(tmp_path / "a.fvecs").tolist() == wl.load_dict(tmp_path / "b.npz")["x"].tolist() == [1]
