// The optimizers and the search index.
import { makeArray } from "./arrays.js";
import { Resource, callLater, callNow, isInUse, receive } from "./calls.js";
import { float64, int64, optionsOf, refuse } from "./checks.js";
import { reading, written } from "./files.js";
import { argumentsOf, handlesOf } from "./ops.js";

function settingsOf(frame, name, options) {
  const { betas, ...settings } = optionsOf(name, options);
  if (betas !== undefined && betas?.length !== 2) refuse(`${name}: betas must be two numbers`);
  return argumentsOf(frame, name, { beta1: betas?.[0], beta2: betas?.[1], ...settings });
}

class Optimizer extends Resource {
  constructor(name, params, settings) {
    const prepare = (frame) => [frame.text(name), handlesOf(frame, params), params.length, ...settingsOf(frame, name, settings)];
    super("optimizer", receive(callNow, "optimizer_create", prepare));
  }

  #self(frame) {
    if (isInUse(this)) refuse("the optimizer is being saved or loaded; await that first");
    return frame.handle(this, "optimizer");
  }

  step(grads, options) {
    callNow("optimizer_step", (frame) => [
      [this.#self(frame), handlesOf(frame, grads), grads.length, ...argumentsOf(frame, "step", options)],
    ]);
  }

  set(settings) {
    callNow("optimizer_set", (frame) => [[this.#self(frame), ...settingsOf(frame, "set", settings)]]);
  }

  get(setting) {
    return receive(callNow, "optimizer_get", (frame) => [this.#self(frame), frame.text(setting)], Number, Float64Array);
  }

  save() {
    return written("optimizer_save", (frame, path) => [this.#self(frame), path]);
  }

  load(bytes) {
    return reading(bytes, "checkpoint.safetensors", (path) =>
      callLater("optimizer_load", (frame) => [[this.#self(frame), frame.text(path)]]),
    );
  }
}

/** The class of the optimizer with this name. */
export const optimizerClass = (name) =>
  class extends Optimizer {
    constructor(params, settings) {
      super(name, params, settings);
    }
  };

/** Every method takes its turn among the calls that wait, so none sees another's work half done. */
export class Index extends Resource {
  static #make = (name, prepare) => receive(callLater, name, prepare, (handle) => new Index(handle, Index.#make));

  constructor(handle, maker) {
    if (maker !== Index.#make) refuse("Index: write `await wl.search.Index.create(base)`");
    super("index", handle);
  }

  static create(base, options) {
    return Index.#make("index_create", (frame) => [frame.handle(base), ...argumentsOf(frame, "Index", options)]);
  }

  static async load(bytes, options) {
    const { device } = optionsOf("Index.load", options, ["device"]);
    return reading(bytes, "index.safetensors", (path) =>
      Index.#make("index_load", (frame) => [frame.text(path), frame.text(device)]),
    );
  }

  add(rows, ids = null) {
    return callLater("index_add", (frame) => [
      [frame.handle(this, "index"), frame.handle(rows), ids === null ? 0 : frame.handle(ids)],
    ]);
  }

  remove(ids) {
    return callLater("index_remove", (frame) => [[frame.handle(this, "index"), frame.handle(ids)]]);
  }

  search(queries, k, options) {
    const prepare = (frame) => [
      frame.handle(this, "index"), frame.handle(queries), int64(k, "search: k"), ...argumentsOf(frame, "search", options),
    ];
    return makeArray(callLater, "index_search", prepare, ["scores", "ids"]);
  }

  range_search(queries, radius, options) {
    const prepare = (frame) => [
      frame.handle(this, "index"), frame.handle(queries), float64(radius, "range_search: the radius"),
      ...argumentsOf(frame, "range_search", options),
    ];
    return makeArray(callLater, "index_range_search", prepare, ["offsets", "scores", "ids"]);
  }

  reconstruct(ids) {
    return makeArray(callLater, "index_reconstruct", (frame) => [frame.handle(this, "index"), frame.handle(ids)]);
  }

  size() {
    return receive(callLater, "index_size", (frame) => [frame.handle(this, "index")], Number, BigInt64Array);
  }

  save() {
    return written("index_save", (frame, path) => [frame.handle(this, "index"), path]);
  }
}
