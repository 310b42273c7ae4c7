#include "ops/ode/terms.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "lang/access.hpp"
#include "lang/outline.hpp"

namespace warploom::ops::ode {
namespace {

using ir::Id;
using ir::Op;

/// Each costs an argument for every stage.
constexpr std::size_t most_scales = 8;
/// Keeps a step's factors and the unscaled terms far from the ends of float32's range.
constexpr double largest_scale = 0x1p20;

struct Product {
  double scale;
  Id rest;
};

Product as_product(Id value) {
  lang::Trace& trace = lang::Trace::current();
  const ir::Block& code = trace.kernel().blocks.front();
  const auto maker = std::ranges::find_if(
      code, [&](const ir::Instruction& each) { return !each.results.empty() && each.results.front() == value; });
  if (maker == code.end() || (maker->op != Op::multiply && maker->op != Op::divide)) return {1, value};
  const Id left = maker->operands[0];
  const Id right = maker->operands[1];
  if (const auto number = trace.constant_value(right)) {
    return {maker->op == Op::multiply ? number->real() : 1 / number->real(), left};
  }
  const auto number = trace.constant_value(left);
  return number && maker->op == Op::multiply ? Product{number->real(), right} : Product{1, value};
}

int cost_of(const ir::Instruction& instruction) {
  if (instruction.op <= Op::group_count) return 0;
  if (instruction.op != Op::intrinsic) return instruction.op == Op::divide ? 8 : 1;
  using enum ir::Intrinsic;
  const auto function = static_cast<ir::Intrinsic>(instruction.bits);
  if (function == sin || function == cos || function == pow || function == atan2 || function == fmod) return 50;
  if (function == sqrt || function == rsqrt) return 8;
  return function <= is_nan ? 1 : 15;
}

}  // namespace

int cost_of(const kernel::Function& f, const DeviceInfo& device) {
  const auto inlined = [&](std::span<const Expr> x) { return f(x, std::array{kernel::input("tables", x[1].dtype())}); };
  const lang::Outline expanded = lang::trace_outline("f", device, f.argument_types(), inlined, lang::Calls::expanded);
  int cost = 0;
  ir::for_each_instruction(expanded.code, [&](const auto& each) { cost += cost_of(each); });
  return cost;
}

bool is_used(const Expr& x, const kernel::Exprs& terms) {
  const Id id = lang::lower(x);
  bool used = std::ranges::any_of(terms, [&](const Expr& term) { return lang::lower(term) == id; });
  ir::for_each_instruction(lang::Trace::current().kernel(),
                           [&](const auto& each) { used |= std::ranges::count(each.operands, id) > 0; });
  return used;
}

Expr Scales::take_from(const Expr& term) {
  const auto [scale, rest] = as_product(lang::lower(term, term.dtype()));
  const std::size_t position = std::ranges::find(values, scale) - values.begin();
  const bool is_moderate = std::abs(scale) <= largest_scale && std::abs(scale) >= 1 / largest_scale;
  if (!is_moderate || position == most_scales) {
    positions.push_back(0);
    return term;
  }
  if (position == values.size()) values.push_back(scale);
  positions.push_back(static_cast<int>(position));
  return lang::Access::make(term.dtype(), rest);
}

}  // namespace warploom::ops::ode
