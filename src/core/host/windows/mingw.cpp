// Ways round two faults of MinGW's runtime.
#ifdef __MINGW32__

#include <cxxabi.h>

#include "core/host/fma.hpp"
#include "core/host/libraries.hpp"

namespace warploom::host {
namespace {

template <class Real>
auto from_windows(const char* name) {
  return reinterpret_cast<Real (*)(Real, Real, Real)>(find_symbol(open_library("ucrtbase.dll"), name));
}

#ifndef __clang__
// As a thread ends, GCC's runtime has one hook that frees its thread_local variables and one that runs their
// destructors. They run in the order of their first use, so this uses the second before anything uses the first.
[[gnu::constructor(101)]] void destroy_thread_locals_before_freeing_them() {
  abi::__cxa_thread_atexit([](void*) {}, nullptr, nullptr);
}
#endif

}  // namespace

float fma(float a, float b, float c) {
  static const auto function = from_windows<float>("fmaf");
  return function(a, b, c);
}

double fma(double a, double b, double c) {
  static const auto function = from_windows<double>("fma");
  return function(a, b, c);
}

}  // namespace warploom::host

#endif
