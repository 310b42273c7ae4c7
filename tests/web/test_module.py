"""The JavaScript module, as a page uses it."""

import base64
import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from harness.programs import ROOT, run

TOOLS = Path(os.environ["WARPLOOM_TOOLS"]) / "web"


@pytest.fixture(scope="class", params=["webgpu", "cpu"])
def script(request, start):
    return start(request.param)


class TestOnEachDevice:
    def test_arrays_in_and_out(self, script):
        found = script("""
          const show = async (x) => [x.dtype, x.shape, (await x.read()).constructor.name, await read(x)];
          return Promise.all([
            wl.array([[1, 2], [3, 4.5]]), wl.array(7), wl.array([true, false]), wl.array([1n, -2n]), wl.array([]),
            wl.array(new Int16Array([0, 1, 2, 3]).subarray(1), { shape: [3, 1] }),
            wl.array([1.5, 2049], { dtype: "float16" }), wl.array([16777217], { dtype: "int32" }),
            wl.array(new Float32Array([1, 2]), { dtype: "complex64" }), wl.array([1, 2, 3]).slice(0, null, null, -2),
          ].map(show))""")
        assert found == [
            ["float32", [2, 2], "Float32Array", [1, 2, 3, 4.5]],
            ["float32", [], "Float32Array", [7]],
            ["bool", [2], "Uint8Array", [1, 0]],
            ["int64", [2], "BigInt64Array", [1, -2]],
            ["float32", [0], "Float32Array", []],
            ["int16", [3, 1], "Int16Array", [1, 2, 3]],
            ["float16", [2], "Float32Array", [1.5, 2048]],
            ["int32", [1], "Int32Array", [16777217]],
            ["complex64", [1], "Float32Array", [1, 2]],
            ["float32", [2], "Float32Array", [3, 1]],
        ]

    def test_elements_arrive_exactly(self, script):
        found = script("""
          const frame = document.body.appendChild(document.createElement("iframe")).contentWindow;
          return Promise.all([
            wl.array([2n ** 60n + 1n, 0]), wl.array([2n ** 64n - 1n], { dtype: "uint64" }), wl.array([1n, 0.5]),
            wl.array([-128.9, true, 127n], { dtype: "int8" }), wl.array([0, 256, 0.5], { dtype: "bool" }),
            wl.array(new Float16Array([1.5, -2])), wl.array(new frame.Int32Array([7])),
            wl.array(new Uint8ClampedArray([9])), wl.array([3], { shape: 1 }),
          ].map(async (x) => `${x.dtype}[${x.shape}] ${await x.read()}`))""")
        assert found == [
            f"int64[2] {2**60 + 1},0",
            f"uint64[1] {2**64 - 1}",
            "float32[2] 1,0.5",
            "int8[3] -128,1,127",
            "bool[3] 0,1,1",
            "float16[2] 1.5,-2",
            "int32[1] 7",
            "uint8[1] 9",
            "float32[1] 3",
        ]

    @pytest.mark.parametrize(
        "call, message",
        [
            ("wl.matmul(wl.ones([2, 3]), wl.ones([2, 3]))", r"InvalidArgument: matmul: .*\[2, 3\]"),
            ("wl.sum(wl.ones(2), {axes: 0})", "no parameter 'axes'"),
            ("wl.sum([1, 2])", r"wl\.array\(\) converts"),
            ("wl.sum(wl.async.ones(2))", "needs an await"),
            ("wl.exp(wl.ones(2), wl.ones(2))", "too many arguments"),
            ("wl.zeros([2.5])", "whole number"),
            ("wl.zeros(2, {dtype: 'float32\\0x'})", "no zero in it"),
            ("wl.array([[1, 2], [3]])", "differ in length"),
            ("wl.array(new Float32Array(3), {shape: [4]})", "takes 16 bytes; got 12"),
            ("wl.zeros([2 ** 20, 2 ** 20])", "OutOfMemory"),
            ("wl.zeros(2 ** 30 + 64)", "OutOfMemory"),
            ("wl.device('cuda')", "those are webgpu, cpu"),
            ("wl.fuse('x -> x ^ 2')", r"written \*\*"),
            ("wl.load(new Uint8Array(40))", "FileError: .*array.npy"),
            ("{ const x = wl.ones(2); x.free(); x.free(); return x.read(); }", "has been freed"),
            ("wl.take(wl.ones(2), wl.array([5n])).read()", "InvalidArgument: take"),
            ("new wl.search.Index(wl.ones([2, 2]))", "Index.create"),
            ("wl.pad(wl.ones([2, 2]), [[1], [1, 1, 1]])", "the lists in pad: .* differ in length"),
            ("wl.array([256], {dtype: 'uint8'})", "256 does not fit in uint8"),
            ("wl.array([NaN], {dtype: 'int64'})", "NaN does not fit in int64"),
            ("wl.array([1], 'int32')", 'array: expected an object of options; got "int32"'),
            ("wl.array(new DataView(new ArrayBuffer(4)))", "no dtype is stored as a DataView"),
            ("new wl.optim.SGD([wl.ones(2)], 0.1)", "SGD: expected an object of options; got 0.1"),
            ("new wl.optim.SGD([wl.ones(2)]).set(0.1)", "set: expected an object of options"),
            ("wl.load(new Uint8Array(40), {devise: 'cpu'})", "no option 'devise'; it has device, name"),
            ("wl.search.Index.load(new Uint8Array(40), 'cpu')", "Index.load: expected an object of options"),
            ("warploom.init('cpu')", "init: expected an object of options"),
            ("wl.ode.solve('y -> y', wl.ones([1, 1]), [null, 1])", "t0 must be a number; got null"),
            ("wl.ode.solve('y -> y', wl.ones([1, 1]), [0, 1], 'rk4')", "solve: expected an object of options"),
            ("(await wl.search.Index.create(wl.ones([2, 2]))).range_search(wl.ones(2))", "radius must be a number"),
            ("wl.add(wl.ones(2), new warploom.Complex(1))", "imag part .* must be a number"),
            ("wl.fuse((x) => x)", "expected text .*; got a function"),
            ("wl.scope(wl.ones(2))", "scope: expected a function"),
        ],
    )
    def test_a_mistake_is_named_and_leaves_the_device_usable(self, script, call, message):
        assert re.search(message, script(f"return failure(async () => {call})"))
        assert script("return wl.sum(wl.ones(3)).item()") == 3

    def test_freeing_and_scopes_give_the_memory_back(self, script):
        sizes, cached = script("""
          const before = wl.memory_stats().in_use, sizes = [];
          const note = () => sizes.push(wl.memory_stats().in_use - before);
          const { kept } = wl.scope(() => ({ kept: wl.scope(() => [wl.exp(wl.ones(1024)), wl.ones(1024)])[0] }));
          note();
          await failure(() => wl.scope(() => wl.matmul(wl.ones([8, 9]), wl.ones([8, 9]))));
          note();
          { using x = wl.ones(1024); note(); }
          const reading = kept.read();
          kept.free();
          await reading;
          note();
          wl.empty_cache();
          return [sizes.map((size) => size - sizes.at(-1)), wl.memory_stats().cached]""")
        assert (sizes, cached) == ([4096, 4096, 8192, 0], 0)

    def test_a_read_gives_the_elements_as_they_were(self, script):
        assert script("""
          const x = wl.zeros(5), reads = [];
          for (let i = 0; i < 20; ++i) {
            reads.push(x.read(), wl.async.unique_values(wl.ones(4)).then(read));
            wl.add(x, 1, { out: x });
            await failure(() => wl.nonzero(x));
          }
          x.free();
          return (await Promise.all(reads)).map((values) => values[0])""") == [n for i in range(20) for n in (i, 1)]

    def test_each_failure_keeps_its_own_message(self, script):
        awaited, queued, *meanwhile = script("""
          const [x, wrong] = [wl.ones(2), wl.ones(3)];
          const later = [failure(() => wl.async.matmul(x, wrong)), failure(() => wl.async.sum(x, 4))];
          return Promise.all([...later, failure(() => wl.reshape(x, [5])), failure(() => wl.topk(x, 9))])""")
        assert [text.split(": ")[1] for text in (awaited, queued, *meanwhile)] == ["matmul", "sum", "reshape", "topk"]

    def test_moving_to_the_same_device_shares_the_elements_even_during_a_read(self, script):
        assert script("""
          const x = wl.zeros(2), reading = x.read(), same = await x.to(x.device);
          wl.fill(x, 3);
          return [Array.from(await reading), await read(same)]""") == [[0, 0], [3, 3]]

    def test_a_formula_may_use_the_names_that_every_object_has(self, script):
        assert script("return read(wl.fuse('valueOf, __proto__ -> valueOf - __proto__')(wl.array([5]), 2))") == [3]

    def test_an_array_of_many_pieces(self, script):
        """Transfers go in pieces of 16 MiB, and a native upload would wait after four."""
        assert script("""
          const values = new Int32Array(18e6).map((_, i) => i);
          using x = wl.array(values);
          const reading = x.read();
          wl.fill(x.slice(0, -4), 0).free();
          const found = await reading;
          return found.length === values.length && found.every((value, i) => value === i)""")

    def test_writing_where_the_inputs_lie(self, script):
        """A browser refuses writable bindings that overlap."""
        whole, halves, narrow, parts = script("""
          const x = wl.arange(8, { dtype: "float32" });
          wl.multiply(x, x, { out: x });
          const whole = await read(x);
          wl.add(x.slice(0, 0, 4), 1, { out: x.slice(0, 4) });
          const h = wl.arange(5, { dtype: "float16" });
          wl.add(h, h, { out: h });
          const z = wl.array(new Float32Array([1, 2, 3, 4]), { dtype: "complex64" });
          wl.multiply(z, z, { out: z });
          return [whole, await read(x), await read(h), await read(z)]""")
        assert whole == [0, 1, 4, 9, 16, 25, 36, 49]
        assert halves == [0, 1, 4, 9, 1, 2, 5, 10]
        assert (narrow, parts) == ([0, 2, 4, 6, 8], [-3, 4, -7, 24])

    @pytest.mark.parametrize("dtype", ["uint32", "int64"])
    def test_large_integers_round_once(self, script, dtype):
        values = [2**32 - 129, 2**32 - 128, 2**32 - 383, 3 * 2**30 + 129, 3 * 2**30 + 383, 2**31 + 129, 2**24 + 1]
        found = script(f"return read(wl.astype(wl.array({values}, {{ dtype: '{dtype}' }}), 'float32'))")
        assert found == np.array(values, np.float32).tolist()

    def test_files_pass_to_python(self, script, tmp_path):
        file = script("return (await wl.save(wl.array([[1, 2, 3]], { dtype: 'int8' }))).toBase64()")
        (tmp_path / "x.npy").write_bytes(base64.b64decode(file))
        assert repr(np.load(tmp_path / "x.npy")) == repr(np.array([[1, 2, 3]], np.int8))

    def test_an_optimizer_follows_the_native_one(self, script):
        after_three, restored, lr = script("""
          const params = [wl.array([1, -2, 3]), wl.array([[0.5]])];
          const adam = new wl.optim.AdamW(params, { lr: 0.1, betas: [0.8, 0.9] });
          const step = () => wl.scope(() => adam.step(params.map((x) => wl.multiply(x, 2)), { max_grad_norm: 5 }));
          step(), step(), step();
          const saved = await adam.save(), values = await read(params[0]);
          adam.set({ lr: 1 });
          step();
          await adam.load(saved);
          return [values, await read(params[0]), adam.get("lr")]""")
        params = [wl.asarray(x, device="cpu") for x in ([1.0, -2, 3], [[0.5]])]
        adam = wl.optim.AdamW(params, lr=0.1, betas=(0.8, 0.9))
        for _ in range(3):
            adam.step([x * 2 for x in params], max_grad_norm=5)
        np.testing.assert_allclose(after_three, params[0].numpy(), rtol=1e-6)
        assert (restored, lr) == (after_three, 0.1)

    def test_an_index(self, script):
        assert script("""
          const built = await wl.search.Index.create(wl.array([[0, 0], [3, 4]]), { metric: "sqeuclidean" });
          built.add(wl.array([1, 0]), wl.array([70n]));
          built.remove(wl.array([0n]));
          const saving = built.save();
          built.free();
          const index = await wl.search.Index.load(await saving), query = wl.zeros([1, 2]);
          const { scores, ids } = await index.search(query, 2);
          const near = await index.range_search(query, 2);
          const rows = await index.reconstruct(near.ids);
          return [await index.size(), await read(scores), await read(ids), await read(rows)]
        """) == [2, [1, 25], [70, 1], [1, 0]]

    def test_an_ode(self, script):
        found = script("""
          const options = { params: wl.array([[1], [2]]), t_eval: [0.5, 1], rtol: 1e-6 };
          return read((await wl.ode.solve("y; k -> -k * y", wl.ones([2, 1]), [0, 1], options)).ys)""")
        np.testing.assert_allclose(found, np.exp([-0.5, -1, -1, -2]), rtol=1e-4)


