import json

import numpy as np
import pytest

import warploom as wl
from harness import Tolerance, assert_close
from harness.programs import BUILD, run


@pytest.fixture
def warploom(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, 2, 3], [4, 5, 6]]))
    np.save(tmp_path / "ROW.npy", np.float32([1, -1]))
    np.save(tmp_path / "labels.npy", np.int32([2, 0]))
    return lambda line, status=0, **environment: run(
        BUILD / "bin/warploom", *line.split(), cwd=tmp_path, status=status, WARPLOOM_DEVICE="cpu", **environment
    )


def test_devices(warploom):
    assert "* cpu" in warploom("devices").stdout
    listed = json.loads(warploom("devices --json").stdout)
    assert [device["device"] for device in listed["devices"]] == list(map(str, wl.devices()))
    assert [entry["backend"] for entry in listed["absent"] if entry["reason"]] == list(wl.absent_backends())


def test_list(warploom):
    assert [op["name"] for op in json.loads(warploom("list --json").stdout)] == wl.registry.names()
    assert len(warploom("list").stdout.splitlines()) == len(wl.registry.names())
    assert "optim.AdamW" in warploom("list adamw").stdout
    assert "axis: int = -1" in warploom("list softmax").stdout


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sum -p axis=0 x.npy", [5, 7, 9]),
        ("sum x.npy -p axis=-1,0 -p keepdims=true", [[21]]),
        ("subtract -1.5 x.npy", [[-2.5, -3.5, -4.5], [-5.5, -6.5, -7.5]]),
        ("concat x.npy x.npy -p axis=1", [[1, 2, 3, 1, 2, 3], [4, 5, 6, 4, 5, 6]]),
        ("take -p indices=labels.npy x.npy -p axis=1", [[3, 1], [6, 4]]),
        ("sum x.npy -p axis=(0,1) -p keepdims=Yes", [[21]]),
        ("Sum x.npy -p Axis=1", [6, 15]),
        ("not-equal true x.npy", [[False, True, True], [True, True, True]]),
        ("multiply ROW.npy -p B=-inf", [-np.inf, np.inf]),
        ("ones -p shape=2 -p dtype=int8", [1, 1]),
    ],
)
def test_run(warploom, tmp_path, line, expected):
    assert warploom(f"run {line} -o y.npy").stdout.startswith("y.npy: ")
    assert np.load(tmp_path / "y.npy").tolist() == expected


def test_run_with_several_results_on_each_device(warploom, tmp_path, device):
    report = json.loads(warploom(f"run cross_entropy x.npy labels.npy -o a -o b --json --device {device}").stdout)
    assert report["device"] == device
    assert [(result["file"], result["shape"]) for result in report["results"]] == [("a", []), ("b", [2, 3])]
    expected = np.log(np.exp([1, 2, 3]).sum()) - 2
    assert_close(np.load(tmp_path / "a"), expected, Tolerance(16, why="an exp, a sum, a log and a difference"))


def test_words_in_any_letter_case(warploom):
    line = "run search.knn x.npy x.npy -p k=1 -p metric=cosine"
    assert warploom("run KNN x.npy -p K=1 -p Metric=Cosine -p Base=x.npy").stdout == warploom(line).stdout
    assert warploom("source adamw -t OpenCL").stdout == warploom("source optim.AdamW -t opencl").stdout


def test_switches_in_the_environment(warploom):
    logged = {word: warploom("run sum x.npy", WARPLOOM_LOG=word).stderr for word in ("1", "True", "OFF", "loud")}
    assert "reduce" in logged["1"] and "reduce" in logged["True"] and logged["OFF"] == ""
    assert logged["loud"] == "warploom: warning: ignoring WARPLOOM_LOG=loud: it must be 1 or 0, or on or off\n"
    assert warploom("cache", WARPLOOM_CACHE_DIR="OFF").stdout == "The cache is off.\n"


def test_a_wrong_default_device_is_blamed_on_its_variable():
    result = run(BUILD / "bin/warploom", "run", "ones", "-p", "shape=1", status=1, WARPLOOM_DEVICE="gpu")
    assert "WARPLOOM_DEVICE: 'gpu' is not a back end" in result.stderr


