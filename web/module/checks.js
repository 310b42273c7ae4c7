// Errors, and the checks of arguments that JavaScript would otherwise convert or ignore in silence.

export class WarploomError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "WarploomError";
    this.code = code;
  }
}

export function refuse(message) {
  throw new WarploomError("InvalidArgument", message);
}

export function describe(value) {
  if (value instanceof Promise) return "a promise, which needs an await";
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return "JavaScript's own array, which wl.array() converts";
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "function") return "a function";
  return typeof value === "object" && value !== null ? `an object of class ${value.constructor?.name}` : String(value);
}

export const isPlainObject = (value) =>
  typeof value === "object" && value !== null && [Object.prototype, null].includes(Object.getPrototypeOf(value));

export function int64(value, what) {
  const isWhole = typeof value === "bigint" || Number.isInteger(value);
  if (!isWhole || BigInt.asIntN(64, BigInt(value)) !== BigInt(value)) {
    refuse(`${what} must be a whole number within int64; got ${describe(value)}`);
  }
  return BigInt(value);
}

export function float64(value, what) {
  if (!["number", "bigint"].includes(typeof value)) refuse(`${what} must be a number; got ${describe(value)}`);
  return Number(value);
}

/** Without `known`, the names are left for the library to check. */
export function optionsOf(op, options = {}, known) {
  if (!isPlainObject(options)) refuse(`${op}: expected an object of options; got ${describe(options)}`);
  for (const name of Object.keys(options)) {
    if (known && !known.includes(name)) refuse(`${op}: there is no option '${name}'; it has ${known.join(", ")}`);
  }
  return options;
}
