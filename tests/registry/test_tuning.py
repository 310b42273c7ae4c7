"""Each script is a process of its own, since tuned plans are read once and are meant to outlive a process."""

import json
import shutil
import sys

import pytest

import warploom as wl
from harness.programs import ROOT, run

# The default variant of `negative` dawdles and another is wrong, so the built-in one wins by any clock.
VARIANTS = """
import json, time, warploom as wl
def wrong(x):
    return x
def slow(x):
    time.sleep(0.01)
    return wl.negative(x)
for function in (wrong, slow):
    wl.registry.add(function, variant_of="negative")
def variant(shape, dtype="float32"):
    return wl.explain(wl.negative, wl.empty(shape, dtype=dtype)).choices[0].value
"""


def script(cache, text, tuning="on"):
    environment = {"WARPLOOM_CACHE_DIR": str(cache), "WARPLOOM_TUNING": tuning, "WARPLOOM_DEVICE": "cpu"}
    return run(sys.executable, "-c", VARIANTS + text, **environment)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    text = """
before = variant(1000)
result = wl.tune("negative", shapes=[1000])
print(json.dumps([before, variant(1000), result.choices, result.dropped]))
"""
    return cache, json.loads(script(cache, text).stdout)


@pytest.fixture
def file(tuned, tmp_path):
    shutil.copytree(tuned[0] / "tuning", tmp_path / "tuning")
    (path,) = (tmp_path / "tuning").iterdir()
    return path


def test_the_fastest_right_plan_wins(tuned):
    before, after, choices, dropped = tuned[1]
    assert (before, after, choices["negative.variant"]) == ("slow", "builtin", "builtin")
    assert dropped and all("negative.variant=wrong" in reason and "differs" in reason for reason in dropped)


def test_imported_plans_apply_at_once_though_ops_have_run(file, tmp_path):
    tuning = json.loads(file.read_text())
    tuning["plans"][0].update(op="sort", form="x=float32 axis=-1 descending=0 stable=1", choices={"sort": "passes"})
    file.write_text(json.dumps(tuning))
    exported = str(tmp_path / "exported")
    script(tmp_path, f"wl.export_cache({exported!r})")
    # With no variant of its own, which would make every op look for plans.
    text = f"""
import warploom as wl
def show():
    print(*(choice.value for choice in wl.explain(wl.sort, wl.zeros(1000)).choices if choice.name == "sort"))
show()
wl.import_cache({exported!r})
show()
"""
    environment = {"WARPLOOM_CACHE_DIR": str(tmp_path / "other"), "WARPLOOM_TUNING": "on", "WARPLOOM_DEVICE": "cpu"}
    assert run(sys.executable, "-c", text, **environment).stdout.split() == ["host", "passes"]


def test_later_processes_take_it_for_calls_that_are_near(tuned):
    text = "print(variant(500), variant((30, 40)), variant(10**5), variant(499), variant(0), variant(1000, 'f16'))"
    result = script(tuned[0], text)
    assert result.stdout.split() == ["builtin"] * 3 + ["slow"] * 3 and result.stderr == ""


def test_it_yields_to_a_forced_plan_and_can_be_turned_off(file):
    cache = file.parents[1]
    assert script(cache, "with wl.forced_plan({'negative.variant': 'wrong'}): print(variant(1000))").stdout == "wrong\n"
    for word in ("off", "False"):
        assert script(cache, "print(variant(1000))", tuning=word).stdout == "slow\n"
    assert script(cache, "print(variant(1000)); wl.clear_tuning(); print(variant(1000))").stdout == "builtin\nslow\n"


def test_a_file_of_release_0_1_is_still_taken(file):
    stored = json.loads((ROOT / "tests/io/stored/0.1/tuning.json").read_text())
    file.write_text(json.dumps(stored | {"driver": json.loads(file.read_text())["driver"]}))
    text = """
wl.registry.add(lambda x, *options: wl.sum(x, *options), name="other", variant_of="sum")
print(variant(1000), *(wl.explain(wl.sum, wl.empty((20, 30), dtype="f16"), axis).choices[0].value for axis in (0, 1)))
"""
    result = script(file.parents[1], text)
    assert (result.stdout, result.stderr) == ("builtin builtin other\n", "")


def test_a_file_that_was_edited_by_hand(file):
    contents = json.loads(file.read_text())
    contents["plans"][0]["choices"]["elementwise.threads"] = 256
    file.write_text("// mine\n" + json.dumps(contents, indent="\t"), encoding="utf-8-sig", newline="\r\n")
    result = script(file.parents[1], "print(variant(1000))")
    assert (result.stdout, result.stderr) == ("builtin\n", "")


@pytest.mark.parametrize("word", ['"negative"', '"x=float32"', '"negative.variant"', '"builtin"'])
def test_letter_case_and_spaces_do_not_matter(file, word):
    text = file.read_text()
    assert word in text
    file.write_text(text.replace(word, f'" {word[1:-1].title().replace("=", " = ")}  "'))
    result = script(file.parents[1], "print(variant(1000))")
    assert (result.stdout, result.stderr) == ("builtin\n", "")


