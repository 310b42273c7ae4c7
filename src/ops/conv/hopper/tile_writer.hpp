#pragma once

#include <optional>

#include "ops/conv/gemm/unfolding.hpp"
#include "warploom/kernel/tiles/tile_store.hpp"

// The end of Hopper's forward kernels, whose tiles have pixels for rows and filters for columns.
namespace warploom::ops::conv {

/// Splitting float32 turns infinities into NaN, so a kernel that does it raises an alarm, and `mend` follows it.
void raise_if_not_finite(const kernel::Buffer& alarm, const kernel::matrix::Accumulators& sums);

struct WriterSpec {
  /// Whether y is a matrix, which `store` writes; else `result` does.
  bool is_matrix = false;
  kernel::tiles::StorePlan store{};
  ResultSpec result{};
  kernel::matrix::EpilogueSpec epilogue{};
  DType index_dtype = int32;
  bool has_alarm = false;
  auto operator<=>(const WriterSpec&) const = default;

  static WriterSpec of(const Convolution& problem, const kernel::tiles::LoopPlan& loop, Size2d phases = 1);
};

/// Adds the bias and writes y. It is used as `tiles::TileStore` is.
class TileWriter {
 public:
  /// Declares the parameters that `append` fills.
  TileWriter(const WriterSpec& spec, const kernel::tiles::MainLoop& main_loop);
  static void append(kernel::Arguments& arguments, const Convolution& problem, const WriterSpec& spec,
                     const kernel::tiles::LoopPlan& loop);

  void put(const kernel::matrix::Tile& tile, const kernel::matrix::Accumulators& sums) const;

 private:
  WriterSpec spec_;
  const kernel::tiles::MainLoop& main_loop_;
  kernel::matrix::Epilogue epilogue_;
  std::optional<kernel::tiles::TileStore> store_;
  std::optional<Result> result_;
  std::optional<kernel::Buffer> alarm_;
};

}  // namespace warploom::ops::conv
