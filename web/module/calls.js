// Calling the functions of warploom.h: their memory, their errors, their handles, and taking turns to wait.
import { WarploomError, describe, isPlainObject, refuse } from "./checks.js";
import createRuntime from "./runtime.js";
import { attach, gpu, hasJspi, imports, openDevice } from "./webgpu.js";

const STATUSES = [
  "Ok", "InvalidArgument", "KernelNotFound", "Unsupported", "OutOfMemory", "DeviceError", "FileError", "FileNotFound",
  "CompileError", "InternalError",
];

/** Emscripten's module. */
export let runtime;

let opening;

/** It may be called again if the WebAssembly failed to load. */
export async function start(wasmBinary) {
  [runtime] = await Promise.all([createRuntime({ imports, wasmBinary }), (opening ??= openDevice())]);
  attach(runtime);
}

/** For a function that cannot fail. */
export const get = (name, ...values) => runtime[`_warploom_${name}`](...values);
export const textAt = (pointer) => runtime.UTF8ToString(pointer);
/** It lasts only until the next call, which may grow the memory. */
export const view = (Type, pointer, count = 1) => new Type(runtime.HEAPU8.buffer, pointer, count);

const owned = new WeakMap();
const scopes = [];
const forgotten = new FinalizationRegistry((entry) => release(entry));

function release(entry) {
  entry.isFreed = true;
  if (entry.users > 0 || entry.handle === 0) return;
  get(`${entry.type}_free`, entry.handle);
  entry.handle = 0;
}

/** Owns a handle. One that is freed while a call is waiting with it goes when that call ends. */
export class Resource {
  constructor(type, handle) {
    const entry = { type, handle, users: 0, isFreed: false };
    owned.set(this, entry);
    forgotten.register(this, entry);
    scopes.at(-1)?.push(this);
  }

  free() {
    release(owned.get(this));
  }

  [Symbol.dispose ?? Symbol.for("Symbol.dispose")]() {
    this.free();
  }
}

export const isInUse = (resource) => owned.get(resource).users > 0;

function resourcesIn(value, found = new Set(), seen = new Set()) {
  if (value instanceof Resource) found.add(value);
  else if ((Array.isArray(value) || isPlainObject(value)) && !seen.has(value)) {
    seen.add(value);
    for (const item of Object.values(value)) resourcesIn(item, found, seen);
  }
  return found;
}

export function scope(body) {
  if (typeof body !== "function") refuse(`scope: expected a function; got ${describe(body)}`);
  if (body[Symbol.toStringTag] === "AsyncFunction") refuse("scope: the function cannot be async; return what it awaits");
  const made = [];
  let result;
  scopes.push(made);
  try {
    return (result = body());
  } finally {
    scopes.pop();
    const kept = resourcesIn(result);
    for (const resource of made) {
      if (kept.has(resource)) scopes.at(-1)?.push(resource);
      else resource.free();
    }
  }
}

/** The memory and handles that one call uses. Each method gives a pointer. */
class Frame {
  #blocks = [];
  #entries = [];

  allocate(bytes) {
    const pointer = bytes < 2 ** 31 ? runtime._malloc(Math.max(bytes, 1)) : 0;
    if (pointer === 0) throw new WarploomError("OutOfMemory", `WebAssembly's memory has no room for ${bytes} more bytes`);
    this.#blocks.push(pointer);
    return pointer;
  }

  /** A copy of a typed array. */
  copy(values) {
    const pointer = this.allocate(values.byteLength);
    runtime.HEAPU8.set(new Uint8Array(values.buffer, values.byteOffset, values.byteLength), pointer);
    return pointer;
  }

  text(text) {
    if (text === undefined || text === null) return 0;
    if (typeof text !== "string" || text.includes("\0")) refuse(`expected text with no zero in it; got ${describe(text)}`);
    return this.copy(new TextEncoder().encode(`${text}\0`));
  }

  handle(resource, type = "array") {
    const entry = owned.get(resource);
    if (entry?.type !== type) refuse(`expected a Warploom ${type}; got ${describe(resource)}`);
    if (entry.isFreed) refuse(`this ${type} has been freed`);
    ++entry.users;
    this.#entries.push(entry);
    return entry.handle;
  }

  /** Room for a result of one word, with a function that reads it. */
  output(Type = Uint32Array) {
    const pointer = this.allocate(8);
    return [pointer, () => view(Type, pointer)[0]];
  }

  release() {
    this.#blocks.forEach((pointer) => runtime._free(pointer));
    for (const entry of this.#entries) {
      --entry.users;
      if (entry.isFreed) release(entry);
    }
  }
}

/** The message of a call that has failed since this was last called, or "". */
function takeMessage() {
  const pointer = get("last_error");
  const message = textAt(pointer);
  runtime.HEAPU8[pointer] = 0;
  return message;
}

/** Other calls may run, and fail, between the end of an awaited call and the code that awaits it. */
let awaitedMessage = "";

/** `prepare(frame)` gives the C function's arguments, and a function that collects its results. */
export function callNow(name, prepare) {
  const frame = new Frame();
  try {
    const [values, collect] = prepare(frame);
    if (isWaiting()) awaitedMessage = takeMessage() || awaitedMessage;
    gpu.mayWait = false;
    const status = get(name, ...values);
    if (status !== 0) throw new WarploomError(STATUSES[status], takeMessage());
    return collect?.();
  } finally {
    gpu.mayWait = true;
    frame.release();
  }
}

let waiting = 0;
let lastTurn;
export const isWaiting = () => waiting > 0;

/** The same for a call that may wait for the GPU. They share one stack, so each starts once the one before has ended. */
export async function callLater(name, prepare) {
  const frame = new Frame();
  const earlier = waiting++ > 0 ? lastTurn : null;
  let endTurn;
  lastTurn = Promise.all([earlier, new Promise((resolve) => (endTurn = resolve))]).then(() => {});
  try {
    const [values, collect] = prepare(frame);
    if (earlier) await earlier;
    const entry = runtime[`_warploom_${name}`];
    const status = await (hasJspi ? WebAssembly.promising(entry) : entry)(...values);
    if (status !== 0) throw new WarploomError(STATUSES[status], takeMessage() || awaitedMessage);
    return collect?.();
  } finally {
    frame.release();
    --waiting;
    endTurn();
  }
}

/** For a C function whose last argument receives one word. */
export function receive(call, name, prepare, convert = (word) => word, Type = Uint32Array) {
  return call(name, (frame) => {
    const [pointer, read] = frame.output(Type);
    return [[...prepare(frame), pointer], () => convert(read())];
  });
}
