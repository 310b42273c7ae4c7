#include "warploom/kernel/language.hpp"

#include <gmock/gmock.h>

#include <limits>

#include "lang/trace.hpp"
#include "print/cuda.hpp"
#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/function.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/plan.hpp"

namespace warploom::kernel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

std::string printed(const Body& definition, Device device = offline_device("cuda")) {
  return print::cuda_source(lang::trace_kernel("test", device.info(), definition).code, device.info());
}

std::string at_line(int line) { return "language_test.cpp:" + std::to_string(line); }

template <class E = InvalidArgument, class Matcher>
void expect_refused(const Body& definition, const Matcher& message, Device device = offline_device("cuda")) {
  EXPECT_THAT([&] { printed(definition, device); }, ThrowsMessage<E>(message));
}

TEST(Misuse, AValueOutsideItsScopeNamesTheLine) {
  int line = 0;
  const Body leak = [&] {
    const Buffer x = output("x", float32);
    Expr escaped;
    line = __LINE__ + 1;
    when(local_id() < 3, [&] { escaped = x[0] + 1; });
    x[1] = escaped;
  };
  EXPECT_THROW(printed(leak), InvalidArgument);
  expect_refused(leak, AllOf(HasSubstr(at_line(line)), HasSubstr("Var")));
}

TEST(Misuse, ACppBreakOutOfALoopNamesTheLine) {
  const int line = __LINE__ + 2;
  const Body leave = [] {
    for (const Expr i : loop(0, 4)) {
      if (i.defined()) break;
    }
  };
  expect_refused(leave, AllOf(HasSubstr(at_line(line)), HasSubstr("break_if")));
}

TEST(Misuse, ABarrierUnderADivergentConditionNamesTheLine) {
  const int line = __LINE__ + 1;
  const Body divergent = [] { when(local_id() < 3, [] { barrier(); }); };
  expect_refused(divergent, HasSubstr(at_line(line)));
}

TEST(Misuse, DivergenceIsFollowedThroughVariablesAndBreaks) {
  const Body through_variable = [] {
    const Var<int> rounds = 2;
    when(local_id() == 0, [&] { rounds = 3; });
    for ([[maybe_unused]] const Expr i : loop(0, rounds)) barrier();
  };
  const Body through_later_break = [] {
    for (const Expr i : loop(0, 4)) {
      barrier();
      when(local_id() == 0, [&] { break_if(i == 2); });
    }
  };
  expect_refused(through_variable, HasSubstr("not every thread"));
  expect_refused(through_later_break, HasSubstr("not every thread"));
}

TEST(Misuse, UniformControlMayHoldABarrier) {
  const std::string source = printed([] {
    const Buffer counts = input("counts", int32);
    const Shared<int> flag(1);
    for ([[maybe_unused]] const Expr i : loop(0, counts[group_id()])) {
      barrier();
      break_if(assume_uniform(flag[0]) == 0);
    }
  });
  EXPECT_THAT(source, HasSubstr("__syncthreads"));
}

TEST(Misuse, WrongTypesAndTargetsAreRefused) {
  expect_refused([] { input("x", float32)[0] = 1; }, HasSubstr("'x' is an input"));
  expect_refused([] { output("x", float32)[0.5] = 1; }, HasSubstr("an index must be an integer"));
  expect_refused([] { Var<int>(0) = scalar("x", float32); }, HasSubstr("cannot take a value of float32"));
  expect_refused([] { return Value<float>(local_id()); }, HasSubstr("expected float32, got int32"));
  expect_refused([] { scalar("x", float32) << 1; }, HasSubstr("shift_left cannot take (float32, uint32)"));
  expect_refused([] { local_id() * (std::int64_t{1} << 40); }, HasSubstr("does not fit int32"));
  expect_refused([] { break_if(true); }, HasSubstr("outside any loop"));
}

TEST(Misuse, AValueFromAnotherKernelIsRefused) {
  Expr kept;
  printed([&] { kept = local_id(); });
  expect_refused([&] { output("x", int32)[0] = kept; }, HasSubstr("another kernel"));
  EXPECT_THAT([&] { kept + 1; }, ThrowsMessage<InvalidArgument>(HasSubstr("outside the kernel")));
}

TEST(Misuse, WhatTheDeviceLacksIsNamed) {
  const Device narrow("cpu:narrow");
  expect_refused<Unsupported>([] { output("x", float64)[0] = scalar("y", float64); }, HasSubstr("float64"), narrow);
  expect_refused<Unsupported>([] { native({"trap;"}); }, HasSubstr("inline PTX"), narrow);
  expect_refused<Unsupported>([] { Shared<float>(5000).store(0, 1); }, HasSubstr("20000 bytes of shared memory"),
                              narrow);
}

