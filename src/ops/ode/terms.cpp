#include "ops/ode/terms.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "lang/access.hpp"

namespace warploom::ops::ode {
namespace {

using ir::Id;
using ir::Op;

/// Each costs an argument for every stage.
constexpr std::size_t most_scales = 8;
/// Keeps a step's factors and the unscaled terms far from the ends of float32's range.
constexpr double largest_scale = 0x1p20;

const ir::Instruction* maker_of(Id value) {
  for (const ir::Block& block : lang::Trace::current().kernel().blocks | std::views::reverse) {
    for (const ir::Instruction& each : block | std::views::reverse) {
      if (each.results.empty() || each.results.front() > value) continue;
      if (each.results.front() == value) return &each;
      break;  // values are numbered in the order in which they are made
    }
  }
  return nullptr;
}

}  // namespace

Product as_product(const Expr& term) {
  const ir::Instruction* maker = maker_of(lang::lower(term, term.dtype()));
  if (maker == nullptr || (maker->op != Op::multiply && maker->op != Op::divide)) return {1, term};
  for (const int side : {1, 0}) {
    const std::optional<Scalar> number = lang::Trace::current().constant_value(maker->operands[side]);
    if (!number || (side == 0 && maker->op == Op::divide)) continue;
    const double scale = maker->op == Op::multiply ? number->real() : 1 / number->real();
    if (std::abs(scale) <= largest_scale && std::abs(scale) >= 1 / largest_scale) {
      return {scale, lang::Access::make(term.dtype(), maker->operands[1 - side])};
    }
  }
  return {1, term};
}

Expr Scales::take_from(const Expr& term) {
  const auto [scale, rest] = as_product(term);
  const std::size_t position = std::ranges::find(values, scale) - values.begin();
  if (position == most_scales) {
    positions.push_back(0);
    return term;
  }
  if (position == values.size()) values.push_back(scale);
  positions.push_back(static_cast<int>(position));
  return rest;
}

}  // namespace warploom::ops::ode
