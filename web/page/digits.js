import { paint, palette, updater } from "./panel.js";

const NEIGHBOURS = 10;
/** The first images are kept out of the index, to be searched for. */
const HELD_OUT = 100;
const INK = "#ffe9c4";
const COLOURS = palette("#05050a", INK);

async function fetchArray(wl, name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`${name} could not be fetched: ${response.statusText}`);
  return wl.load(await response.arrayBuffer(), { name });
}

/** The drawing as the data has it: stretched to the full height, centred, and counted in 8 by 8 blocks from 0 to 16. */
function pixelsOf(strokes) {
  const [xs, ys] = [0, 1].map((axis) => strokes.flat().map((point) => point[axis]));
  const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
  const down = 27 / Math.max(bottom - top, 32);
  const across = Math.min(down, 16 / Math.max(right - left, 1));
  const context = new OffscreenCanvas(32, 32).getContext("2d", { willReadFrequently: true });
  trace(context, 5.5, strokes.map((stroke) => stroke.map(([x, y]) => [16 + (x - (left + right) / 2) * across, 16 + (y - (top + bottom) / 2) * down])));
  const { data } = context.getImageData(0, 0, 32, 32);
  const pixels = new Uint8Array(64);
  for (let i = 0; i < 32 * 32; ++i) pixels[(i >> 7) * 8 + ((i >> 2) & 7)] += data[4 * i + 3] >> 7;
  return pixels;
}

function trace(context, lineWidth, strokes) {
  context.reset();
  Object.assign(context, { lineWidth, lineCap: "round", lineJoin: "round", strokeStyle: INK });
  for (const stroke of strokes) {
    context.moveTo(...stroke[0]);
    for (const point of stroke) context.lineTo(...point);
  }
  context.stroke();
}

export async function startDigits(wl, section) {
  const [images, labelArray] = await Promise.all(["images", "labels"].map((name) => fetchArray(wl, `digits_${name}.npy`)));
  const [allPixels, labels] = await Promise.all([images.read(), labelArray.read()]);
  const index = await wl.search.Index.create(images.slice(0, HELD_OUT), { ids: wl.arange(HELD_OUT, labels.length) });
  const imageAt = (row) => allPixels.subarray(64 * row, 64 * row + 64);
  const thumbnail = (pixels) => {
    const canvas = document.createElement("canvas");
    paint(canvas, Float32Array.from(pixels, (count) => count / 16), 8, COLOURS);
    return canvas;
  };

  const [form, pad, list, guess, result] = ["form", "#pad", "ol", ".guess", ".result"].map((name) => section.querySelector(name));
  const context = pad.getContext("2d");
  let query, strokes = [], example = 2;

  const update = updater(section, async () => {
    if (!query) {
      list.replaceChildren();
      [guess.textContent, result.textContent] = ["", "Draw a digit in the square."];
      return;
    }
    const found = await wl.scope(() => index.search(wl.array(query), NEIGHBOURS));
    const [distances, ids] = await Promise.all([found.scores.read(), found.ids.read()]);
    Object.values(found).forEach((x) => x.free());
    const rows = Array.from(ids, Number);
    const items = rows.map((row, i) => {
      const item = Object.assign(document.createElement("li"), { title: `image ${row}` });
      item.append(thumbnail(imageAt(row)), distances[i].toFixed(1));
      return item;
    });
    list.replaceChildren(...items);
    const votes = (digit) => rows.filter((row) => labels[row] === digit).length;
    const winner = rows.map((row) => labels[row]).reduce((best, digit) => (votes(digit) > votes(best) ? digit : best));
    guess.textContent = winner;
    const searched = (labels.length - HELD_OUT).toLocaleString("en");
    result.innerHTML = `<b>${votes(winner)} of the ${NEIGHBOURS}</b> nearest images agree, out of ${searched} searched.`;
  });

  const showNextExample = () => {
    [query, strokes] = [imageAt(++example % HELD_OUT), []];
    context.reset();
    context.imageSmoothingEnabled = false;
    context.drawImage(thumbnail(query), 0, 0, pad.width, pad.height);
    return update();
  };
  const draw = (event) => {
    if (!pad.hasPointerCapture(event.pointerId)) return;
    strokes.at(-1).push([event.offsetX, event.offsetY].map((place) => (place * pad.width) / pad.clientWidth));
    trace(context, 26, strokes);
    query = pixelsOf(strokes);
    update();
  };
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    strokes.push([]);
    draw(event);
  };
  pad.onpointermove = draw;
  form.next.onclick = showNextExample;
  form.clear.onclick = () => {
    [query, strokes] = [null, []];
    context.reset();
    update();
  };
  await showNextExample();
}
