#include "core/require.hpp"
#include "ops/common/calls.hpp"
#include "ops/elementwise/table.hpp"
#include "ops/families.hpp"
#include "warploom/copy.hpp"
#include "warploom/elementwise.hpp"

namespace warploom::ops {
namespace {

using registry::Call;
using registry::Results;

registry::Definition definition_of(const ElementwiseRow& row) {
  const int count = static_cast<int>(row.operands.size());
  const int required = count - row.optional;
  const bool has_mode = !row.mode_name.empty();
  std::string signature;
  std::string example;
  for (int i = 0; i < count; ++i) {
    const std::string_view name = row.operands[i];
    signature += fmt::format("{}: operand{}, ", name, i < required ? "" : " = None");
    const char* dtype = name == "condition" ? ":bool" : row.name.starts_with("bitwise") ? ":int32" : "";
    example += fmt::format("{}{}=1048576{}", i == 0 ? "" : " ", name, dtype);
  }
  if (has_mode) signature += fmt::format(R"({}: str = "{}", )", row.mode_name, row.modes[0]);

  const auto run = [&op = elementwise_op(row.name), count, required, has_mode](const Call& call) {
    std::vector<Operand> operands;
    operands.reserve(count);
    unsigned left_out = 0;
    for (int i = 0; i < count; ++i) {
      if (i >= required && call[i].index() == 0) {
        left_out |= 1U << (i - required);
      } else {
        operands.push_back(operand_of(call[i]));
      }
    }
    const std::string_view mode = has_mode ? std::get<std::string>(call[count]) : std::string_view();
    const auto* out = std::get_if<Array>(&call[has_mode ? count + 1 : count]);
    return Results{op.apply(operands, out == nullptr ? Array() : *out, mode, left_out)};
  };
  return {std::string(row.name), signature + "*, out: array = None", std::string(row.summary), run, example};
}

}  // namespace

void register_elementwise(runtime::OpTable& table) {
  for (const ElementwiseRow& row : elementwise_rows()) table.add(definition_of(row));
  table.add(
      {.name = "axpy",
       .signature = "a: operand, x: array, y: array",
       .summary = "y += a * x, in place; returns y.",
       .run = [](const Call& call) { return Results{axpy(operand_of(call[0]), call.array("x"), call.array("y"))}; },
       .example = "a=2.0 x=1048576 y=1048576"});
  table.add({.name = "copy",
             .signature = "x: array, *, out: array = None",
             .summary = "A row-major copy; with out, x broadcast and cast into it.",
             .run = [](const Call& call) { return Results{copy(call.array("x"), {call.array("out")})}; },
             .example = "x=1048576"});
  table.add({.name = "fill",
             .signature = "x: array, value: number",
             .summary = "Sets every element of x, and returns x.",
             .run = [](const Call& call) { return Results{fill(call.array("x"), call.number("value"))}; },
             .example = "x=1048576 value=1"});
  table.add({.name = "astype",
             .signature = "x: array, dtype: dtype",
             .summary = "x in another dtype, rounded to nearest even; x itself if it has that dtype.",
             .run = [](const Call& call) { return Results{call.array("x").astype(*call.dtype("dtype"))}; },
             .example = "x=1048576 dtype=bfloat16"});
}

}  // namespace warploom::ops
