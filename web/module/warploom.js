// Warploom for JavaScript. warploom.d.ts documents it.
import { Complex, NDArray, array, makeList, ops } from "./arrays.js";
import { WarploomError, callLater, callNow, get, receive, refuse, scope, start, textAt, view } from "./calls.js";
import { files } from "./files.js";
import { Index, optimizerClass } from "./objects.js";
import { addOps, argumentsOf, describeOps, fuse } from "./ops.js";

export { Complex, NDArray, WarploomError };

/** Reads a warploom_device_info. */
function deviceAt(pointer) {
  const [device, name, backend, driver] = Array.from(view(Uint32Array, pointer, 4), textAt);
  const [is_gpu, has_float64] = Array.from(view(Int32Array, pointer + 32, 2), Boolean);
  return { device, name, backend, driver, max_buffer_bytes: Number(view(BigInt64Array, pointer + 24)[0]), is_gpu, has_float64 };
}

const devices = {
  device: (name) => receive(callNow, "device_find", (frame) => [frame.text(name)], deviceAt),
  devices: () => Array.from({ length: receive(callNow, "device_count", () => [], Number) }, (_, i) => receive(callNow, "device_at", () => [i], deviceAt)),
  set_default_device: (name) => callNow("set_default_device", (frame) => [[frame.text(name)]]),
  synchronize: (name) => callLater("synchronize", (frame) => [[frame.text(name)]]),
  empty_cache: (name) => callNow("empty_cache", (frame) => [[frame.text(name)]]),
  memory_stats: (name) =>
    callNow("memory_stats", (frame) => {
      const [[inUse, readInUse], [cached, readCached]] = [frame.output(BigInt64Array), frame.output(BigInt64Array)];
      return [[frame.text(name), inUse, cached], () => ({ in_use: Number(readInUse()), cached: Number(readCached()) })];
    }),
};

async function solve(formula, y0, span, { t_eval, tstops, ...options } = {}) {
  if (span?.length !== 2) refuse("ode.solve: the span must be two times, [t0, t1]");
  const times = (list) => (list === undefined || list instanceof NDArray ? list : array(list, { dtype: "float64", device: "cpu" }));
  return scope(() =>
    makeList(callLater, "ode_solve", (frame) => [
      frame.text(formula), frame.handle(y0), ...span,
      ...argumentsOf(frame, "ode.solve", { ...options, t_eval: times(t_eval), tstops: times(tstops) }),
    ]),
  );
}

async function load(wasm) {
  await start(wasm);
  const table = describeOps();
  addOps(ops, table, callNow);
  const optimizers = table.filter((op) => op.name.startsWith("optim.") && !op.is_function).map((op) => op.name.slice(6));
  return {
    ...ops,
    ...devices,
    ...files,
    version: textAt(get("version")),
    array,
    scope,
    fuse,
    async: addOps({}, table, callLater),
    ode: { ...ops.ode, solve },
    optim: Object.fromEntries(optimizers.map((name) => [name, optimizerClass(name)])),
    search: { ...ops.search, Index },
  };
}

let loading;

export async function init({ device, wasm } = {}) {
  loading ??= load(wasm).catch((error) => {
    loading = undefined;
    throw error;
  });
  const wl = await loading;
  if (device !== undefined) wl.set_default_device(device);
  return wl;
}
