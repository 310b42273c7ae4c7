// Listing and choosing devices, waiting for them, and their memory.
import { callLater, callNow, receive, textAt, view } from "./calls.js";

/** Reads a warploom_device_info. */
function deviceAt(pointer) {
  const [device, name, backend, driver] = Array.from(view(Uint32Array, pointer, 4), textAt);
  const max_buffer_bytes = Number(view(BigInt64Array, pointer + 24)[0]);
  const [is_gpu, has_float64] = Array.from(view(Int32Array, pointer + 32, 2), Boolean);
  return { device, name, backend, driver, max_buffer_bytes, is_gpu, has_float64 };
}

export const devices = {
  device: (name) => receive(callNow, "device_find", (frame) => [frame.text(name)], deviceAt),
  devices() {
    const length = receive(callNow, "device_count", () => []);
    return Array.from({ length }, (_, i) => receive(callNow, "device_at", () => [i], deviceAt));
  },
  set_default_device: (name) => callNow("set_default_device", (frame) => [[frame.text(name)]]),
  synchronize: (name) => callLater("synchronize", (frame) => [[frame.text(name)]]),
  empty_cache: (name) => callNow("empty_cache", (frame) => [[frame.text(name)]]),
  memory_stats: (name) =>
    callNow("memory_stats", (frame) => {
      const [[inUse, readInUse], [cached, readCached]] = [frame.output(BigInt64Array), frame.output(BigInt64Array)];
      return [[frame.text(name), inUse, cached], () => ({ in_use: Number(readInUse()), cached: Number(readCached()) })];
    }),
};
