#pragma once

#include <string_view>

#include "blocks/matrix/epilogue.hpp"
#include "blocks/sm90/main_loop.hpp"

// Stores the consumers' tiles behind the back of the next tile's products. A finished tile is rounded and held in
// registers, and then goes out in pieces, as Chores: each warp passes a few rows through shared memory
// of its own, so that whole lines reach global memory and no warp waits for another. Where no registers are left to
// hold it, or consumers alternate, a tile goes out at once.
//
//     for (auto i : resident_tiles(plan, grid.tile_count())) {
//       const Tile tile = grid.tile(i);
//       store.put(consumer, tile, consumer.multiply(tile.steps, store.chores(consumer)));
//     }
//     store.finish(consumer);
namespace warploom::kernel::sm90 {

struct StorePlan {
  enum class Route : std::uint8_t {
    /// From registers, at once: for any matrix.
    direct,
    /// For rows of 16- or 32-bit elements that start and end at multiples of 16 bytes.
    tma,
    /// For rows of 16-bit elements that start anywhere.
    unaligned,
  };
  Route route = Route::direct;
  matrix::MatrixSpec matrix{};
  DType index_dtype = int32;
  /// Pieces of shared memory for each warp.
  int buffers = 1;
  /// The L2 cache gives up the result first, and so keeps more of the operands.
  bool streaming = false;
  /// Applied before rounding.
  Activation activation = Activation::none;
  auto operator<=>(const StorePlan&) const = default;

  /// The fastest route to `out`, an array of four axes, with one buffer.
  static StorePlan of(const Array& out, DType index_dtype);
  int shared_bytes(const LoopPlan& loop) const;
};

/// Gives a plan as many stages, and then as many buffers, as the device has room for beside `reserved_bytes`.
/// With `short_tiles`, of a few steps each, storing is the greater work, and buffers come before a fourth stage.
void fill_shared_memory(LoopPlan& loop, StorePlan& store, const DeviceInfo& device, int reserved_bytes = 0,
                        bool short_tiles = false);

class TileStore {
 public:
  /// Turns sums into results, before the activation. It may get a tile in slices, to spare registers.
  using Finisher = std::function<matrix::Accumulators(const matrix::Accumulators&)>;

  /// Declares the parameters that `append` fills, and takes the shared memory.
  TileStore(std::string_view name, const StorePlan& plan, const LoopPlan& loop);
  static void append(Arguments& arguments, const Array& out, const StorePlan& plan, const LoopPlan& loop);

  /// Takes values laid out as `Consumer::multiply` gives them; on the direct route, any. What lies outside the matrix
  /// is dropped.
  void put(const Consumer& consumer, const matrix::Tile& tile, const matrix::Accumulators& values,
           const Finisher& finisher = std::identity()) const;
  /// To be done between one `put` and the next.
  Chores chores(const Consumer& consumer) const;
  /// After the last `put`.
  void finish(const Consumer& consumer) const;

 private:
  int piece_count() const;
  bool defers() const;
  matrix::Accumulators activated(matrix::Accumulators values) const;
  void put_by_boxes(const Consumer& consumer, const matrix::Accumulators& values, const Finisher& finisher) const;
  void store_piece(const Consumer& consumer, int piece) const;
  void store_box(const Consumer& consumer, int piece) const;
  void store_rows(const Consumer& consumer, int piece) const;

  StorePlan plan_;
  LoopPlan loop_;
  Expr map_;
  matrix::Matrix matrix_;
  Memory buffers_;
  /// The tile that is held: its outer and inner batch, its row, which is negative for none, and its column.
  Vars place_;
  /// Its values as they will be stored.
  Vars held_;
};

}  // namespace warploom::kernel::sm90