def test_run_shows_results_that_are_not_saved(warploom):
    assert warploom("run divide x.npy 2").stdout == "result: float32 [2, 3]\n[[0.5, 1, 1.5],\n [2, 2.5, 3]]\n"
    assert warploom("run arange -p start=1000").stdout == "result: int64 [1000]\n[0, 1, 2, ..., 997, 998, 999]\n"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "Subcommands:"),
        ("frobnicate", 2, "frobnicate"),
        ("run", 2, "OP is required"),
        ("run sofmax x.npy -o y.npy", 2, "softmax"),
        ("run add x.npy -o y.npy", 2, "is missing"),
        ("run sum x.npy x.npy -o y.npy", 2, "one array too many"),
        ("run sum x.npy -p dim=0 -o y.npy", 2, "dim"),
        ("run sum x.npy -p axis -o y.npy", 2, "KEY=VALUE"),
        ("run sum x.npy -p axis=first -o y.npy", 2, "first"),
        ("run cross_entropy x.npy labels.npy -o y.npy", 2, "(loss, grad)"),
        ("run cross_entropy x.npy labels.npy -o y.npy -o y.npy", 2, "two results would go to y.npy"),
        ("run sum absent.npy -o y.npy", 1, "absent.npy cannot be opened"),
        ("run add x.npy labels.npy -o y.npy", 1, "[2, 3]"),
        ("run take x.npy labels.npy -p axis=0 -o y.npy", 1, "take"),
        ("run sum x.npy -o absent/y.npy", 1, "absent/y.npy"),
        ("run cross_entropy x.npy labels.npy -o y.npy -o ./y.npy", 2, "two results would go to ./y.npy"),
        ("run cross_entropy x.npy labels.npy -o y.npy -o absent/z.npy", 1, "absent/z.npy"),
        ("run sum x.npy -o -", 2, "-o takes a file"),
        ("run sum x.npy -p keepdims=None -o y.npy", 2, "warploom: sum: 'keepdims' takes"),
        ("run sum absent.npy -o .", 1, "it is a folder"),
        ("run ones -p shape=1,000 -o y.npy", 2, "no marks inside a number"),
        ("source sum --target cuda --shape 3by4", 2, "4096x512"),
        ("source sum --target cuda --dtype float8", 2, "float8"),
        ("source sum --target fortran", 2, "fortran"),
        ("check --shape 3", 2, "name the ops"),
        ("bench sofmax", 2, "softmax"),
        ("tune sum --seconds 0", 2, "--seconds"),
        ("cache purge", 2, "info, clear"),
        ("list nothing_like_this", 2, "no op"),
    ],
)
def test_failures_say_why_and_write_nothing(warploom, tmp_path, line, status, message):
    result = warploom(line, status)
    assert message in result.stderr
    assert result.stdout == "" and not (tmp_path / "y.npy").exists()


def test_source(warploom):
    assert "__global__" in warploom("source softmax --target cuda").stdout
    plans = [
        json.loads(warploom(f"source add --target cuda --shape {n} --shape {n} --dtype {dtype} --json").stdout)
        for n, dtype in [(1 << 20, "f32"), (1 << 22, "f32"), (1 << 20, "int8")]
    ]
    small, large, narrow = (plan["launches"][0] for plan in plans)
    assert small["workgroups"] < large["workgroups"] and small["source"] != narrow["source"]


def test_check(warploom, device):
    ops = "" if device == "cpu" else "gelu softmax"
    report = json.loads(warploom(f"check {ops} --device {device} --json", WARPLOOM_CHECK="").stdout)
    assert [row["op"] for row in report["ops"]] == (ops.split() or wl.registry.names())
    assert all(row["passed"] for row in report["ops"])
    assert 0 < report["ops"][-1 if ops else wl.registry.names().index("softmax")]["error"] < 1e-5


