#pragma once

#include <string_view>

#include "warploom/kernel/tiles/main_loop.hpp"
#include "warploom/math.hpp"

// Stores a MainLoop's tiles in a batch of matrices. With roles, a finished tile is rounded and held in registers, and
// goes out in pieces while the next is multiplied: each warp passes a few rows through shared memory of its own, so
// that whole lines reach global memory and no warp waits for another. Where no registers are left to hold it, or with
// ping-pong, a tile goes out at once.
namespace warploom::kernel::tiles {

struct StorePlan {
  /// All but the first need roles and warpgroups.
  enum class Route : std::uint8_t {
    /// From registers, at once: for any matrix.
    direct,
    /// For rows of 16- or 32-bit elements that start and end at multiples of 16 bytes.
    tma,
    /// For rows of 16-bit elements that start anywhere.
    unaligned,
    /// For rows of float32 that start anywhere, in tiles of a multiple of 64 columns. It is never deferred, and `of`
    /// does not choose it: it pays only where storing is most of the work.
    staged,
  };
  Route route = Route::direct;
  matrix::MatrixSpec matrix{};
  DType index_dtype = int32;
  /// Pieces of shared memory for each warp.
  int buffers = 1;
  /// Of a consumer's registers, those that its operands take from a held tile.
  int busy_registers = 0;
  /// The L2 cache gives up the result first, and so keeps more of the operands.
  bool streaming = false;
  /// Applied before rounding.
  Activation activation = Activation::none;
  auto operator<=>(const StorePlan&) const = default;

  /// The fastest route to `out`, an array of four axes. With roles, `fill_shared_memory` must follow.
  static StorePlan of(const Array& out, const LoopPlan& loop);
  static bool suits_tma(const Array& out);
  int shared_bytes(const LoopPlan& loop) const;
};

/// Gives a plan with roles as many stages, and then as many buffers, as the device has room for beside
/// `reserved_bytes`. With `short_tiles`, of a few steps each, storing is the greater work, and buffers come before a
/// fourth stage. Other plans stay as they are.
void fill_shared_memory(LoopPlan& loop, StorePlan& store, const DeviceInfo& device, int reserved_bytes = 0,
                        bool short_tiles = false);

class TileStore {
 public:
  /// Turns sums into results, before the activation. It may get a tile in slices, to spare registers.
  using Finisher = std::function<matrix::Accumulators(const matrix::Accumulators&)>;

  /// Declares the parameters that `append` fills, and takes the shared memory.
  TileStore(std::string_view name, const StorePlan& plan, const MainLoop& main_loop);
  TileStore(const TileStore&) = delete;
  static void append(Arguments& arguments, const Array& out, const StorePlan& plan, const LoopPlan& loop);

  /// Takes values laid out as `MainLoop::multiply` gives them; on the direct route, any. What lies outside the matrix
  /// is dropped. Call it once for each tile.
  void put(const matrix::Tile& tile, const matrix::Accumulators& values,
           const Finisher& finisher = std::identity()) const;

 private:
  int piece_count() const;
  bool defers() const;
  matrix::Accumulators activated(matrix::Accumulators values) const;
  void put_by_boxes(const matrix::Accumulators& values, const Finisher& finisher) const;
  void put_staged(const matrix::Tile& tile, const matrix::Accumulators& values) const;
  void store_piece(int piece) const;
  void store_box(int piece) const;
  void store_rows(int piece) const;

  StorePlan plan_;
  const MainLoop& main_loop_;
  const LoopPlan& loop_;
  Expr map_;
  matrix::Matrix matrix_;
  Memory buffers_;
  /// The tile that is held: its outer and inner batch, its row, which is negative for none, and its column.
  Vars place_;
  /// Its values as they will be stored.
  Vars held_;
  mutable bool has_put_ = false;
};

}  // namespace warploom::kernel::tiles
