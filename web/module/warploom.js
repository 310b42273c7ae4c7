// Warploom for JavaScript. warploom.d.ts documents it.
import { Complex, NDArray, array, makeList, ops } from "./arrays.js";
import { callLater, callNow, get, scope, start, textAt } from "./calls.js";
import { WarploomError, float64, optionsOf, refuse } from "./checks.js";
import { devices } from "./devices.js";
import { files } from "./files.js";
import { Index, optimizerClass } from "./objects.js";
import { addOps, argumentsOf, describeOps, fuse } from "./ops.js";

export { Complex, NDArray, WarploomError };

async function solve(formula, y0, span, options) {
  const { t_eval, tstops, ...others } = optionsOf("ode.solve", options);
  if (span?.length !== 2) refuse("ode.solve: the span must be two times, [t0, t1]");
  const times = (list = null) =>
    list === null || list instanceof NDArray ? list : array(list, { dtype: "float64", device: "cpu" });
  return scope(() =>
    makeList(callLater, "ode_solve", (frame) => [
      frame.text(formula), frame.handle(y0), float64(span[0], "ode.solve: t0"), float64(span[1], "ode.solve: t1"),
      ...argumentsOf(frame, "ode.solve", { ...others, t_eval: times(t_eval), tstops: times(tstops) }),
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

export async function init(options) {
  const { device, wasm } = optionsOf("init", options, ["device", "wasm"]);
  loading ??= load(wasm).catch((error) => {
    loading = undefined;
    throw error;
  });
  const wl = await loading;
  if (device !== undefined) wl.set_default_device(device);
  return wl;
}
