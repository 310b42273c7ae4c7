// The browser's WebGPU, as src/backends/webgpu/browser/api.cpp calls it. That file documents each function.

const BINDING_TYPES = { 2: "uniform", 3: "storage", 4: "read-only-storage" };
const ERROR_FILTERS = ["validation", "internal", "out-of-memory"];

export const hasJspi = typeof WebAssembly.Suspending === "function";

/** `absence` says why there is no device, and `mayWait` is false during a call that cannot be suspended. */
export const gpu = { absence: "", name: "", error: "", loss: "", mayWait: true };

let device, isSoftware, runtime;
const objects = new Map();
let lastHandle = 0;
let finished = 0;
/** The range of each buffer that the next wait maps. */
const mappings = new Map();
/** Encoders and commands that have not been submitted. A buffer that they may use cannot be destroyed yet. */
const recordings = new Set();
const doomed = [];

async function requestDevice() {
  if (!globalThis.navigator?.gpu) {
    const hint = globalThis.isSecureContext === false ? ", which needs a page from https or localhost" : "";
    throw new Error(`this browser does not offer WebGPU${hint}`);
  }
  if (!hasJspi) throw new Error("this browser lacks JavaScript Promise Integration, which waiting for the GPU needs");
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("the browser has WebGPU, but found no GPU that it may use");
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  gpu.name = description || `${vendor} ${architecture}`.trim() || "GPU";
  isSoftware = Boolean(isFallbackAdapter);
  const requiredLimits = {};
  for (const name in adapter.limits) requiredLimits[name] = adapter.limits[name];
  return adapter.requestDevice({ requiredLimits });
}

export async function openDevice() {
  try {
    device = await requestDevice();
  } catch (error) {
    gpu.absence = error.message;
    return;
  }
  ERROR_FILTERS.forEach((filter) => device.pushErrorScope(filter));
  device.lost.then(({ message, reason }) => {
    gpu.loss = `${message || reason} Reload the page to get another.`;
    runtime?._warploom_note_lost_device();
  });
}

export function attach(module) {
  runtime = module;
}

function keep(object) {
  // Handles are 32 bits wide and never null.
  do lastHandle = (lastHandle % 0x7fffffff) + 1;
  while (objects.has(lastHandle));
  objects.set(lastHandle, object);
  return lastHandle;
}

function record(object) {
  recordings.add(object);
  return keep(object);
}

const at = (handle) => objects.get(handle);
const view = (Type, pointer, count) => new Type(runtime.HEAPU8.buffer, pointer, count);
const text = (pointer, length) => new TextDecoder().decode(view(Uint8Array, pointer, length));

async function wait() {
  const scopes = ERROR_FILTERS.map(() => device.popErrorScope());
  ERROR_FILTERS.forEach((filter) => device.pushErrorScope(filter));
  const maps = [...mappings].map(([buffer, range]) => buffer.mapAsync(GPUMapMode.READ, ...range));
  mappings.clear();
  const outcomes = await Promise.allSettled([...scopes, ...maps, device.queue.onSubmittedWorkDone()]);
  gpu.error = outcomes.map(({ value, reason }) => (value ?? reason)?.message).find(Boolean) ?? "";
  // A loss makes calls fail before it is announced, and is the better explanation.
  if (gpu.error) await Promise.race([device.lost, new Promise((resolve) => setTimeout(resolve, 100))]);
}

export const imports = {
  gpu_text(key, pointer, capacity) {
    const bytes = new TextEncoder().encode(gpu[runtime.UTF8ToString(key)]);
    runtime.HEAPU8.set(bytes.subarray(0, capacity), pointer);
    return bytes.length;
  },
  gpu_limit: (name) => device.limits[runtime.UTF8ToString(name)],
  gpu_is_software: () => isSoftware,
  gpu_create_buffer: (size, usage) => keep(device.createBuffer({ size, usage })),
  gpu_create_shader: (code, length) => keep(device.createShaderModule({ code: text(code, length) })),
  gpu_create_group_layout(types, count) {
    const entries = Array.from(view(Uint32Array, types, count), (code, binding) => {
      const type = BINDING_TYPES[code];
      return { binding, visibility: GPUShaderStage.COMPUTE, buffer: { type, hasDynamicOffset: type === "uniform" } };
    });
    return keep(device.createBindGroupLayout({ entries }));
  },
  gpu_create_pipeline_layout: (group) => keep(device.createPipelineLayout({ bindGroupLayouts: [at(group)] })),
  gpu_create_pipeline(layout, shader, name, length) {
    const compute = { module: at(shader), entryPoint: text(name, length) };
    return keep(device.createComputePipeline({ layout: at(layout), compute }));
  },
  gpu_create_group(layout, ranges, count) {
    const entries = Array.from({ length: count }, (_, binding) => {
      const [buffer, offset, size] = view(Float64Array, ranges + 24 * binding, 3);
      return { binding, resource: { buffer: at(buffer), offset, size } };
    });
    return keep(device.createBindGroup({ layout: at(layout), entries }));
  },
  gpu_create_encoder: () => record(device.createCommandEncoder()),
  gpu_begin_pass: (encoder) => keep(at(encoder).beginComputePass()),
  gpu_set_pipeline: (pass, pipeline) => at(pass).setPipeline(at(pipeline)),
  gpu_set_group: (pass, index, group, count, offsets) =>
    at(pass).setBindGroup(index, at(group), [...view(Uint32Array, offsets, count)]),
  gpu_dispatch: (pass, x, y, z) => at(pass).dispatchWorkgroups(x, y, z),
  gpu_end_pass: (pass) => at(pass).end(),
  gpu_copy: (encoder, from, fromOffset, to, toOffset, bytes) =>
    at(encoder).copyBufferToBuffer(at(from), fromOffset, at(to), toOffset, bytes),
  gpu_finish: (encoder) => record(at(encoder).finish()),
  gpu_write: (buffer, offset, from, bytes) => device.queue.writeBuffer(at(buffer), offset, view(Uint8Array, from, bytes)),
  gpu_submit(commands) {
    device.queue.submit([at(commands)]);
    const count = () => ++finished;
    device.queue.onSubmittedWorkDone().then(count, count);
  },
  gpu_newly_finished() {
    const count = finished;
    finished = 0;
    return count;
  },
  gpu_map: (buffer, offset, bytes) => mappings.set(at(buffer), [offset, bytes]),
  gpu_read_mapped: (buffer, offset, to, bytes) =>
    runtime.HEAPU8.set(new Uint8Array(at(buffer).getMappedRange(offset, bytes)), to),
  gpu_unmap: (buffer) => at(buffer).unmap(),
  gpu_release(handle) {
    const object = at(handle);
    objects.delete(handle);
    mappings.delete(object);
    recordings.delete(object);
    if (object instanceof GPUBuffer) doomed.push(object);
    if (recordings.size === 0) doomed.splice(0).forEach((buffer) => buffer.destroy());
  },
  gpu_may_wait: () => gpu.mayWait,
  gpu_wait: hasJspi ? new WebAssembly.Suspending(wait) : wait,
};
