"""Every op's typical call, in the browser, against the same call on the native cpu device."""

import base64
import json

import numpy as np
import pytest

import warploom as wl
from harness.programs import BUILD, run

# What waits for webgpu, and so needs wl.async there. docs/web.md lists the same.
WAITING = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values", "bincount", "masked_select"}

# The software adapter passes for a GPU with the least limits that WebGPU allows, and so gets a GPU's plans.
LEAST_GPU = """
Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });
const { requestAdapter } = GPU.prototype;
GPU.prototype.requestAdapter = async function (options) {
  const { limits } = await (await requestAdapter.call(this)).requestDevice();
  return Object.defineProperty(await requestAdapter.call(this, options), "limits", { value: limits });
};
"""

CALL = """
const { callLater, callNow } = await import("/site/warploom/calls.js");
const { describeOps, functionOf } = await import("/site/warploom/ops.js");
const table = describeOps();
globalThis.typicalCall = async ({ op: name, keywords }, waits) => {
  const inputs = await wl.load_dict(await (await fetch(`/calls/${name}.in`)).arrayBuffer());
  const revive = (value) => (Array.isArray(value) ? value.map(revive) : value?.array ? inputs[value.array] : value);
  const op = table.find((each) => each.name === name);
  // Those that stand for a class have no function of their own.
  const f = op.is_function
    ? name.split(".").reduce((module, part) => module[part], waits ? wl.async : wl)
    : functionOf(op, callLater);
  const result = await f(Object.fromEntries(Object.entries(keywords).map(([key, value]) => [key, revive(value)])));
  const arrays = (result.read ? [result] : Object.values(result)).filter(Boolean);
  const file = await wl.save_dict(Object.fromEntries(arrays.map((x, i) => [String(i).padStart(4, "0"), x])));
  [...arrays, ...Object.values(inputs)].forEach((x) => x.free());
  return [arrays.map((x) => x.device), file.toBase64()];
};
"""


@pytest.fixture(scope="module")
def calls(served):
    (served / "calls").mkdir()
    run(BUILD / "bin/typical_calls", served / "calls", WARPLOOM_DEVICE="cpu")
    lines = (served / "calls/calls.jsonl").read_text().splitlines()
    return {json.loads(line)["op"]: line for line in lines}


@pytest.fixture(scope="module", params=["webgpu", "cpu", "least GPU"])
def page(request, start):
    script = start(prelude=LEAST_GPU) if request.param == "least GPU" else start(request.param)
    script(CALL)
    return "cpu" if request.param == "cpu" else "webgpu", script


def assert_matches(name, actual, expected, has_scores):
    """The rule of `warploom check`, for two results that are each rounded."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    a, e = actual.numpy(), expected.numpy()
    if e.dtype.kind not in "fc":
        # Positions that come with scores may swap where two scores agree to within rounding.
        assert np.count_nonzero(a != e) <= (0.01 * e.size if has_scores else 0)
        return
    finite = np.abs(e[np.isfinite(e)]).astype(np.float64)
    typical = np.sqrt(np.mean(finite**2)) if finite.size else 0
    tolerance = {wl.float16: 2**-9, wl.bfloat16: 2**-6}.get(expected.dtype, 1e-5)
    if name == "optim.Muon":
        # Its update is computed in bfloat16, so an element may round the other way. The learning rate is 0.1.
        tolerance = 0.1 * 2**-8
    np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance * typical)


@pytest.mark.parametrize("name", wl.registry.names())
def test_typical_call(page, calls, served, name, tmp_path):
    backend, script = page
    if backend == "webgpu" and name in WAITING:
        assert "wl.async" in script(f"return failure(() => typicalCall({calls[name]}, false))")
    devices, file = script(f"return typicalCall({calls[name]}, {json.dumps(name in WAITING)})")
    assert {device.partition(":")[0] for device in devices} == {backend}
    (tmp_path / "results").write_bytes(base64.b64decode(file))
    actual, expected = (
        wl.load_dict(path, device="cpu") for path in (tmp_path / "results", served / f"calls/{name}.out")
    )
    assert actual.keys() == expected.keys()
    for key, result in expected.items():
        if name.startswith("empty"):
            assert actual[key].shape == result.shape
        else:
            assert_matches(
                name,
                actual[key],
                result,
                any(x.numpy().dtype.kind == "f" for x in expected.values()) and len(expected) > 1,
            )
