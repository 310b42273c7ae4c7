// A function for each op in the library's table.
import { Complex, NDArray, makeList } from "./arrays.js";
import { callNow, receive, textAt, view } from "./calls.js";
import { describe, float64, int64, isPlainObject, optionsOf, refuse } from "./checks.js";

// The constants and the layout of warploom_argument.
const KINDS = { none: 0, array: 1, arrays: 2, bool: 3, integer: 4, unsigned: 5, real: 6, complex: 7, integers: 8, text: 9 };
const ARGUMENT_BYTES = 40;

function encode(frame, what, value) {
  if (value === null) return { kind: KINDS.none };
  if (value instanceof NDArray) return { kind: KINDS.array, pointer: frame.handle(value) };
  if (value instanceof Complex) {
    const part = (name) => float64(value[name], `the ${name} part of ${what}`);
    return { kind: KINDS.complex, real: part("real"), imag: part("imag") };
  }
  if (typeof value === "string") return { kind: KINDS.text, pointer: frame.text(value) };
  if (typeof value === "boolean") return { kind: KINDS.bool, integer: BigInt(value) };
  if (typeof value === "bigint" && value >> 63n === 1n) return { kind: KINDS.unsigned, integer: value };
  if (typeof value === "bigint" || (Number.isSafeInteger(value) && !Object.is(value, -0))) {
    return { kind: KINDS.integer, integer: int64(value, what) };
  }
  if (typeof value === "number") return { kind: KINDS.real, real: value };
  if (!Array.isArray(value)) refuse(`${what} cannot be ${describe(value)}`);
  if (new Set(value.map((row) => row?.length)).size > 1) refuse(`the lists in ${what} differ in length`);
  const items = value.flat();
  if (items[0] instanceof NDArray) {
    return { kind: KINDS.arrays, pointer: handlesOf(frame, items), integer: BigInt(items.length) };
  }
  const integers = BigInt64Array.from(items, (item) => int64(item, `each entry of ${what}`));
  return { kind: KINDS.integers, pointer: frame.copy(integers), integer: BigInt(items.length) };
}

/** Null and undefined become null handles. */
export function handlesOf(frame, arrays) {
  if (!Array.isArray(arrays)) refuse(`expected a list of arrays; got ${describe(arrays)}`);
  return frame.copy(Uint32Array.from(arrays, (x) => (x === null || x === undefined ? 0 : frame.handle(x))));
}

/** The pointer and the count of a list of warploom_argument. What is undefined is left out. */
export function argumentsOf(frame, op, keywords) {
  const given = Object.entries(optionsOf(op, keywords)).filter(([, value]) => value !== undefined);
  const first = frame.allocate(ARGUMENT_BYTES * given.length);
  given.forEach(([name, value], i) => {
    const { kind, pointer = 0, integer = 0n, real = 0, imag = 0 } = encode(frame, `${op}: '${name}'`, value);
    const [place, key] = [first + ARGUMENT_BYTES * i, frame.text(name)];
    view(Uint32Array, place, 2).set([key, pointer]);
    view(BigInt64Array, place + 8)[0] = integer;
    view(Float64Array, place + 16, 2).set([real, imag]);
    view(Int32Array, place + 32)[0] = kind;
  });
  return [first, given.length];
}

function keywordsOf(op, values) {
  const keywords = { __proto__: null, ...(isPlainObject(values.at(-1)) ? values.pop() : {}) };
  values.forEach((value, position) => {
    if (value === undefined) return;
    const parameter = op.parameters[position];
    if (!parameter || parameter.keyword_only) refuse(`${op.name}: too many arguments for (${op.signature})`);
    if (keywords[parameter.name] !== undefined) refuse(`${op.name}: '${parameter.name}' is given twice`);
    keywords[parameter.name] = value;
  });
  for (const { name, kind } of op.parameters) {
    const takesArray = kind === "array" || kind === "operand";
    if (takesArray && Array.isArray(keywords[name])) refuse(`${op.name}: '${name}' cannot be ${describe(keywords[name])}`);
  }
  return keywords;
}

/** `call` is callNow or callLater. */
export function functionOf(op, call) {
  const arrange = (entries) => {
    if (op.results.length > 0) return Object.fromEntries(entries);
    const arrays = entries.map(([, x]) => x);
    return op.gives_list || arrays.length > 1 ? arrays : arrays[0];
  };
  return (...values) =>
    makeList(call, "call_list", (frame) => [frame.text(op.name), ...argumentsOf(frame, op.name, keywordsOf(op, values))], arrange);
}

export function describeOps() {
  return receive(callNow, "describe_ops", () => [], (json) => JSON.parse(textAt(json)));
}

/** Puts `fft.rfft` at `target.fft.rfft`. */
export function addOps(target, table, call) {
  for (const op of table.filter(({ is_function }) => is_function)) {
    const path = op.name.split(".");
    const name = path.pop();
    path.reduce((module, part) => (module[part] ??= {}), target)[name] = functionOf(op, call);
  }
  return target;
}

const fused = new Map();

export function fuse(formula) {
  if (!fused.has(formula)) {
    const name = `fused_${fused.size}`;
    callNow("fuse", (frame) => [[frame.text(name), frame.text(formula)]]);
    const op = describeOps().find((each) => each.name === name);
    fused.set(formula, functionOf({ ...op, results: [] }, callNow));
  }
  return fused.get(formula);
}