TEST(Printing, TheOrderOfEvaluationDoesNotShow) {
  const auto kernel = [](bool left_first) {
    const Buffer x = output("x", float32);
    const auto side = [&](int i) { return x[local_id() + i] * (i + 0.5); };
    const Expr first = side(left_first ? 1 : 2);
    const Expr second = side(left_first ? 2 : 1);
    x[0] = left_first ? first - second : second - first;
  };
  EXPECT_EQ(printed([&] { kernel(true); }), printed([&] { kernel(false); }));
}

TEST(Printing, AVariableIsReadBeforeItChanges) {
  const std::string source = printed([] {
    const Buffer x = output("x", int32);
    const Var<int> a(1, "a");
    const Expr before = a + 5;
    a = 7;
    x[0] = before;
  });
  EXPECT_LT(source.find("a_ + 5"), source.find("a_ = 7"));
}

TEST(Printing, NamesAndCommentsStayText) {
  const std::string source = printed([] {
    const Buffer x = output("x); evil(", float32);
    const Var<float> keyword(1, "float");
    comment("one\nevil(); \\");
    x[0] = keyword;
  });
  EXPECT_THAT(source, AllOf(HasSubstr("x_evil_["), HasSubstr("float float_ ="), HasSubstr("// one evil();  \n"),
                            Not(HasSubstr("\nevil"))));
}

TEST(Promotion, FollowsPyTorch) {
  printed([] {
    const auto of = [](DType dtype) { return constant(1, dtype); };
    EXPECT_EQ((of(float16) * 2.5).dtype(), float16);
    EXPECT_EQ((of(int8) * 2.5).dtype(), float32);
    EXPECT_EQ((of(bool_) + 1).dtype(), int64);
    EXPECT_EQ((of(int8) + of(uint8)).dtype(), int16);
    EXPECT_EQ((of(float16) + of(bfloat16)).dtype(), float32);
    EXPECT_EQ((of(int64) + of(float16)).dtype(), float16);
    EXPECT_EQ((of(float64) + of(complex64)).dtype(), complex128);
    EXPECT_EQ((of(float64) * Scalar::complex(0, 1)).dtype(), complex128);
  });
}

void choice_kernel(const NoSpec& /*spec*/) {
  set_workgroup_size(2);
  output("out", float64)[local_id()] = select(local_id() == 0, 0.1, 0.2) * constant(1, float64);
}

TEST(Promotion, AChoiceOfLiteralsKeepsDoublePrecision) {
  const Array out = empty({2}, {float64, "cpu"});
  Kernel("choice", choice_kernel).launch("cpu", {}, 1, {out});
  EXPECT_THAT(out.to_vector<double>(), ElementsAre(0.1, 0.2));
}

void quotient_kernel(const NoSpec& /*spec*/) {
  set_workgroup_size(8);
  const Buffer x = output("x", int32);
  x[local_id()] = Divisor("divisor", int32).divide(x[local_id()]).quotient;
}

TEST(Divisor, IsExactUpToTheLargestIndex) {
  constexpr int most = std::numeric_limits<int>::max();
  for (const int divisor : {1, 2, 3, 7, 641, 4096, 65537, (1 << 30) + 1, most}) {
    std::vector<int> indices{
        0, 1, divisor - 1, divisor, most / divisor * divisor - 1, most / divisor * divisor, most - 1, most};
    const Array x(indices, {8}, "cpu");
    Arguments arguments{x};
    Divisor::append(arguments, divisor, int32);
    Kernel("quotient", quotient_kernel).launch("cpu", {}, 1, arguments);
    for (int& index : indices) index /= divisor;
    EXPECT_EQ(x.to_vector<int>(), indices) << "by " << divisor;
  }
}

Function power_function(int exponent) {
  const ValueType types[] = {{float32}};
  return {Device("cpu").info(), types, [=](std::span<const Expr> x) {
            const Var<float> product = 1;
            for ([[maybe_unused]] const Expr i : loop(0, exponent)) product *= x[0];
            return Exprs{product};
          }};
}

void twice_kernel(const Function& function) {
  set_workgroup_size(1);
  output("out", float32)[0] = function(function(Exprs{2}))[0];
}

TEST(Function, IsInlinedWithItsControlFlowAndComparedByWhatItComputes) {
  EXPECT_EQ(power_function(3), power_function(3));
  EXPECT_NE(power_function(3), power_function(2));
  const Array out = empty({}, {float32, "cpu"});
  Kernel("twice", twice_kernel).launch("cpu", power_function(3), 1, {out});
  EXPECT_EQ(out.item<float>(), 512);
}

}  // namespace
}  // namespace warploom::kernel
