#include "ops/elementwise/number_limits.hpp"

#include <algorithm>
#include <utility>

#include "lang/access.hpp"
#include "ops/common/numbers.hpp"

namespace warploom::ops {
namespace {

thread_local NumberLimits* current_limits = nullptr;

bool is_whole_number(const Expr& x) { return x.defined() && x.firmness() == Firmness::number && is_integer(x.dtype()); }

}  // namespace

NumberLimits::NumberLimits(std::span<const Expr> arguments)
    : arguments_(arguments), trace_(lang::Trace::current().serial()), outer_(std::exchange(current_limits, this)) {}

NumberLimits::~NumberLimits() { current_limits = outer_; }

void NumberLimits::note(std::string_view op, const Expr& operand, DType dtype) {
  if (!is_whole_number(operand) || !is_integer(dtype) || dtype == int64) return;
  if (const Scalar* number = operand.literal()) return require_fits(op, *number, dtype);
  NumberLimits* const limits = current_limits;
  if (limits == nullptr || limits->trace_ != lang::Trace::current().serial()) return;
  for (int i = 0; i < std::ssize(limits->arguments_); ++i) {
    if (lang::Access::parts(limits->arguments_[i]).real != lang::Access::parts(operand).real) continue;
    const NumberLimit limit{op, i, dtype};
    if (std::count(limits->found_.begin(), limits->found_.end(), limit) == 0) limits->found_.push_back(limit);
  }
}

void require_within(std::span<const NumberLimit> limits, std::span<const Operand> arguments) {
  for (const NumberLimit& limit : limits) require_fits(limit.op, arguments[limit.argument].number(), limit.dtype);
}

}  // namespace warploom::ops
