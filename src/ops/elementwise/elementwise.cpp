#include "warploom/elementwise.hpp"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "core/require.hpp"
#include "lang/access.hpp"
#include "ops/elementwise/number_limits.hpp"
#include "ops/elementwise/table.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/creation.hpp"
#include "warploom/math.hpp"

namespace warploom {
namespace ops {
namespace {

const std::unordered_map<std::string_view, ElementwiseOp>& ops_by_name() {
  static const auto* const ops = [] {
    auto* filled = new std::unordered_map<std::string_view, ElementwiseOp>;
    for (const ElementwiseRow& row : elementwise_rows()) filled->emplace(row.name, row);
    return filled;
  }();
  return *ops;
}

DType result_dtype_of(const ElementFunction& function, std::span<const Operand> operands, const Array& out) {
  return function.traced(operand_device(function.name(), operands, out), operands).result_types()[0].dtype;
}

void require_numbers_fit(const ElementFunction& function, std::span<const Operand> operands, const Array& out,
                         unsigned left_out) {
  for (int i = 0; i < std::ssize(operands); ++i) {
    const Scalar number = operands[i].number();
    if (operands[i].is_array() || number.kind() != Scalar::Kind::integer) continue;
    if (const bool fits_int8_and_uint8 = number.integer() >> 7 == 0; fits_int8_and_uint8) continue;
    require_number_fits({function.name(), i + static_cast<int>(left_out & 1)}, number,
                        result_dtype_of(function, operands, out));
  }
}

/// Other operands, where these would lose digits in float32 that the result has room for; else none.
std::vector<Operand> precise_operands(const ElementFunction& function, std::span<const Operand> operands,
                                      const Array& out) {
  for (int i = 0; i < 2 && operands.size() == 2; ++i) {
    const Operand& other = operands[1 - i];
    if (operands[i].is_array() || !other.is_array()) continue;
    const OperandPlace place{function.name(), i};
    if (!needs_comparand(place, operands[i].number().default_dtype(), other.array().dtype())) continue;
    std::vector<Operand> precise(2, other);
    precise[i] = comparand(place, operands[i].number(), other.array().dtype());
    return precise;
  }
  // Integers and numbers have no precision of their own, so they take that of `out`, or the default. One float64 among
  // them does it.
  const auto has_precision = [](const Operand& x) { return x.is_array() && is_inexact(x.array().dtype()); };
  if ((out.defined() ? real_dtype(out.dtype()) : default_dtype()) != float64 ||
      std::ranges::any_of(operands, has_precision) || !is_inexact(result_dtype_of(function, operands, out))) {
    return {};
  }
  std::vector<Operand> precise(operands.begin(), operands.end());
  const auto number = std::find_if_not(precise.rbegin(), precise.rend(), std::mem_fn(&Operand::is_array));
  if (number == precise.rend()) {
    precise.back() = precise.back().array().astype(float64);
  } else {
    *number = full(
        {}, number->number(),
        {promote_types(number->number().default_dtype(), float64), operand_device(function.name(), operands, out)});
  }
  return precise;
}

/// Whether a float32 result comes from numbers alone, in a function that works in float64.
bool deserves_float64(const Expr& result, std::span<const Expr> operands) {
  const auto is_number = [](const Expr& x) { return !x.defined() || x.firmness() == Firmness::number; };
  if (real_dtype(result.dtype()) != float32 || !std::ranges::all_of(operands, is_number)) return false;
  const std::vector<DType>& values = lang::Trace::current().kernel().values;
  return std::ranges::find(values, float64) != values.end();
}

}  // namespace

ElementwiseOp::ElementwiseOp(const ElementwiseRow& row) : row_(row) {
  for (const std::string_view mode : row.modes) {
    for (unsigned left_out = 0; left_out < 1U << row.optional; ++left_out) {
      functions_.emplace_back(std::string(row.name), [&row, mode, left_out](std::span<const Expr> given) {
        kernel::Exprs operands(given.begin(), given.end());
        for (int i = 0; i < row.optional; ++i) {
          if ((left_out >> i & 1) != 0) operands.emplace(operands.begin() + (row.operands.size() - row.optional + i));
        }
        return kernel::Exprs{row.definition(operands, mode)};
      });
    }
  }
}

std::size_t ElementwiseOp::mode_position(std::string_view mode) const {
  if (mode.empty()) return 0;
  const auto found = std::find(row_.modes.begin(), row_.modes.end(), mode);
  if (found != row_.modes.end()) return found - row_.modes.begin();
  require(!row_.mode_name.empty(), R"({}: has no modes, but was given "{}")", row_.name, mode);
  std::string choices;
  for (const std::string_view choice : row_.modes)
    choices += fmt::format(R"({}"{}")", choices.empty() ? "" : " or ", choice);
  fail(R"({}: {} must be {}, not "{}")", row_.name, row_.mode_name, choices, mode);
}

Array ElementwiseOp::apply(std::span<const Operand> operands, const Array& out, std::string_view mode,
                           unsigned left_out) const {
  require(operands.size() + std::popcount(left_out) == row_.operands.size(), "{}: takes {} operands, not {}", row_.name,
          row_.operands.size(), operands.size());
  const ElementFunction& function = functions_[mode_position(mode) << row_.optional | left_out];
  const runtime::OpEntry entry(row_.name, [&] {
    runtime::Values values;
    for (const Operand& operand : operands) values.push_back(runtime::to_value(operand));
    for (int i = 0; i < row_.optional; ++i) {
      if ((left_out >> i & 1) != 0) values.emplace(values.begin() + (std::ssize(row_.operands) - row_.optional + i));
    }
    if (!row_.mode_name.empty()) values.push_back(runtime::to_value(row_.modes[mode_position(mode)]));
    values.push_back(runtime::to_value(out));
    return values;
  });
  if (entry) return entry.result();
  require_numbers_fit(function, operands, out, left_out);
  const std::vector<Operand> precise = precise_operands(function, operands, out);
  return map(function, precise.empty() ? operands : precise, out);
}

Expr ElementwiseOp::trace(std::span<const Expr> operands, std::string_view mode) const {
  const std::size_t required = row_.operands.size() - row_.optional;
  require(operands.size() >= required && operands.size() <= row_.operands.size(), "{}: takes {} operands, not {}",
          row_.name, row_.operands.size(), operands.size());
  for (std::size_t i = 0; i < required; ++i) {
    require(operands[i].defined(), "{}: {} is required", row_.name, row_.operands[i]);
  }
  kernel::Exprs all(operands.begin(), operands.end());
  all.resize(row_.operands.size());
  const Expr result = row_.definition(all, row_.modes[mode_position(mode)]);
  for (int i = 0; i < std::ssize(operands); ++i) NumberLimits::note({row_.name, i}, operands[i], result.dtype());
  if (!deserves_float64(result, operands)) return result;
  for (Expr& operand : all) {
    if (operand.defined()) operand = cast(operand, promote_types(operand.dtype(), float64));
  }
  // It stays a number, which is rounded only by the dtype that it meets.
  const Expr precise = row_.definition(all, row_.modes[mode_position(mode)]);
  return lang::Access::make(result.dtype(), lang::Access::parts(precise), Firmness::number);
}

const ElementwiseOp& elementwise_op(std::string_view name) {
  const auto found = ops_by_name().find(name);
  require<KernelNotFound>(found != ops_by_name().end(), R"(there is no elementwise op named "{}")", name);
  return found->second;
}

}  // namespace ops

bool is_elementwise(std::string_view name) { return ops::ops_by_name().contains(name); }

Expr trace_elementwise(std::string_view name, std::span<const Expr> operands, std::string_view mode) {
  return ops::elementwise_op(name).trace(operands, mode);
}

Array elementwise(std::string_view name, std::initializer_list<Operand> operands, const OutOptions& options,
                  std::string_view mode) {
  return ops::elementwise_op(name).apply({operands.begin(), operands.size()}, options.out, mode);
}

Array clip(const Array& x, const ClipOptions& options) {
  std::vector<Operand> operands = {x};
  if (options.min) operands.push_back(*options.min);
  if (options.max) operands.push_back(*options.max);
  return ops::elementwise_op("clip").apply(operands, options.out, {}, (options.min ? 0 : 1) | (options.max ? 0 : 2));
}

Array axpy(const Operand& a, const Array& x, const Array& y) {
  static const auto& function = *new ops::ElementFunction("axpy", [](std::span<const Expr> v) {
    // The product has the precision of the sum that it goes into.
    const bool widens = real_dtype(v[2].dtype()) == float64;
    return kernel::Exprs{v[0] * (widens ? cast(v[1], promote_types(v[1].dtype(), float64)) : v[1]) + v[2]};
  });
  const runtime::OpEntry entry("axpy", a, x, y);
  return entry ? entry.result() : ops::map(function, {a, x, y}, y);
}

}  // namespace warploom
