import { paint, palette, showSliders, tell, updater } from "./panel.js";

const RATE = 8000;
const SAMPLES = 32768;
const WINDOW = 512;
const HOP = 64;
/** The made-up sound repeats after this many samples, which keeps its phases exact. */
const PERIOD = 8 * RATE;
const COLOURS = palette("#05050a", "#2b1257", "#8a2474", "#e2544f", "#ffb454", "#fff8d6");

/** A function that gives the microphone's latest samples, and one that turns it off. */
async function openMicrophone() {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  const context = new AudioContext({ sampleRate: RATE });
  const close = () => {
    stream.getTracks().forEach((track) => track.stop());
    context.close();
  };
  const analyser = new AnalyserNode(context, { fftSize: SAMPLES });
  try {
    context.createMediaStreamSource(stream).connect(analyser);
  } catch (error) {
    close();
    throw error;
  }
  const samples = new Float32Array(SAMPLES);
  return { close, latest: () => (analyser.getFloatTimeDomainData(samples), samples) };
}

export async function startSpectrogram(wl, section) {
  const form = section.querySelector("form");
  showSliders(form, " Hz");

  // A steady tone, a siren with two overtones, and a tune of plucked notes, from each sample's number.
  const angle = (hertz) => `2 * pi * (n * ${hertz} % ${RATE}) / ${RATE}`;
  const siren = `(${angle(620)} + 620 * sin(2 * pi * (n % ${2 * RATE}) / ${2 * RATE}))`;
  const pluck = `exp(-(n % 2000) / 320) * (1 - exp(-(n % 2000) / 24))`;
  const synthesize = wl.fuse(`n, tone ->
    0.3 * sin(${angle("tone")}) + 0.1 * sin(${siren}) + 0.03 * sin(2 * ${siren}) + 0.008 * sin(3 * ${siren})
    + 0.1 * ${pluck} * sin(${angle("(2000 + n // 2000 * 3 % 8 * 250)")})`);
  const window = wl.fuse(`i -> sin(pi * i / ${WINDOW}) ** 2`)(wl.arange(WINDOW, { dtype: "float32" }));
  // From 70 dB below a full-scale tone, up to it.
  const loudness = wl.fuse(`z -> 1 + 20 * log10(abs(z) * ${4 / WINDOW} + 1e-9) / 70`);

  let microphone, isPaused = false, now = 0;
  const sound = () => {
    if (microphone) return wl.array(microphone.latest());
    const first = (Math.floor((now * RATE) / 1000 / HOP) * HOP) % PERIOD;
    return synthesize(wl.arange(first, first + SAMPLES, { dtype: "int32" }), form.tone.valueAsNumber);
  };

  const update = updater(section, async () => {
    const [frames, reads] = wl.scope(() => {
      const levels = loudness(wl.fft.stft(sound(), WINDOW, HOP, { window, center: false }));
      const loudest = wl.argmax(levels.slice(1, -1));
      return [levels.shape[1], [wl.flip(levels, 0).read(), loudest.item()]];
    });
    const [levels, bin] = await Promise.all(reads);
    paint(section.querySelector("canvas"), levels, frames, COLOURS);
    const hertz = Math.round((Number(bin) * RATE) / WINDOW);
    section.querySelector(".result").innerHTML = `${frames} transforms a frame. Loudest now: <b>${hertz} Hz</b>`;
  });

  const animate = async (time) => {
    if (!isPaused) now = time;
    if (isPaused || (await update())) requestAnimationFrame(animate);
  };
  form.tone.oninput = update;
  form.pause.onclick = () => (form.pause.textContent = (isPaused = !isPaused) ? "Resume" : "Pause");
  form.listen.onclick = async () => {
    form.listen.disabled = true;
    try {
      microphone = microphone ? void microphone.close() : await openMicrophone();
    } catch (error) {
      tell(`The microphone could not be opened: ${error.message}`);
    }
    form.listen.disabled = false;
    form.listen.textContent = microphone ? "Stop listening" : "Use the microphone";
    form.tone.disabled = Boolean(microphone);
  };
  await animate(0);
}
