#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/creation.hpp"
#include "warploom/random.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

CreationOptions creation_options(const Call& call) { return {call.dtype("dtype"), call.device("device")}; }

const char* const placement = "dtype: dtype = None, device: device = None";

void register_constants(runtime::OpTable& table) {
  const auto add = [&](const std::string& name, Array (*of_shape)(const Shape&, const CreationOptions&),
                       Array (*of_array)(const Array&, const CreationOptions&), const std::string& summary) {
    table.add(
        {.name = name,
         .signature = std::string("shape: ints, ") + placement,
         .summary = summary + "; float32 by default.",
         .run = [of_shape](const Call& call) { return Results{of_shape(call.dims("shape"), creation_options(call))}; },
         .example = "shape=1024,1024"});
    table.add(
        {.name = name + "_like",
         .signature = std::string("x: array, ") + placement,
         .summary = summary + ", with x's shape and by default its dtype and device.",
         .run = [of_array](const Call& call) { return Results{of_array(call.array("x"), creation_options(call))}; },
         .example = "x=1024x1024"});
  };
  add("empty", empty, empty_like, "An array that is not initialised");
  add("zeros", zeros, zeros_like, "An array of zeros");
  add("ones", ones, ones_like, "An array of ones");
  table.add({.name = "full",
             .signature = std::string("shape: ints, fill_value: number, ") + placement,
             .summary = "An array of one value; by default bool, int64, float32 or complex64, as the value is.",
             .run =
                 [](const Call& call) {
                   return Results{full(call.dims("shape"), call.number("fill_value"), creation_options(call))};
                 },
             .example = "shape=1024,1024 fill_value=0.5"});
  table.add({.name = "full_like",
             .signature = std::string("x: array, fill_value: number, ") + placement,
             .summary = "An array of one value, with x's shape and by default its dtype and device.",
             .run =
                 [](const Call& call) {
                   return Results{full_like(call.array("x"), call.number("fill_value"), creation_options(call))};
                 },
             .example = "x=1024x1024 fill_value=0.5"});
  table.add({.name = "eye",
             .signature = std::string("n_rows: int, n_cols: int = None, k: int = 0, ") + placement,
             .summary = "A matrix with ones on its k-th diagonal and zeros elsewhere.",
             .run =
                 [](const Call& call) {
                   return Results{eye(call.integer("n_rows"), {optional_integer(call, "n_cols"), call.integer("k"),
                                                               call.dtype("dtype"), call.device("device")})};
                 },
             .example = "n_rows=1024"});
}

void register_ramps(runtime::OpTable& table) {
  table.add({.name = "arange",
             .signature = std::string("start: number, stop: number = None, step: number = 1, ") + placement,
             .summary = "start, start + step, ... short of stop; with one number, from 0 to it.",
             .run =
                 [](const Call& call) {
                   const Scalar first = call.number("start");
                   const bool both = call.has("stop");
                   return Results{arange(both ? first : 0, both ? call.number("stop") : first, call.number("step"),
                                         creation_options(call))};
                 },
             .example = "start=1048576"});
  table.add(
      {.name = "linspace",
       .signature = std::string("start: number, stop: number, num: int, *, ") + placement + ", endpoint: bool = True",
       .summary = "num evenly spaced values from start to stop.",
       .run =
           [](const Call& call) {
             return Results{linspace(call.number("start"), call.number("stop"), call.integer("num"),
                                     {call.dtype("dtype"), call.device("device"), call.boolean("endpoint")})};
           },
       .example = "start=0 stop=1 num=1048576"});
}

void register_random(runtime::OpTable& table) {
  const std::string tail = std::string(placement) + ", out: array = None";
  table.add({.name = "random.uniform",
             .signature = "shape: ints, *, seed: int = None, low: float = 0.0, high: float = 1.0, " + tail,
             .summary = "Uniform random numbers in [low, high); a seed gives the same on every device.",
             .run =
                 [](const Call& call) {
                   return Results{random::uniform(call.dims("shape"),
                                                  {optional_integer(call, "seed"), call.real("low"), call.real("high"),
                                                   call.dtype("dtype"), call.device("device"), call.array("out")})};
                 },
             .example = "shape=1048576 seed=0"});
  table.add({.name = "random.normal",
             .signature = "shape: ints, *, seed: int = None, mean: float = 0.0, std: float = 1.0, " + tail,
             .summary = "Normal random numbers; a seed gives the same on every device, within rounding.",
             .run =
                 [](const Call& call) {
                   return Results{random::normal(call.dims("shape"),
                                                 {optional_integer(call, "seed"), call.real("mean"), call.real("std"),
                                                  call.dtype("dtype"), call.device("device"), call.array("out")})};
                 },
             .example = "shape=1048576 seed=0"});
  table.add({.name = "random.integers",
             .signature = "shape: ints, *, low: int = 0, high: int, seed: int = None, " + tail,
             .summary = "Uniform random integers in [low, high); a seed gives the same on every device.",
             .run =
                 [](const Call& call) {
                   return Results{random::integers(call.dims("shape"), call.integer("low"), call.integer("high"),
                                                   {optional_integer(call, "seed"), call.dtype("dtype"),
                                                    call.device("device"), call.array("out")})};
                 },
             .example = "shape=1048576 low=0 high=10 seed=0"});
  table.add(
      {.name = "random.categorical",
       .signature =
           "logits: array, *, temperature: float = 1.0, top_k: int = None, top_p: float = None, seed: operand = None",
       .summary =
           "An index for each row of logits, drawn with the probabilities of its softmax. The seed may be an array.",
       .run =
           [](const Call& call) {
             random::CategoricalOptions options{call.real("temperature"), optional_integer(call, "top_k")};
             if (call.has("top_p")) options.top_p = call.real("top_p");
             options.seed = optional_operand(call, "seed");
             return Results{random::categorical(call.array("logits"), options)};
           },
       // Without its sign, the seed would be read as a shape.
       .example = "logits=64x32768 seed=+1"});
}

}  // namespace

void register_creation(runtime::OpTable& table) {
  register_constants(table);
  register_ramps(table);
  register_random(table);
}

}  // namespace warploom::ops
