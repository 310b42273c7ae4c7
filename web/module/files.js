// A page has no files, so the library's readers and writers get one in memory.
import { makeArray, makeList } from "./arrays.js";
import { callLater, runtime } from "./calls.js";
import { describe, optionsOf, refuse } from "./checks.js";
import { argumentsOf } from "./ops.js";

let fileCount = 0;

async function withFile(name, use) {
  // Messages quote the path, and its ending tells some formats apart.
  const path = `/tmp/${++fileCount}-${String(name).replace(/[^\w.-]/g, "_").slice(-100)}`;
  try {
    return await use(path);
  } finally {
    if (runtime.FS.analyzePath(path).exists) runtime.FS.unlink(path);
  }
}

/** Calls `read` with the path of a file that has these bytes. */
export function reading(bytes, name, read) {
  return withFile(name, (path) => {
    const source = bytes instanceof ArrayBuffer ? new Uint8Array(bytes) : bytes;
    if (!(source instanceof Uint8Array)) refuse(`a file is an ArrayBuffer or a Uint8Array; got ${describe(bytes)}`);
    runtime.FS.writeFile(path, source);
    return read(path);
  });
}

/** The bytes that a C function writes. `prepare` gets the frame and the path's pointer. */
export function written(name, prepare) {
  return withFile("saved", async (path) => {
    await callLater(name, (frame) => [prepare(frame, frame.text(path))]);
    return runtime.FS.readFile(path);
  });
}

const loader = (make, op, usualName) => async (bytes, options) => {
  const { device, name = usualName } = optionsOf(op, options, ["device", "name"]);
  return reading(bytes, name, (path) => make(callLater, op, (frame) => [frame.text(path), frame.text(device)]));
};

export const files = {
  load: loader(makeArray, "load", "array.npy"),
  load_dict: loader(makeList, "load_dict", "arrays.safetensors"),
  save: (x) => written("save", (frame, path) => [path, frame.handle(x)]),
  save_dict: (arrays) => written("save_dict", (frame, path) => [path, ...argumentsOf(frame, "save_dict", arrays)]),
};
