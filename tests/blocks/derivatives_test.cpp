#include "blocks/derivatives/derivatives.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "lang/outline.hpp"
#include "ops/elementwise/map.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/math.hpp"
#include "warploom/plan.hpp"

namespace warploom::kernel {
namespace {

using Values = std::span<const Expr>;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

Function traced(int arguments, const Function::Definition& definition, Device device = "cpu") {
  return {device.info(), std::vector<ValueType>(arguments, {float64}), definition};
}

/// Of a function of one argument.
Function derivative(const Function& f, Device device = "cpu") {
  return traced(1, [&](Values x) { return jvp(f, x, std::vector<Exprs>(1, Exprs{1})).tangents[0]; }, device);
}

void expect_values(const Function& f, const std::vector<double>& at, const std::vector<double>& wanted) {
  std::vector<Operand> operands;
  for (const double& x : at) operands.emplace_back(Array(std::span(&x, 1), "cpu"));
  std::vector<double> values;
  for (const Array& y : ops::map_all("test", f, operands)) values.push_back(y.item<double>());
  EXPECT_THAT(values, Pointwise(DoubleNear(1e-13), wanted));
}

TEST(Derivatives, WhatDoesNotDependOnADirectionHasNoTangent) {
  const Function f = traced(2, [](Values x) { return Exprs{exp(x[0]) * x[1], sin(x[1]) + floor(x[0]), x[0] > 0}; });
  const Function jacobian = traced(2, [&](Values x) {
    const std::vector<Exprs> columns = jvp(f, x, std::vector{Exprs{1, {}}, Exprs{{}, 1}}).tangents;
    EXPECT_FALSE(columns[0][1].defined() || columns[0][2].defined());
    return Exprs{columns[0][0], columns[1][0], columns[1][1]};
  });
  expect_values(jacobian, {0.5, 3}, {3 * std::exp(0.5), std::exp(0.5), std::cos(3)});
}

TEST(Derivatives, HaveDerivatives) {
  const Function f = traced(1, [](Values x) { return Exprs{log(x[0]), pow(x[0], 2.5), swish(x[0] - 4)}; });
  expect_values(derivative(derivative(f)), {4}, {-1.0 / 16, 7.5, 0.5});
  expect_values(derivative(derivative(derivative(f))), {4}, {2.0 / 64, 0.9375, 0});
}

TEST(Derivatives, FollowVariablesThroughLoopsAndBranches) {
  const Function f = traced(1, [](Values x) {
    const Var late = constant(0, float64);
    const Var power = constant(1, float64);
    for ([[maybe_unused]] const Expr i : loop(0, 4)) {
      late = power;
      power *= x[0];
    }
    when(x[0] < 0, [&] { power = -x[0]; });
    return Exprs{power, late};
  });
  expect_values(derivative(f), {2}, {32, 12});
  expect_values(derivative(f), {-2}, {-1, 12});
}

TEST(Derivatives, ReverseModeSumsOverResults) {
  const std::vector<ValueType> types(2, {float64});
  const lang::Outline f = lang::trace_outline("f", Device("cpu").info(), types,
                                              [](Values x) { return Exprs{x[0] / x[1], maximum(x[0], x[1])}; });
  expect_values(traced(2, [&](Values x) { return vjp(f, x, Exprs{4, 10}); }), {2, 2}, {7, 3});
}

TEST(Derivatives, AnUnusedCallLeavesNoBranchBehind) {
  const Function both = traced(1, [](Values x) { return Exprs{x[0] * 2, sin(x[0])}; });
  EXPECT_EQ(traced(1, [&](Values x) { return Exprs{both(x)[0]}; }).instruction_count(), 3);
}

TEST(Derivatives, ANativeSnippetIsRefused) {
  const Device device = offline_device("cuda");
  const auto snippet = [](Values x) { return native({.text = "", .results = {float64}, .inputs = {x[0]}}); };
  EXPECT_THAT([&] { derivative(traced(1, snippet, device), device); },
              ThrowsMessage<Unsupported>(HasSubstr("native has no derivative")));
}

}  // namespace
}  // namespace warploom::kernel
