// A TypeScript program that uses the package by name. test_module.py compiles it, and runs it in Node.
import { type NDArray, init } from "warploom";

declare const console: { log(text: string): void };
declare const process: { getBuiltinModule(name: "fs"): { readFileSync(path: string): Uint8Array } };

const wl = await init({ wasm: process.getBuiltinModule("fs").readFileSync("node_modules/warploom/runtime.wasm") });
const x: NDArray = wl.array([[1, 2], [3, 4]]);
const { values } = wl.topk(x, 1, { largest: true });
console.log(JSON.stringify([wl.version, values.device, [...(await values.read<Float32Array>())]]));

export async function onlyChecked() {
  const spectrum: NDArray = wl.fft.rfft(wl.sum(x, { axis: [0], keepdims: true }), { n: 8 });
  const rows: NDArray[] = wl.unstack(wl.concat([x, x], null));
  const [out, lse] = wl.attention(x, x, x, { return_lse: true });
  const { counts } = await wl.async.unique_counts(wl.fuse("a, b -> a * b")(spectrum, 2, { out }));
  new wl.optim.Adam(rows, { betas: [0.9, 0.99] }).step([lse, counts]);
  // @ts-expect-error: there is no such keyword
  wl.sum(x, { axes: 0 });
  // @ts-expect-error: k is missing
  wl.topk(x);
  // @ts-expect-error: a list is not an array
  wl.softmax([1, 2]);
  // @ts-expect-error: it needs an await
  wl.exp(wl.async.exp(x));
  // @ts-expect-error: there is no such op
  wl.fft.rft(x);
}