def test_a_choice_that_is_no_longer_a_candidate_is_passed_over(file):
    contents = json.loads(file.read_text())
    contents["plans"][0]["choices"] = {"negative.variant": "gone", "elementwise.threads": "7", "elementwise": "gone"}
    file.write_text(json.dumps(contents))
    assert script(file.parents[1], "print(variant(1000), wl.negative(wl.ones(1000))[9].item())").stdout == "slow -1.0\n"


@pytest.mark.parametrize(
    ("spoil", "warning"),
    [
        (lambda text: text.replace('"format": 1', '"format" 1'), "parse error at line 4"),
        (lambda text: text.replace("1000", "1e300"), "a length for negative is not a whole number"),
        (lambda text: text + " " * 2**22, "the most is 4194304"),
        (lambda text: json.dumps(json.loads(text) | {"plans": [{"op": 3}]}), "it is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "another version of Warploom, in format 2"),
        (lambda text: json.dumps(json.loads(text) | {"format": None}), "its format is not a number"),
        (lambda text: json.dumps(json.loads(text) | {"driver": "0.1"}), "for the driver '0.1'"),
    ],
)
def test_a_damaged_or_outdated_file_is_ignored_with_one_warning(file, spoil, warning):
    file.write_text(spoil(file.read_text()))
    result = script(file.parents[1], "print(variant(1000), variant(1000))")
    assert result.stdout == "slow slow\n"
    assert result.stderr.count(warning) == 1 and str(file) in result.stderr


CALLS = """
wl.set_default_device("cpu:wide32")
def attend(tokens=40):
    q = wl.moveaxis(wl.random.normal((1, tokens, 2, 8), seed=0), 1, 2)  # as a model has it
    return wl.attention, q, q, q
def centre(axis=-1, by=1):
    return wl.fuse(lambda x: x - by * wl.mean(x, axis=axis, keepdims=True))
def step(name, *sizes, **options):
    params = [wl.ones(size) for size in sizes]
    optimizer = getattr(wl.optim, name)(params)
    return lambda: optimizer.step([wl.empty(size) for size in sizes], **options)
x = wl.random.normal((8, 64), seed=0)
"""


def test_it_reaches_attention_fused_functions_and_optimizers(tmp_path):
    text = """
results = [wl.tune(*attend(), causal=True, seconds=0.1), wl.tune(centre(), x, seconds=0.1),
           wl.tune(centre().vjp, x, x, seconds=0.1), wl.tune("optim.AdamW", shapes=[4000], seconds=0.1)]
print([(result.plans_tried > 0, result.dropped) for result in results])
"""
    assert script(tmp_path, CALLS + text).stdout == f"{[(True, [])] * 4}\n"

    # Which plan won depends on the clock, so each gets one that no default has.
    (file,) = (tmp_path / "tuning").iterdir()
    contents = json.loads(file.read_text())
    for plan, choices in zip(
        contents["plans"],
        [{"attention.log_block": 10}, {"fuse": "portable"}, {"fuse": "shared"}, {"optim.tile": 1024}],
        strict=True,
    ):
        plan["choices"] = choices
    file.write_text(json.dumps(contents))
    text = """
def chosen(name, *call, **keywords):
    return next(choice.value for choice in wl.explain(*call, **keywords).choices if choice.name == name)
print(*(chosen("attention.log_block", *attend(n), causal=c) for n, c in [(50, True), (90, True), (50, False)]))
print(chosen("fuse", centre(), x[:5]), chosen("fuse", centre().vjp, x, x),
      *(chosen("fuse", *call) for call in [(centre(0), x), (centre(by=2), x), (centre(), x.astype("float16"))]))
steps = step("AdamW", 3000, 7000), step("AdamW", 100), step("Adam", 4000), step("AdamW", 4000, max_grad_norm=1)
print(*(chosen("optim.tile", each) == "1024" for each in steps))
"""
    assert script(tmp_path, CALLS + text).stdout.splitlines() == [
        "10 20 20",
        "portable shared registers registers registers",
        "True False False False",
    ]


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad", "LAMB"])
def test_each_optimizer_can_be_tuned(name):
    result = wl.tune(f"optim.{name}", shapes=[300], max_grad_norm=1, device="cpu:wide32", seconds=0.01, store=False)
    assert result.plans_tried > 0 and result.dropped == []


def test_a_function_whose_plan_fails_or_is_wrong(tmp_path):
    text = """
def fails(x):
    return wl.zeros(-1)
wl.registry.add(fails, variant_of="negative")
wl.registry.add(slow, name="slower", variant_of="negative")
x = wl.ones(1000)
result = wl.tune(wl.negative, x, out=wl.empty_like(x))
print(result.choices["negative.variant"], *sorted({reason.split("variant=")[1][:5] for reason in result.dropped}))
"""
    assert script(tmp_path, text).stdout == "builtin fails wrong\n"


def test_what_cannot_be_tuned_is_refused_before_it_runs():
    x = wl.ones(4, device="cpu")
    for arguments, message in [
        ((wl.optim.SGD([x], lr=1).step, [wl.ones_like(x)]), "tune an optimizer by name"),
        ((lambda: wl.exp(wl.sin(x)),), "but calls sin, exp"),
        ((lambda: x,), "but calls none"),
        (("optim.Muon",), "tune matmul and gemm"),
    ]:
        with pytest.raises(wl.Error, match=message):
            wl.tune(*arguments, store=False)
    assert x.tolist() == [1] * 4
