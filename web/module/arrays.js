// Arrays, and moving their elements to and from JavaScript.
import { Resource, callLater, callNow, get, isWaiting, scope, textAt, view } from "./calls.js";
import { describe, int64, optionsOf, refuse } from "./checks.js";
import { devices } from "./devices.js";

/** What `read` gives. Any other dtype is read as float32. Of two that share a class, the first is what it means. */
const TYPED_ARRAYS = {
  int8: Int8Array, uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array, int32: Int32Array, uint32: Uint32Array,
  int64: BigInt64Array, uint64: BigUint64Array, float32: Float32Array, float64: Float64Array,
  bool: Uint8Array, complex64: Float32Array, complex128: Float64Array,
};

/** The ops by name, which `init` fills in. */
export const ops = {};

export class NDArray extends Resource {
  constructor(handle) {
    super("array", handle);
    const [ndim, lengths] = [get("array_ndim", handle), get("array_shape", handle)];
    this.shape = Object.freeze(Array.from(view(BigInt64Array, lengths, ndim), Number));
    this.size = this.shape.reduce((product, length) => product * length, 1);
    this.nbytes = Number(get("array_nbytes", handle));
    this.dtype = textAt(get("array_dtype", handle));
    this.device = textAt(get("array_device", handle));
    Object.freeze(this);
  }

  /** Waits with a copy, if the caller could otherwise write to the elements before they have all been read. */
  #transfer(transfer) {
    // Anything smaller is read in one piece.
    const mayChange = isWaiting() || (this.device !== "cpu" && this.nbytes > 2 ** 20);
    return scope(() => transfer(mayChange ? ops.copy(this) : this));
  }

  async read() {
    const Type = TYPED_ARRAYS[this.dtype];
    if (!Type) return scope(() => ops.astype(this, "float32").read());
    return this.#transfer((x) =>
      callLater("array_to_host", (frame) => {
        const data = frame.allocate(x.nbytes);
        return [[frame.handle(x), data, x.nbytes], () => view(Type, data, x.nbytes / Type.BYTES_PER_ELEMENT).slice()];
      }),
    );
  }

  async item() {
    if (this.size !== 1) refuse(`item: the array must have one element; got shape [${this.shape.join(", ")}]`);
    const values = await this.read();
    if (values.length === 2) return new Complex(...values);
    return this.dtype === "bool" ? values[0] !== 0 : values[0];
  }

  async to(device) {
    const move = (x) => makeArray(callLater, "array_to_device", (frame) => [frame.handle(x), frame.text(device)]);
    return devices.device(device).device === this.device ? move(this) : this.#transfer(move);
  }

  slice(axis, start, stop, step = 1) {
    const [low, high] = [-(2n ** 63n), 2n ** 63n - 1n];
    const ends = [start ?? (step > 0 ? low : high), stop ?? (step > 0 ? high : low), step];
    if (axis !== (axis | 0)) refuse(`slice: the axis must be a small whole number; got ${describe(axis)}`);
    return makeArray(callNow, "array_slice", (frame) => [frame.handle(this), axis, ...ends.map((n) => int64(n, "slice: each bound"))]);
  }

  toString() {
    return `NDArray(${this.dtype}[${this.shape.join(", ")}], ${this.device})`;
  }
}

export class Complex {
  constructor(real, imag) {
    this.real = real;
    this.imag = imag;
  }
}

/** For a C function whose last argument receives a handle, or with `names` whose last few do. */
export function makeArray(call, name, prepare, names) {
  return call(name, (frame) => {
    const values = prepare(frame);
    const outputs = (names ?? [""]).map(() => frame.output());
    const collect = () => {
      const arrays = outputs.map(([, read]) => new NDArray(read()));
      return names ? Object.fromEntries(names.map((key, i) => [key, arrays[i]])) : arrays[0];
    };
    return [[...values, ...outputs.map(([pointer]) => pointer)], collect];
  });
}

/** Likewise for a warploom_list. `arrange` gets its names and arrays in pairs. */
export function makeList(call, name, prepare, arrange = Object.fromEntries) {
  return call(name, (frame) => {
    const values = prepare(frame);
    const [pointer, read] = frame.output();
    const collect = () => {
      const list = read();
      const entry = (_, i) => {
        const x = get("list_at", list, i);
        return [textAt(get("list_name", list, i)), x === 0 ? null : makeArray(callNow, "array_share", () => [x])];
      };
      try {
        return arrange(Array.from({ length: get("list_size", list) }, entry));
      } finally {
        get("list_free", list);
      }
    };
    return [[...values, pointer], collect];
  });
}

