#include <cstdio>
#include <warploom/kernel/language.hpp>
#include <warploom/warploom.hpp>

namespace wl = warploom;

int main() {
  const std::vector<float> values = {1, 2, 3};
  const wl::Array x(std::span{values}, "cpu");
  std::printf("%g\n", wl::sum(wl::multiply(x, x)).item<double>());
}
