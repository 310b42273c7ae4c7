// A first kernel: each thread counts the Collatz steps from one number down to 1.
#include <cstdio>
#include <warploom/kernel/language.hpp>
#include <warploom/warploom.hpp>

namespace wl = warploom;
using namespace wl::kernel;

namespace {

constexpr int threads = 64;

// This function runs once for each device, while tracing. What `when` and `loop_while` hold runs on the device.
void collatz(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer starts = input("starts", wl::int32);
  const Buffer counts = output("counts", wl::int32);
  const Value<int> length = scalar("length", wl::int32);

  const Value<int> i = global_id();
  when(i < length, [&] {
    Var<int> x(starts[i], "x");
    Var<int> steps(0, "steps");
    loop_while([&] { return x > 1; },
               [&] {
                 x = select(x % 2 == 0, x / 2, 3 * x + 1);
                 steps += 1;
               });
    counts[i] = steps;
  });
}

}  // namespace

int main() {
  const wl::Array starts(std::vector<int>{1, 6, 7, 27});
  const wl::Array counts = wl::empty_like(starts);
  const std::int64_t workgroups = (starts.size() + threads - 1) / threads;
  Kernel("collatz", collatz).launch(starts.device(), {}, workgroups, {starts, counts, starts.size()});
  for (const int count : counts.to_vector<int>()) std::printf("%d ", count);
  std::printf("\n");
}
