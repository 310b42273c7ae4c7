import { paint, palette, showSliders, updater } from "./panel.js";

const DUFFING = "x, v; damping, force -> v, x - x ** 3 - damping * v + force * cos(t)";
const COLOURS = palette("#d6f6ff", "#3aa7e0", "#173a75", "#0b0c16", "#7a2450", "#f0803c", "#fff0c2");

export async function startSweep(wl, section) {
  const form = section.querySelector("form");
  showSliders(form);
  const [width, height] = wl.device().is_gpu ? [1056, 460] : [240, 104];
  const starts = wl.scope(() => {
    const positions = wl.broadcast_to(wl.linspace(-3, 3, width), [height, width]);
    const speeds = wl.broadcast_to(wl.reshape(wl.linspace(2, -2, height), [height, 1]), [height, width]);
    return wl.reshape(wl.stack([positions, speeds], -1), [-1, 2]);
  });
  const shade = wl.fuse("x -> 0.5 + x / 3.4");

  const update = updater(section, async () => {
    const solution = await wl.scope(() => {
      const params = wl.array([form.damping.valueAsNumber, form.force.valueAsNumber]);
      return wl.ode.solve(DUFFING, starts, [0, form.time.valueAsNumber], { params, method: "rk4", dt: 0.1 });
    });
    const reads = wl.scope(() => {
      const ends = solution.y.slice(1, 0, 1);
      return [shade(ends).read(), wl.sum(wl.greater(ends, 0)).item()];
    });
    Object.values(solution).forEach((x) => x.free());
    const [levels, onTheRight] = await Promise.all(reads);
    paint(section.querySelector("canvas"), levels, width, COLOURS);
    const [all, share] = [width * height, (100 * Number(onTheRight)) / (width * height)];
    section.querySelector(".result").innerHTML = `Of ${all.toLocaleString("en")} balls, <b>${share.toFixed(1)}%</b> end on the right.`;
  });
  form.addEventListener("input", update);
  await update();
}
