#pragma once

#include "warploom/device.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/memory.hpp"

// A scan across workgroups within one launch, after Merrill and Garland's decoupled look-back.
namespace warploom::kernel {

/// Each workgroup takes a tile and publishes its total. The last of every 32 tiles also publishes theirs, the last of
/// every 32 such groups likewise, and so on. What precedes a tile is then always the same few totals combined in the
/// same order, so floats repeat bit for bit. Tiles are numbered as workgroups start, so none waits for one that has
/// not.
class LookBack {
 public:
  /// Whether the device's workgroups can wait for each other in this way.
  static bool is_supported(const DeviceInfo& device);

  /// Takes a tile. Every thread must call it. It declares two parameters: `state_length` zeros of int32, and the number
  /// of tiles in each of the lines that are scanned apart.
  explicit LookBack(DType dtype);
  static std::int64_t state_length(DType dtype, std::int64_t tiles, std::int64_t tiles_in_line);

  /// Use this in place of `group_id()`.
  const Expr& tile() const { return tile_; }
  /// The totals of the line's earlier tiles, combined. Every thread must call it, once, and with the same total.
  /// `combine` is associative and commutative, up to rounding.
  Expr before(const Expr& total, const Expr& identity, const Combine& combine) const;

 private:
  void publish(const Expr& slot, const Expr& value) const;
  Expr await(const Expr& slot) const;

  DType dtype_;
  Buffer state_;
  Expr tiles_in_line_, tile_;
};

}  // namespace warploom::kernel
