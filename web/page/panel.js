// What the three panels share: colours, sliders, and timed updates.

export function tell(message) {
  document.querySelector("#notice").textContent = message;
}

/** 256 pixels that run evenly through these colours. */
export function palette(...colours) {
  const context = new OffscreenCanvas(256, 1).getContext("2d", { willReadFrequently: true });
  const gradient = context.createLinearGradient(0, 0, 256, 0);
  colours.forEach((colour, i) => gradient.addColorStop(i / (colours.length - 1), colour));
  context.fillStyle = gradient;
  context.fillRect(0, 0, 256, 1);
  return new Uint32Array(context.getImageData(0, 0, 256, 1).data.buffer);
}

/** Draws row-major levels from 0 to 1, one to a pixel. */
export function paint(canvas, levels, width, colours) {
  const pixels = new Uint32Array(levels.length);
  for (let i = 0; i < levels.length; ++i) pixels[i] = colours[Math.max(0, Math.min(255, levels[i] * 256)) | 0];
  Object.assign(canvas, { width, height: levels.length / width });
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels.buffer), width), 0, 0);
}

/** Shows each slider's value beside it. */
export function showSliders(form, unit = "") {
  const show = () => form.querySelectorAll("input").forEach((input) => (input.nextElementSibling.value = input.value + unit));
  form.addEventListener("input", show);
  show();
}

/** A function that runs `update` and shows its time. Calls made meanwhile become one more run, with the latest input. */
export function updater(section, update) {
  let running, isStale;
  const run = async () => {
    section.ariaBusy = "true";
    try {
      while (isStale) {
        isStale = false;
        const start = performance.now();
        await update();
        const elapsed = performance.now() - start;
        section.querySelector(".time").value = `${elapsed.toFixed(elapsed < 100 ? 1 : 0)} ms`;
      }
      return true;
    } catch (error) {
      tell(error.message);
      return false;
    } finally {
      running = null;
      section.ariaBusy = "false";
    }
  };
  return () => {
    isStale = true;
    return (running ??= run());
  };
}