@pytest.mark.parametrize(
    "prelude, reason",
    [
        ("delete Navigator.prototype.gpu", "does not offer WebGPU"),
        ("GPU.prototype.requestAdapter = async () => null", "found no GPU"),
        ("delete WebAssembly.Suspending; delete WebAssembly.promising", "lacks JavaScript Promise Integration"),
    ],
)
def test_without_webgpu_there_is_cpu_and_a_reason(start, prelude, reason):
    script = start(prelude=prelude)
    assert script("return [wl.devices().map((each) => each.device), await read(wl.nonzero(wl.ones(2))[0])]") == [
        ["cpu"],
        [0, 1],
    ]
    assert re.match(
        f"Unsupported: there is no webgpu device: .*{reason}", script("return failure(() => wl.device('webgpu'))")
    )


KEEP_DEVICE = """
const request = GPUAdapter.prototype.requestDevice;
GPUAdapter.prototype.requestDevice = async function (options) {
  return (globalThis.gpu = await request.call(this, options));
};
"""


@pytest.mark.parametrize(
    "losing",
    [
        "const x = wl.ones(4); gpu.destroy(); await x.read()",
        "const reading = wl.ones(4).read(); gpu.destroy(); await reading",
        "gpu.destroy(); await gpu.lost; wl.ones(4)",
    ],
    ids=["before a read", "during a read", "before its first use"],
)
def test_a_lost_device_says_so_and_cpu_goes_on(start, losing):
    script = start("webgpu", KEEP_DEVICE)
    for call in (losing, "wl.ones(9)"):
        assert re.match(
            "DeviceError: webgpu: the device was lost.*Reload", script(f"return failure(async () => {{ {call} }})")
        )
    assert script("return read(wl.ones(2, { device: 'cpu' }))") == [1, 1]


