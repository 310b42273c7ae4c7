#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/rearrange.hpp"
#include "warploom/views.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

Array sliding_windows(const Array& x, const Call& call) {
  constexpr std::string_view op = "sliding_window_view";
  const Shape window = call.dims("window_shape");
  require(!call.has("axis") || call.dims("axis").size() == window.size(),
          "{}: window_shape {} needs an axis for each length", op, window);
  Array view = x;
  for (int i = 0; i < window.size(); ++i) {
    const std::int64_t axis = call.has("axis") ? call.ints("axis")[i] : i - window.size();
    view = sliding_window_view(view, window[i], normalize_axis(op, axis, x.ndim()));
  }
  return view;
}

void register_views(runtime::OpTable& table) {
  const auto add = [&](const char* name, const std::string& parameters, const char* summary, const char* example,
                       Array (*view)(const Array&, const Call&)) {
    table.add({.name = name,
               .signature = "x: array" + parameters,
               .summary = summary,
               .run = [view](const Call& call) { return Results{view(call.array("x"), call)}; },
               .example = example});
  };
  add("reshape", ", shape: ints", "x with another shape, of which one length may be -1; a view where strides allow.",
      "x=64x16 shape=32,32", [](const Array& x, const Call& call) { return reshape(x, call.dims("shape")); });
  add("permute_dims", ", axes: ints", "A view with the axes in the given order.", "x=64x16 axes=1,0",
      [](const Array& x, const Call& call) { return permute_dims(x, call.dims("axes")); });
  add("moveaxis", ", source: int, destination: int", "A view with one axis moved.", "x=64x16 source=0 destination=1",
      [](const Array& x, const Call& call) {
        return moveaxis(x, call.small_integer("source"), call.small_integer("destination"));
      });
  add("matrix_transpose", "", "A view with the last two axes swapped.", "x=64x16",
      [](const Array& x, const Call&) { return matrix_transpose(x); });
  add("broadcast_to", ", shape: ints", "A view that repeats x to fill the shape.", "x=16 shape=64,16",
      [](const Array& x, const Call& call) { return broadcast_to(x, call.dims("shape")); });
  add("expand_dims", ", axis: int = 0", "A view with a new axis of length 1.", "x=64x16",
      [](const Array& x, const Call& call) { return expand_dims(x, call.small_integer("axis")); });
  add("squeeze", ", axis: ints = None", "A view without the axes of length 1, or without the given ones.", "x=64x1x16",
      [](const Array& x, const Call& call) { return call.has("axis") ? squeeze(x, call.dims("axis")) : squeeze(x); });
  add("flip", ", axis: ints = None", "A view with every axis reversed, or the given ones.", "x=64x16",
      [](const Array& x, const Call& call) { return call.has("axis") ? flip(x, call.dims("axis")) : flip(x); });
  add("sliding_window_view", ", window_shape: ints, axis: ints = None",
      "A view with new last axes that run over each window along the given axes, by default the last.",
      "x=1024 window_shape=8", sliding_windows);
}

