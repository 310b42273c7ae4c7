#include <gmock/gmock.h>

#include <utility>

#include "api/problems.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/source_kernel.hpp"

namespace {

namespace wl = warploom;
namespace registry = wl::registry;
using testing::ElementsAre;
using testing::HasSubstr;

/// Keywords of each dialect, names that the printers use themselves, and names that differ only in what is dropped.
constexpr const char* awkward_names[] = {"int",        "kernel",      "global",  "fn", "let",       "device",
                                         "__shared__", "args",        "t0",      "i1", "threadIdx", "y_offset",
                                         "y_buffer",   "y_2",         "Y",       "y",  "",          "9",
                                         "größe",      "a\n#error\\", "*/ \" /*"};

void awkward_kernel(const wl::kernel::NoSpec& /*spec*/) {
  using namespace wl::kernel;
  set_workgroup_size(1);
  const Buffer y = output("y", wl::int32);
  wl::Expr total = constant(0, wl::int32);
  for (const char* name : awkward_names) {
    const Var<int> copy(scalar(name, wl::int32), name);
    comment(name);
    total = total + copy;
  }
  y[0] = total;
}

TEST(Registry, AnyNamesCompileAndStayApart) {
  for (const wl::Device device : wl::devices()) {
    const wl::Array y = wl::empty({1}, {.dtype = wl::int32, .device = device});
    wl::kernel::Arguments arguments{y};
    for (std::size_t i = 0; i < std::size(awkward_names); ++i) arguments.emplace_back(wl::Scalar(1 << i));
    wl::kernel::Kernel("*/ main\n", awkward_kernel).launch(device, {}, 1, arguments);
    EXPECT_THAT(y.to_vector<int>(), ElementsAre((1 << std::size(awkward_names)) - 1)) << device.str();
  }
}

/// Wrong on purpose, so that a result shows whether it ran.
void sevens_kernel(const wl::kernel::NoSpec& /*spec*/) {
  using namespace wl::kernel;
  const Buffer y = output("y", wl::float32);
  const wl::Expr n = scalar("n", wl::int32);
  when(global_id() < n, [&] { y[global_id()] = 7.0f; });
}

registry::Results sevens(const registry::Call& call) {
  const wl::Array y = wl::empty_like(call.array("x"));
  wl::kernel::Kernel("sevens", sevens_kernel).launch(y.device(), {}, (y.size() + 255) / 256, {y, y.size()});
  return {y};
}

TEST(Registry, AVariantTakesDirectCalls) {
  const wl::Array x(std::vector<float>{-1, 2}, "cpu");
  registry::add_variant({.op = "relu", .name = "sevens", .run = sevens});
  EXPECT_THAT(wl::relu(x).to_vector<float>(), ElementsAre(7, 7));
  EXPECT_THAT(registry::get("relu").specialize({.shapes = {{5, 7}}}).source("metal"), HasSubstr("n_: int32 = 35"));
  registry::remove_variant("relu", "sevens");
  EXPECT_THAT(wl::relu(x).to_vector<float>(), ElementsAre(0, 2));
}

TEST(Registry, ASourceKernelBecomesAnOp) {
  const std::string source = "kernel void twice(global const float* x, global float* y, int n) {}";
  const registry::Op& op = registry::add(wl::SourceKernel("twice", {{"opencl", source}}));
  EXPECT_THAT(op.source("opencl"), testing::EndsWith(source));
  EXPECT_THROW(op.source("cuda"), wl::Unsupported);
}

/// A definition's `run` calls the op as C++ users do, so the op's own entry is the first that the call meets.
TEST(Registry, EachOpsEntryFollowsItsSignature) {
  for (const std::string& name : registry::names()) {
    const registry::Op& op = registry::get(name);
    const bool is_shorthand = name == "astype" || name == "twice";
    if (!op.definition().is_function || is_shorthand) continue;
    const registry::Call call = wl::api::make_call(op, wl::api::completed(op, {}), wl::offline_device("cuda:sm_75"));
    std::vector<std::string> seen;
    const auto note = [&](const registry::Call& entered) {
      for (const auto& [parameter, x] : wl::api::arrays_of(entered)) seen.push_back(parameter + to_string(x.shape()));
      return false;
    };
    note(call);
    const std::vector<std::string> expected = std::exchange(seen, {});
    int entries = 0;
    registry::add_variant(
        {name, "spy", sevens, [&](const registry::Call& entered) { return ++entries, note(entered); }});
    const wl::Plan plan = wl::observe_plan([&] { op.definition().run(call); });
    registry::remove_variant(name, "spy");
    if (plan.launches.empty()) continue;
    EXPECT_EQ(entries, 1) << name;
    EXPECT_EQ(seen, expected) << name;
  }
}

}  // namespace