def test_what_the_browser_refuses_fails_the_next_read(start):
    script = start("webgpu", KEEP_DEVICE)
    spoil = (
        "gpu.createShaderModule = ({ code }) => GPUDevice.prototype.createShaderModule.call(gpu, { code: `?${code}` })"
    )
    assert re.match("DeviceError: .*WGSL", script(f"{spoil}; return failure(() => wl.exp(wl.array([1])).read())"))
    assert script("delete gpu.createShaderModule; return read(wl.negative(wl.array([1])))") == [-1]


def test_repeated_work_leaves_no_buffers_behind(start):
    counting = """
      globalThis.buffers = 0;
      const [{ createBuffer }, { destroy }] = [GPUDevice.prototype, GPUBuffer.prototype];
      GPUDevice.prototype.createBuffer = function (options) { return ++buffers, createBuffer.call(this, options); };
      GPUBuffer.prototype.destroy = function () { --buffers, destroy.call(this); };"""
    counts = start("webgpu", counting)("""
      const work = async (rows) => {
        using x = wl.ones([rows, 4]), index = await wl.search.Index.create(x);
        Object.values(await index.search(x, 1)).forEach((found) => found.free());
        await failure(() => wl.nonzero(x));
        await wl.scope(() => wl.sum(x).item());
        await wl.save(x);
      };
      const counts = [];
      for (const rows of [100, 200, 100]) {
        await work(rows);
        wl.empty_cache();
        counts.push(buffers);
      }
      return counts""")
    # One for kernels' arguments, and one for reading back.
    assert counts == [2, 2, 2]