void register_rearrangements(runtime::OpTable& table) {
  table.add({"unstack", "x: array, axis: int = 0 -> *parts", "A view for each place along the axis.",
             [](const Call& call) { return unstack(call.array("x"), {call.small_integer("axis")}); },
             "x=1024x4 axis=1"});
  table.add({"roll", "x: array, shift: ints, axis: ints = None, *, out: array = None",
             "Moves elements along the axes, or the flattened array, and around its end.",
             [](const Call& call) {
               return Results{
                   roll(call.array("x"), call.dims("shift"), {optional_dims(call, "axis"), call.array("out")})};
             },
             "x=1024x1024 shift=3"});
  table.add({"repeat", "x: array, repeats: operand, axis: int = None",
             "Each element several times in a row. With an array of counts, it waits for the device.",
             [](const Call& call) {
               const Operand repeats = operand_of(call.value("repeats"));
               return Results{repeat(call.array("x"), repeats, {optional_axis(call)})};
             },
             "x=1024x256 repeats=+3"});
  table.add({"tile", "x: array, repetitions: ints", "The whole of x several times along each axis.",
             [](const Call& call) { return Results{tile(call.array("x"), call.dims("repetitions"))}; },
             "x=1024x256 repetitions=2,2"});
  table.add({"tril", "x: array, k: int = 0", "The last two axes, with zeros above the k-th diagonal.",
             [](const Call& call) { return Results{tril(call.array("x"), {call.integer("k")})}; }, "x=1024x1024"});
  table.add({"triu", "x: array, k: int = 0", "The last two axes, with zeros below the k-th diagonal.",
             [](const Call& call) { return Results{triu(call.array("x"), {call.integer("k")})}; }, "x=1024x1024"});
  table.add({"diff", "x: array, n: int = 1, axis: int = -1, prepend: array = None, append: array = None",
             "Each element less the one before it, n times over.",
             [](const Call& call) {
               return Results{diff(call.array("x"), {call.integer("n"), call.small_integer("axis"),
                                                     call.array("prepend"), call.array("append")})};
             },
             "x=1024x1024"});
}

}  // namespace

void register_manipulation(runtime::OpTable& table) {
  register_views(table);
  register_rearrangements(table);
  table.add({.name = "concat",
             .signature = "arrays: arrays, axis: int | None = 0, *, out: array = None",
             .summary = "Joins arrays along an axis that they have; with axis None, flattened.",
             .run =
                 [](const Call& call) {
                   return Results{concat(call.arrays("arrays"), {optional_axis(call), call.array("out")})};
                 },
             .example = "arrays=1024x1024"});
  table.add({.name = "stack",
             .signature = "arrays: arrays, axis: int = 0, *, out: array = None",
             .summary = "Joins arrays of one shape along a new axis.",
             .run =
                 [](const Call& call) {
                   return Results{stack(call.arrays("arrays"), {call.small_integer("axis"), call.array("out")})};
                 },
             .example = "arrays=1024x1024"});
  table.add(
      {.name = "pad",
       .signature =
           R"(x: array, pad_width: ints, mode: str = "constant", constant_values: number = 0, *, out: array = None)",
       .summary = "Extends each axis at both ends, in the mode constant, edge, reflect, symmetric or wrap.",
       .run =
           [](const Call& call) {
             return Results{pad(call.array("x"), call.ints("pad_width"),
                                {call.string("mode"), call.number("constant_values"), call.array("out")})};
           },
       .example = "x=1024x1024 pad_width=1"});
  table.add({.name = "take",
             .signature = "x: array, indices: array, axis: int = None, *, out: array = None",
             .summary = "Gathers along an axis, or from the flattened array. Negative indices count from the end.",
             .run =
                 [](const Call& call) {
                   return Results{
                       take(call.array("x"), call.array("indices"), {optional_axis(call), call.array("out")})};
                 },
             .example = "x=4096x256 indices=1024:int64 axis=0"});
  table.add({.name = "take_along_axis",
             .signature = "x: array, indices: array, axis: int = -1, *, out: array = None",
             .summary = "Gathers along an axis with indices of each row's own, such as those of topk.",
             .run =
                 [](const Call& call) {
                   return Results{take_along_axis(call.array("x"), call.array("indices"),
                                                  {call.small_integer("axis"), call.array("out")})};
                 },
             .example = "x=4096x256 indices=4096x16:int64"});
  table.add(
      {.name = "put",
       .signature = "x: array, indices: array, values: operand, axis: int = None",
       .summary = "Writes values, in place, to the elements that take would read. Of equal indices the last wins.",
       .run =
           [](const Call& call) {
             const Operand values = operand_of(call.value("values"));
             return Results{put(call.array("x"), call.array("indices"), values, {optional_axis(call)})};
           },
       .example = "x=4096x256 indices=1024:int64 values=1024x256 axis=0"});
}

}  // namespace warploom::ops
