#pragma once

#include <functional>

#include "warploom/kernel/language.hpp"

// Kernels that fill a row-major, aligned array from the elements' positions alone.
namespace warploom::ops::creation {

struct GenerateSpec {
  DType dtype = float32;
  DType index_dtype = int32;
  /// Consecutive elements that one thread makes.
  int run = 1;
  int threads = 256;
  auto operator<=>(const GenerateSpec&) const = default;

  std::int64_t workgroups(std::int64_t size) const;
};

/// For `size` elements. A thread's run is a multiple of `granule`, a power of two.
GenerateSpec plan_generate(Device device, DType dtype, std::int64_t size, int granule = 1);

/// Declares the last two parameters, the output and its size, and stores the `granule` values that `make` gives for
/// each number of a granule.
void generate(const GenerateSpec& spec, int granule, const std::function<kernel::Exprs(const Expr&)>& make);

/// The dtype and device of a new array, which are by default those of `out`.
CreationOptions options_for(const Array& out, std::optional<DType> dtype, OptionalDevice device, DType default_dtype);

}  // namespace warploom::ops::creation
