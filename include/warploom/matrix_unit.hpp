#pragma once

#include <cstdint>
#include <vector>

#include "warploom/dtype.hpp"

namespace warploom {

/// Which element of a block each thread of a subgroup holds in each of its slots. Every set bit of the thread's number,
/// and of the slot's, moves the position by one step; a step of {0, 0} makes copies.
struct FragmentLayout {
  struct Step {
    int row = 0;
    int column = 0;
    bool operator==(const Step&) const = default;
  };
  /// Lowest bit first.
  std::vector<Step> thread_bits{};
  std::vector<Step> slot_bits{};
  bool operator==(const FragmentLayout&) const = default;

  int slots() const { return 1 << slot_bits.size(); }
};

/// An instruction with which a subgroup computes `sums[row, column] += a[row, k] * b[column, k]` on one block: a tensor
/// core, a matrix core or a cooperative matrix. warploom/kernel/tiles.hpp writes kernels for any of them.
struct MatrixUnit {
  enum class Kind : std::uint8_t {
    /// No unit: each thread adds up its own sums.
    multiply_add,
    /// NVIDIA's mma.sync.
    mma_sync,
    /// AMD's MFMA (CDNA) and WMMA (RDNA).
    mfma,
    wmma,
    /// The API hides which thread holds what, so the layouts are empty. Each thread has rows * columns / threads sums.
    opaque,
  };
  Kind kind = Kind::multiply_add;
  int rows = 0;
  int columns = 0;
  /// The length of k.
  int depth = 0;
  /// Of a and b. On every kind but `multiply_add`, float32 is rounded to tf32.
  DType operand_dtype = float16;
  DType sum_dtype = float32;
  int threads = 32;
  /// Roughly how many times faster it multiplies than the device's float32 multiply-adds.
  double speedup = 1;
  /// In a and b, a position's column is its k.
  FragmentLayout a{};
  FragmentLayout b{};
  FragmentLayout sums{};
};

}  // namespace warploom
