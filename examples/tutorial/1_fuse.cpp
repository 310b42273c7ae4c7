// A function of elementwise ops becomes one kernel, which reads each input once and makes no temporary arrays.
#include <cstdio>
#include <warploom/warploom.hpp>

namespace wl = warploom;

int main() {
  // The lambda runs once for each list of dtypes, on traced values. `limit` is a launch argument.
  const auto huber = wl::fuse([](auto x, auto y, auto limit) {
    const auto error = wl::abs(x - y);
    return wl::mean(wl::where(error < limit, error * error / 2, limit * (error - limit / 2)));
  });

  const wl::Array x(std::vector<float>{1, 2, 3, 10});
  const wl::Array y(std::vector<float>{1, 1, 1, 1});
  std::printf("%g %g\n", huber(x, y, 1.0).item<double>(), huber(x, y, 2.0).item<double>());
}