function fromTypedArray(values, dtype, shape, device) {
  const lengths = BigInt64Array.from([shape].flat(), (length) => int64(length, "array: each length"));
  return makeArray(callNow, "array_from_host", (frame) => [
    frame.copy(values), values.byteLength, frame.text(dtype), frame.copy(lengths), lengths.length, frame.text(device),
  ]);
}

/** The shape and the elements of a number, or of lists within lists. */
function flatten(data) {
  const shape = [];
  for (let inner = data; Array.isArray(inner) && shape.length <= 8; inner = inner[0]) shape.push(inner.length);
  const elements = [];
  const visit = (item, axis) => {
    if (axis === shape.length) {
      if (!["number", "bigint", "boolean"].includes(typeof item)) refuse(`array: expected a number; got ${describe(item)}`);
      return elements.push(item);
    }
    if (!Array.isArray(item) || item.length !== shape[axis]) refuse(`array: the lists along axis ${axis} differ in length`);
    for (const inner of item) visit(inner, axis + 1);
  };
  visit(data, 0);
  return [shape, elements];
}

function dtypeOf(elements) {
  if (elements.length > 0 && elements.every((item) => typeof item === "boolean")) return "bool";
  const isBigint = (item) => typeof item === "bigint";
  const areIntegers = elements.some(isBigint) && elements.every((item) => isBigint(item) || Number.isInteger(item));
  return areIntegers ? "int64" : "float32";
}

/** Drops fractions, as Python does. A typed array on its own would also wrap what it cannot hold. */
function packIntegers(elements, dtype) {
  const values = new TYPED_ARRAYS[dtype](elements.length);
  const convert = values.BYTES_PER_ELEMENT === 8 ? BigInt : Number;
  elements.forEach((item, i) => {
    const whole = typeof item === "number" ? Math.trunc(item) : item;
    const fits = Number.isFinite(Number(whole)) && (values[i] = convert(whole)) === values[i];
    if (!fits) refuse(`array: ${item} does not fit in ${dtype}`);
  });
  return values;
}

/** A typed array that holds these elements, and its dtype. */
function pack(elements, wanted) {
  const dtype = wanted ?? dtypeOf(elements);
  if (dtype === "bool") return [Uint8Array.from(elements, (item) => Number(item) !== 0), dtype];
  if (/^u?int(8|16|32|64)$/.test(dtype)) return [packIntegers(elements, dtype), dtype];
  const held = dtype === "float32" ? dtype : "float64";
  return [TYPED_ARRAYS[held].from(elements, Number), held];
}

/** It goes by the name of the class, since an array from another frame has that frame's class. */
function storedDtype(data, wanted) {
  const kind = data[Symbol.toStringTag].replace("Clamped", "");
  if (kind === "Float16Array") return "float16";
  const held = [wanted, ...Object.keys(TYPED_ARRAYS)].find((dtype) => TYPED_ARRAYS[dtype]?.name === kind);
  return held ?? refuse(`array: no dtype is stored as a ${kind}`);
}

export function array(data, options) {
  const { shape, dtype, device } = optionsOf("array", options, ["shape", "dtype", "device"]);
  let values = data, held, ownShape;
  if (ArrayBuffer.isView(data)) {
    held = storedDtype(data, dtype);
    ownShape = [held.startsWith("complex") ? data.length / 2 : data.length];
    if (held === "bool") values = data.map(Boolean);
  } else {
    const [lengths, elements] = flatten(data);
    [values, held] = pack(elements, dtype);
    ownShape = lengths;
  }
  if ((dtype ?? held) === held) return fromTypedArray(values, held, shape ?? ownShape, device);
  // On cpu, since webgpu has no float64 to convert from.
  return scope(() => {
    const converted = ops.astype(fromTypedArray(values, held, shape ?? ownShape, "cpu"), dtype);
    return makeArray(callNow, "array_to_device", (frame) => [frame.handle(converted), frame.text(device)]);
  });
}
