#pragma once

#include "warploom/kernel/memory.hpp"

// The parts of a stable radix sort. Top-k selection orders values by the same keys.
namespace warploom::kernel {

enum class Zeros : std::uint8_t {
  equal,
  /// -0 comes before 0, so that a key tells the value.
  distinct,
};

/// int64 for dtypes of 8 bytes, else int32.
DType sort_key_dtype(DType dtype);
/// A signed integer that orders bools, integers or real numbers as they are ordered, with every NaN last.
Expr sort_key(const Expr& value, Zeros zeros = Zeros::equal);
/// The value, in its `compute_dtype`, of a key that was made with `Zeros::distinct`.
Expr value_of_key(const Expr& key, DType dtype);

/// Sorts a tile of `items` elements for each thread of the workgroup, by one digit at a time, lowest first. Each thread
/// counts its own digits, and one scan of all counts ranks them (Satish, Harris and Garland, "Designing efficient
/// sorting algorithms for manycore GPUs"). Every thread must call the functions together, as for `barrier`.
///
///     keys = sorter.exchange(keys, sorter.ranks(keys, shift), Arrangement::blocked);
class TileSorter {
 public:
  static constexpr int digit_bits = 4;

  enum class Arrangement : std::uint8_t {
    /// A thread holds neighbours. Ranking needs this.
    blocked,
    /// Neighbouring threads hold neighbours, as loads and stores should.
    striped,
  };

  /// An odd number of items avoids bank conflicts. It takes 4 bytes of shared memory for each, and for at least 8.
  explicit TileSorter(int items);

  /// Where in the tile each of this thread's elements lies.
  Exprs positions(Arrangement arrangement) const;
  /// The place of each of these blocked keys, in stable order of the digit that starts at bit `shift`.
  Exprs ranks(const Exprs& keys, const Expr& shift) const;
  /// Moves int32 or int64 values to their places in the tile, and returns those that this thread then holds.
  Exprs exchange(const Exprs& values, const Exprs& places, Arrangement arrangement) const;

 private:
  int items_;
  Memory memory_;
};

}  // namespace warploom::kernel
