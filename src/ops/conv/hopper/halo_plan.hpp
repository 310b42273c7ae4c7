#pragma once

#include "ops/conv/hopper/tile_writer.hpp"

// Tiles and shared memory for the `halo` kernel.
namespace warploom::ops::conv {

struct HaloSpec {
  /// Of shared memory, before the slots that hold stretches of x.
  static constexpr int header_bytes = 512;

  kernel::tiles::LoopPlan loop;
  /// Of 32 bytes in each plane, in a block of channels.
  int slices = 0;
  DType dtype = float16;
  /// The channels that are loaded together into registers; 0 where cp.async copies them.
  int vector = 0;
  /// A stretch serves one row of the window, not all of them.
  bool by_rows = false;

  /// For the header and the slots.
  int shared_bytes = 0;

  WriterSpec y{};
  auto operator<=>(const HaloSpec&) const = default;

  int layers() const { return loop.b.planes / loop.planes(); }
  int plane_bytes() const { return 32 * slices; }
  int block_channels() const { return plane_bytes() / itemsize(loop.b.dtype); }
  /// An odd multiple of 16, so that 8 neighbours lie in different banks.
  int pixel_bytes() const { return loop.planes() * plane_bytes() + 16; }
};

class HaloPlanner {
 public:
  HaloPlanner(const Convolution& problem, const DeviceInfo& device);

  /// The pixels from a window's first tap to the last that its stretch serves.
  std::int64_t reach(bool by_rows) const;
  /// Enough for the stretch of any tile of this many rows.
  std::int64_t slot_bytes(int rows, bool by_rows) const;
  /// Whether two slots leave room for narrow stages.
  bool fits(int rows, bool by_rows) const;
  /// Sets all that the tile decides.
  HaloSpec plan() const;

 private:
  std::int64_t room_for_stages(int rows, bool by_rows) const;

  const Convolution& problem_;
  const DeviceInfo& device_;
  Size2d from_, to_;
  /// With everything but the tile's rows and columns.
  HaloSpec spec_;
};

}  // namespace warploom::ops::conv
