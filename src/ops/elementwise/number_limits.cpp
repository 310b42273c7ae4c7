#include "ops/elementwise/number_limits.hpp"

#include <algorithm>
#include <utility>

#include "lang/access.hpp"
#include "lang/fold.hpp"
#include "ops/common/numbers.hpp"

namespace warploom::ops {
namespace {

thread_local NumberLimits* current_limits = nullptr;

bool is_whole_number(const Expr& x) { return x.defined() && x.firmness() == Firmness::number && is_integer(x.dtype()); }

struct Comparison {
  std::string_view name;
  ir::Op op;
  /// The position of the operand that stands on the right of `op`.
  int right = 1;
};

const Comparison* comparison_named(std::string_view name) {
  static constexpr Comparison comparisons[] = {{"equal", ir::Op::equal},     {"not_equal", ir::Op::not_equal},
                                               {"less", ir::Op::less},       {"less_equal", ir::Op::less_equal},
                                               {"greater", ir::Op::less, 0}, {"greater_equal", ir::Op::less_equal, 0}};
  const auto* found = std::ranges::find(comparisons, name, &Comparison::name);
  return found == std::end(comparisons) ? nullptr : found;
}

}  // namespace

void require_number_fits(OperandPlace place, Scalar number, DType dtype) {
  if (place.op == "where" && place.position == 0) return;
  const bool faces_outward = place.position == (number.real() < 0 ? 1 : 2);
  if (place.op != "clip" || !faces_outward) require_fits(place.op, number, dtype);
}

bool needs_comparand(OperandPlace place, DType number, DType other) {
  return lang::rounds_to_compare(other, number) && comparison_named(place.op) != nullptr;
}

Scalar comparand(OperandPlace place, Scalar number, DType other) {
  const Comparison& comparison = *comparison_named(place.op);
  return lang::comparand(comparison.op, place.position == comparison.right, number, other);
}

NumberLimits::NumberLimits(std::span<const Expr> arguments)
    : arguments_(arguments), trace_(lang::Trace::current().serial()), outer_(std::exchange(current_limits, this)) {}

NumberLimits::~NumberLimits() { current_limits = outer_; }

void NumberLimits::note(OperandPlace place, const Expr& operand, DType dtype) {
  if (!is_whole_number(operand) || !is_integer(dtype) || dtype == int64) return;
  if (const Scalar* number = operand.literal()) return require_number_fits(place, *number, dtype);
  NumberLimits* const limits = current_limits;
  if (limits == nullptr || limits->trace_ != lang::Trace::current().serial()) return;
  for (int i = 0; i < std::ssize(limits->arguments_); ++i) {
    if (lang::Access::parts(limits->arguments_[i]).real != lang::Access::parts(operand).real) continue;
    const NumberLimit limit{place, i, dtype};
    if (std::count(limits->found_.begin(), limits->found_.end(), limit) == 0) limits->found_.push_back(limit);
  }
}

void require_within(std::span<const NumberLimit> limits, std::span<const Operand> arguments) {
  for (const NumberLimit& limit : limits)
    require_number_fits(limit.place, arguments[limit.argument].number(), limit.dtype);
}

}  // namespace warploom::ops
