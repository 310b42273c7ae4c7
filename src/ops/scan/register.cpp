#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/indexing.hpp"
#include "warploom/scan.hpp"

namespace warploom::ops {

using registry::Call;
using registry::Results;

void register_scan(runtime::OpTable& table) {
  const auto add_cumulative = [&](const char* name, Array (*op)(const Array&, const CumulativeOptions&),
                                  const char* summary, const char* example) {
    table.add(
        {.name = name,
         .signature =
             "x: array, axis: int = None, dtype: dtype = None, include_initial: bool = False, *, out: array = None",
         .summary = summary,
         .run =
             [op](const Call& call) {
               return Results{op(call.array("x"), {optional_axis(call), call.dtype("dtype"),
                                                   call.boolean("include_initial"), call.array("out")})};
             },
         .example = example});
  };
  add_cumulative("cumulative_sum", cumulative_sum, "The running sum along an axis; int64 for bools and integers.",
                 "x=1024x4096 axis=-1");
  add_cumulative("cumulative_prod", cumulative_prod, "The running product along an axis; int64 for bools and integers.",
                 "x=65536x16 axis=-1");
  table.add({.name = "nonzero",
             .signature = "x: array -> *coordinates",
             .summary = "For each axis, the coordinates of the elements that are not zero. Waits for the device.",
             .run = [](const Call& call) { return nonzero(call.array("x")); },
             .example = "x=1048576:bool"});
  table.add({.name = "masked_select",
             .signature = "x: array, mask: array, axis: int = 0",
             .summary = "x[mask], for a mask that covers x's axes from this one on. Waits for the device.",
             .run =
                 [](const Call& call) {
                   return Results{masked_select(call.array("x"), call.array("mask"), {call.small_integer("axis")})};
                 },
             .example = "x=1048576 mask=1048576:bool"});
}

}  // namespace warploom::ops
