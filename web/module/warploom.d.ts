// Warploom for JavaScript. Ops have their names and keywords from Python, and the keywords go in a last object.
/// <reference lib="esnext.disposable" />
/** Loads the library, once, and opens WebGPU if the browser has it. */
export function init(options?: {
  /** The default device. Left out, it is "webgpu" on a real GPU, and otherwise "cpu". */
  device?: string;
  /** The bytes of runtime.wasm, where it cannot be fetched from beside the module, as in Node. */
  wasm?: ArrayBuffer | Uint8Array;
}): Promise<Warploom>;

export class WarploomError extends Error {
  readonly code:
    | "InvalidArgument" | "KernelNotFound" | "Unsupported" | "OutOfMemory" | "DeviceError" | "FileError"
    | "FileNotFound" | "CompileError" | "InternalError";
}

export class Complex {
  constructor(real: number, imag: number);
  real: number;
  imag: number;
}

/** A whole number counts as an integer, as Python's 2 does, and any other as Python's 2.5. */
export type Scalar = number | bigint | boolean | Complex;
export type Operand = NDArray | Scalar;
export type Int = number | bigint;
export type Ints = Int | readonly (Int | readonly Int[])[];
export type Nested = number | bigint | boolean | readonly Nested[];
export type Bytes = ArrayBuffer | Uint8Array;
export type TypedArray =
  | Int8Array | Uint8Array | Int16Array | Uint16Array | Int32Array | Uint32Array | BigInt64Array | BigUint64Array
  | Float32Array | Float64Array;

/** It holds memory until `free`, the end of its `scope`, or at the latest the garbage collector. */
export interface Resource {
  /** Safe while work on it is queued, or while it is being read. A second call does nothing. */
  free(): void;
  [Symbol.dispose](): void;
}

export interface NDArray extends Resource {}
export class NDArray {
  private constructor();
  readonly shape: readonly number[];
  readonly size: number;
  readonly nbytes: number;
  readonly dtype: string;
  readonly device: string;
  /** The elements as they are now, in row-major order. Halves widen to float32, and complex numbers come in pairs. */
  read<T extends TypedArray = TypedArray>(): Promise<T>;
  /** The value of an array of one element. */
  item(): Promise<Scalar>;
  /** A copy on that device, or another view of the same elements if they lie there. */
  to(device: string): Promise<NDArray>;
  /** Python's x[start:stop:step] along one axis, as a view. */
  slice(axis: number, start?: Int | null, stop?: Int | null, step?: Int): NDArray;
}

export interface DeviceInfo {
  /** "webgpu:0" or "cpu". */
  device: string;
  name: string;
  backend: string;
  driver: string;
  max_buffer_bytes: number;
  /** False for cpu, and for WebGPU in software. */
  is_gpu: boolean;
  has_float64: boolean;
}

/** PyTorch's keywords. */
export type Settings = Record<string, number | boolean | readonly [number, number]>;

export interface Optimizer extends Resource {
  /** Updates the parameters in place. A null gradient skips its parameter. */
  step(
    grads: readonly (NDArray | null)[],
    options?: { grad_scale?: Operand; max_grad_norm?: number; skip_nonfinite?: boolean },
  ): void;
  set(settings: Settings): void;
  get(setting: string): number;
  /** The parameters, state and settings, as a .safetensors file. */
  save(): Promise<Uint8Array>;
  load(bytes: Bytes): Promise<void>;
}
export type OptimizerClass = new (params: readonly NDArray[], settings?: Settings) => Optimizer;

export interface Index extends Resource {
  add(rows: NDArray, ids?: NDArray): Promise<void>;
  remove(ids: NDArray): Promise<void>;
  search(queries: NDArray, k: Int, options?: { mask?: NDArray; pad?: boolean }): Promise<{ scores: NDArray; ids: NDArray }>;
  range_search(
    queries: NDArray,
    radius: number,
    options?: { mask?: NDArray },
  ): Promise<{ offsets: NDArray; scores: NDArray; ids: NDArray }>;
  reconstruct(ids: NDArray): Promise<NDArray>;
  size(): Promise<number>;
  save(): Promise<Uint8Array>;
}

export interface SolveOptions {
  params?: NDArray;
  method?: "rk4" | "dopri5" | "tsit5" | "rodas5" | "rosenbrock23";
  dt?: number;
  rtol?: Operand;
  atol?: Operand;
  t_eval?: NDArray | readonly number[];
  max_step?: number;
  tstops?: NDArray | readonly number[];
  step_limit?: Int;
  sensitivities?: boolean;
}

export type Solution = Record<"y" | "t" | "steps" | "status", NDArray> &
  Partial<Record<"ys" | "dy_dparams" | "dy_dy0" | "dys_dparams" | "dys_dy0", NDArray>>;

export interface Warploom extends Ops {
  readonly version: string;
  /** The same ops as promises. On webgpu, one that waits for the device, such as `nonzero`, works only here. */
  async: AsyncOps;

  /**
   * Copies a typed array, which keeps its dtype, or nested lists, whose numbers become float32 and whose bigints int64.
   * As complex64 a Float32Array is taken in pairs, as `read` gives it, and so is a Float64Array as complex128.
   */
  array(
    data: (ArrayBufferView & ArrayLike<Int>) | Nested,
    options?: { shape?: Int | readonly Int[]; dtype?: string; device?: string },
  ): NDArray;
  /** Runs `body`, and frees all that it made but for what it returns, alone or in lists and plain objects. */
  scope<T>(body: () => T): T;
  /** One kernel from a formula: "x, y -> tanh(x * y + 1)". Several results come as a list. */
  fuse<Result extends NDArray | NDArray[] = NDArray>(
    formula: string,
  ): (...operands: Operand[] | [...Operand[], Record<string, Operand>]) => Result;

  /** The default device, or the named one. For an absent one it throws, and says why. */
  device(name?: string): DeviceInfo;
  devices(): DeviceInfo[];
  set_default_device(name: string): void;
  synchronize(device?: string): Promise<void>;
  memory_stats(device?: string): { in_use: number; cached: number };
  /** Gives the memory of freed arrays back to the browser. */
  empty_cache(device?: string): void;

  /** Reads a .npy file, or with such a `name` a .fvecs, .ivecs or .bvecs file. */
  load(bytes: Bytes, options?: { device?: string; name?: string }): Promise<NDArray>;
  /** Reads a .safetensors file. */
  load_dict(bytes: Bytes, options?: { device?: string; name?: string }): Promise<Record<string, NDArray>>;
  save(x: NDArray): Promise<Uint8Array>;
  save_dict(arrays: Record<string, NDArray>): Promise<Uint8Array>;

  ode: Ops["ode"] & {
    /** Solves a system for each row of y0. The formula is "state; parameters -> slopes", and may use `t`. */
    solve(formula: string, y0: NDArray, span: readonly [number, number], options?: SolveOptions): Promise<Solution>;
  };
  optim: Record<OptimizerName, OptimizerClass>;
  search: Ops["search"] & {
    Index: {
      /** It shares a base that lies on its device, which must not change afterwards. */
      create(base: NDArray, options?: { metric?: string; ids?: NDArray; device?: string }): Promise<Index>;
      load(bytes: Bytes, options?: { device?: string }): Promise<Index>;
    };
  };
}

// make_declarations.mjs adds Ops, AsyncOps and OptimizerName, from the table of ops.
