import { startDigits } from "./digits.js";
import { tell } from "./panel.js";
import { startSpectrogram } from "./spectrogram.js";
import { startSweep } from "./sweep.js";
import { init } from "./warploom/warploom.js";

const find = (selector) => document.querySelector(selector);

function chooseDevice(wl) {
  const wanted = new URLSearchParams(location.search).get("device");
  try {
    if (wanted) wl.set_default_device(wanted);
    else if (!wl.device("webgpu").is_gpu) tell("This browser's WebGPU runs in software, so the page starts on cpu.");
  } catch (error) {
    tell(`Running on ${wl.device().backend}, since ${error.message}.`);
  }
  const { backend, name, is_gpu } = wl.device();
  find(`nav a[href$=${backend}]`).ariaCurrent = "true";
  find("#device").textContent = backend === "cpu" ? `${name}, in WebAssembly` : is_gpu ? name : `${name}, in software`;
}

try {
  const wl = await init();
  chooseDevice(wl);
  await wl.sum(wl.array([1, 2, 3])).item();
  find("#startup").textContent = `first result ${Math.round(performance.now())} ms after the page was opened`;
  await startDigits(wl, find("#digits"));
  await startSweep(wl, find("#sweep"));
  await startSpectrogram(wl, find("#spectrogram"));
} catch (error) {
  tell(error.message);
}