def test_check_writes_a_report(warploom, tmp_path):
    path = tmp_path / "report.json"
    warploom(f"check add softmax --shape 64x64 --device cpu --report {path}", WARPLOOM_CHECK="")
    report = json.loads(path.read_text())
    assert (report["format"], report["warploom"], report["running"]) == (1, wl.__version__, None)
    assert report["device"]["max_shared_bytes"] == wl.Device("cpu").info.max_shared_bytes
    assert [(row["op"], row["passed"]) for row in report["ops"]] == [("add", True), ("softmax", True)]
    timing = report["ops"][0]["timing"]
    rate = timing["bytes"] / timing["seconds"]
    assert timing["share_of_copy"] == pytest.approx(rate / report["rates"]["bytes_per_second"])


def test_a_report_that_cannot_be_written_stops_the_check_at_once(warploom, tmp_path):
    result = warploom(f"check --report {tmp_path}/absent/report.json", 1)
    assert "report.json" in result.stderr and "ok " not in result.stdout


def test_check_allows_a_result_to_overflow_its_dtype(warploom):
    assert "\nok " in warploom("check reciprocal --dtype f16").stdout


def test_check_fails_an_op_that_was_asked_for_and_cannot_run(warploom):
    result = warploom("check softmax add --dtype int32", 1)
    assert "FAILED  softmax: x must be real" in result.stdout and "\nok " in result.stdout
    assert "1 of 2 ops failed" in result.stderr


def test_bench_counts_bytes_and_operations(warploom):
    report = json.loads(warploom("bench matmul add --shape 64x64 --json").stdout)
    product, total = report["ops"]
    assert (product["operations"], total["operations"], total["bytes"]) == (2 * 64**3, 0, 3 * 4 * 64**2)
    assert total["share_of_copy"] == pytest.approx(total["bytes"] / total["seconds"] / report["bytes_per_second"])


def test_tune_and_cache(tmp_path):
    def warploom(line, status=0, cache=tmp_path):
        return run(BUILD / "bin/warploom", *line.split(), "-d", "cpu", status=status, WARPLOOM_CACHE_DIR=str(cache))

    def count():
        info = json.loads(warploom("cache info --json").stdout)
        return info["kernels"], info["kernel_bytes"], len(info["tuning_files"])

    assert "other plans tried" in warploom("tune sum --shape 8x100 --seconds 0.05 --dry-run").stdout
    assert count() == (0, 0, 0)
    warploom("tune sum --shape 8x100 --seconds 0.05")
    digest = "0123456789abcdef" * 2
    foreign = ["notes", "kernels/mine.cu", f"kernels/{digest}", "kernels/more/x", "tuning/run-0123456789abcdef.json"]
    for name in [*foreign, f"kernels/{digest}.01234567.part"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(digest)
    assert count() == (1, 32, 1)
    warploom("cache clear")
    assert count() == (0, 0, 1)
    warploom("cache clear --tuning")
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()} == set(foreign)
    assert "the cache is off" in warploom("tune sum", 2, cache="off").stderr


@pytest.mark.parametrize("command", ["devices", "list", "run", "index", "source", "check", "bench", "tune", "cache"])
def test_help_has_examples(warploom, command):
    assert f"Examples:\n  warploom {command}" in warploom(f"{command} --help").stdout
    assert warploom(f"help {command}").stdout == warploom(f"{command} --help").stdout


@pytest.mark.parametrize(
    "words",
    [
        "x.npy --axis 1 --keepdims",
        "x.npy --keepdims --axis -1",
        "x.npy --axis=1 --keepdims yes -d cpu",
        "--keepdims x.npy -axis 1 -dcpu",
    ],
)
def test_a_parameter_can_be_an_option(warploom, words):
    assert warploom(f"run sum {words}").stdout == warploom("run sum x.npy -p axis=1 -p keepdims=true").stdout


@pytest.mark.parametrize("name", ["out.csv", "out.safetensors"])
def test_an_output_named_for_another_format_is_a_warning(warploom, name):
    assert f"warning: sum: {name} is written in the .npy format" in warploom(f"run sum x.npy -o {name}").stderr
