// A kernel joins the registry: as a new op, and as another way to do a built-in one.
#include <cstdio>
#include <warploom/kernel/language.hpp>
#include <warploom/warploom.hpp>

namespace wl = warploom;
using namespace wl::kernel;
using wl::registry::Call;
using wl::registry::Results;

namespace {

void leaky_relu_kernel(const NoSpec& /*spec*/) {
  const Buffer x = input("x", wl::float32);
  const Buffer y = output("y", wl::float32);
  const Value<float> slope = scalar("slope", wl::float32);
  const Value<int> i = global_id();
  when(i < scalar("length", wl::int32), [&] { y[i] = wl::maximum(x[i], 0) + slope * wl::minimum(x[i], 0); });
}

Results leaky_relu(const wl::Array& x, double slope) {
  const wl::Array y = wl::empty(x.shape(), {.device = x.device()});
  const wl::Array dense = wl::copy(x.astype(wl::float32));
  Kernel("leaky_relu", leaky_relu_kernel).launch(x.device(), {}, (x.size() + 255) / 256, {dense, y, slope, x.size()});
  return {y};
}

}  // namespace

int main() {
  const wl::registry::Op& op =
      wl::registry::add({.name = "leaky_relu",
                         .signature = "x: array, slope: float = 0.5",
                         .summary = "x where it is positive, and slope * x elsewhere.",
                         .run = [](const Call& call) { return leaky_relu(call.array("x"), call.real("slope")); },
                         .example = "x=1024"});
  const wl::Array x(std::vector<float>{-4, 3});
  Call call(op);
  call.set("x", x);
  std::printf("%g\n", op(call)[0].select(0, 0).item<double>());
  // It can now be printed for any target, with no such device present.
  std::printf("%s\n", op.source("metal").find("kernel void") != std::string::npos ? "Metal" : "?");

  wl::registry::add_variant({.op = "relu",
                             .name = "mine",
                             .run = [](const Call& call) { return leaky_relu(call.array("x"), 0); },
                             .accepts =
                                 [](const Call& call) {
                                   const auto* array = std::get_if<wl::Array>(&call.value("x"));
                                   return array != nullptr && array->dtype() == wl::float32 && array->size() < 1000;
                                 }});
  const wl::Plan plan = wl::observe_plan([&] { wl::relu(x); });
  std::printf("%s\n", plan.launches.back().kernel.c_str());
}
