// Threads that work together: a workgroup scales one row to a root mean square of 1.
#include <cstdio>
#include <warploom/kernel/collectives.hpp>
#include <warploom/kernel/language.hpp>
#include <warploom/warploom.hpp>

namespace wl = warploom;
using namespace wl::kernel;

namespace {

// All that the kernel is specialised on. Sizes stay out of it, so that new shapes compile nothing.
struct Spec {
  wl::DType dtype;
  auto operator<=>(const Spec&) const = default;
};

void rms_norm_kernel(const Spec& spec) {
  set_workgroup_size(128);
  const Buffer x = input("x", spec.dtype);
  const Buffer y = output("y", spec.dtype);
  const Value<int> columns = scalar("columns", wl::int32);
  const Value<int> row = group_id() * columns;

  // Halves are stored in 16 bits, and computed in float32.
  Var<float> squares(0, "squares");
  for (const auto i : loop(local_id(), columns, workgroup_size())) squares += wl::square(x[row + i]);
  // Shuffles where the device has subgroups, and shared memory where it does not.
  const wl::Expr scale = wl::rsqrt(workgroup_sum(squares) / columns);
  for (const auto i : loop(local_id(), columns, workgroup_size())) y[row + i] = x[row + i] * scale;
}

wl::Array rms_norm(const wl::Array& x) {
  wl::Array y = wl::empty_like(x);
  Kernel("rms_norm", rms_norm_kernel).launch(x.device(), {x.dtype()}, x.shape(0), {wl::copy(x), y, x.shape(1)});
  return y;
}

}  // namespace

int main() {
  const wl::Array x(std::vector<float>{1, 7, -5, 5}, {2, 2});
  for (const wl::DType dtype : {wl::float32, wl::float16}) {
    for (const float value : rms_norm(x.astype(dtype)).to_vector<float>()) std::printf("%.2f ", value);
  }
  std::printf("\n");
}