def test_a_failed_start_can_be_tried_again_on_the_same_device(tab, address):
    tab.open(address + "blank.html", KEEP_DEVICE)
    assert tab.run("""
      const { init } = await import("/site/warploom/warploom.js");
      const failed = await init({ wasm: new Uint8Array(8) }).then(() => false, () => true);
      while (!globalThis.gpu) await new Promise((resolve) => setTimeout(resolve, 10));
      const first = gpu, wl = await init({ device: "webgpu" });
      return [failed, gpu === first, await wl.sum(wl.ones(3)).item()]""") == [True, True, 3]


def test_it_runs_in_a_worker(start, served):
    (served / "worker.js").write_text("""
      const wl = await (await import("/site/warploom/warploom.js")).init({ device: "webgpu" });
      postMessage(await wl.sum(wl.ones(3)).item());""")
    worker = "Object.assign(new Worker('/worker.js', { type: 'module' }), { onmessage, onerror })"
    assert start()(f"return (await new Promise((onmessage, onerror) => {worker})).data") == 3


def test_the_package_is_under_3_mb_compressed(site):
    files = [path for path in (site / "warploom").iterdir() if path.suffix in (".js", ".wasm")]
    assert sum(len(gzip.compress(path.read_bytes())) for path in files) < 3_000_000


def test_the_manuals_code_runs(start, served):
    blocks = re.findall(r"^```js\n(.*?)^```", (ROOT / "docs/web.md").read_text(), re.MULTILINE | re.DOTALL)
    (served / "manual.js").write_text("".join(blocks).replace('"warploom"', '"/site/warploom/warploom.js"'))
    printed = start("webgpu")("""
      const lines = [];
      console.log = (...values) => lines.push(values.join(" "));
      await import("/manual.js");
      return lines""")
    assert printed == re.findall(r"// prints (.*)", "".join(blocks))


def test_the_declarations_accept_a_program_and_find_its_mistakes(site, tmp_path):
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/warploom").symlink_to(site / "warploom")
    (tmp_path / "program.mts").write_text((ROOT / "tests/web/program.mts").read_text())
    tsc = next(TOOLS.glob("lib/emscripten-*/node_modules/typescript/bin/tsc"))
    options = ["--strict", "--target", "es2022", "--lib", "es2022", "--module", "nodenext"]
    run(TOOLS / "bin/node", tsc, *options, "program.mts", cwd=tmp_path)
    assert json.loads(run(TOOLS / "bin/node", "program.mjs", cwd=tmp_path).stdout) == [wl.__version__, "cpu", [2, 4]]
