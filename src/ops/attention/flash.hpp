#pragma once

#include <array>

#include "ops/attention/problem.hpp"
#include "warploom/kernel/tiles.hpp"

// FlashAttention (Dao and others, 2022) on the tile layer. A workgroup keeps some tokens of one side, its rows, in
// shared memory, and streams blocks of the other side past them. The query heads that share a key head are folded into
// one sequence, in which row r is head r % group of query r / group, so that a decoding step reads each key once.
namespace warploom::ops::attending {

enum class Pass : std::uint8_t {
  forward,
  query_gradients,
  /// The one whose rows are keys. With a pass for each side, every gradient is summed in a fixed order.
  key_gradients,
};

/// The most tokens in a tile's rows or in a block.
inline constexpr int longest_tile = 128;

struct FlashSpec {
  Pass pass;
  kernel::tiles::Unit unit;
  int rows, subgroups;
  /// The tokens of one step.
  int block, stages;
  /// The sizes of k and of v, rounded up to powers of two.
  int key_width, value_width;
  bool by_warpgroups = false;
  /// The other side's blocks come by TMA.
  bool has_boxes = false;
  /// How many workgroups must fit a compute unit's registers; 0 leaves that to the compiler.
  int resident = 0;
  /// The scale is positive and nothing is added to the scores, so it can wait for the exponent's multiply-add.
  bool scales_late = false;
  std::optional<DType> mask{};
  bool has_lengths = false;
  bool writes_lse = false;
  /// out, dq, or dk and dv.
  std::array<kernel::matrix::MatrixSpec, 2> results{};
  DType index_dtype = int32;
  auto operator<=>(const FlashSpec&) const = default;

  kernel::tiles::Partition partition(int columns) const { return {unit, rows, columns, subgroups, 1, by_warpgroups}; }
  /// Through which an opaque unit's scores pass.
  int staging_bytes(const DeviceInfo& device) const { return 2 * partition(block).staging_bytes(device); }
};

void flash_kernel(const FlashSpec& spec);

}  // namespace warploom::ops::attending
