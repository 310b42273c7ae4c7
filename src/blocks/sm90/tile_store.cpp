#include "blocks/sm90/tile_store.hpp"

#include <algorithm>
#include <numeric>

#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/tma_operand.hpp"

namespace warploom::kernel::sm90 {
namespace {

using Route = StorePlan::Route;

constexpr int piece_rows = 16;
enum Place { outer, inner, row, column };

int piece_row_bytes(const StorePlan& plan, const LoopPlan& loop) {
  return std::gcd(128, loop.tile.columns * itemsize(plan.matrix.dtype));
}

int pieces_across(const StorePlan& plan, const LoopPlan& loop) {
  return loop.tile.columns * itemsize(plan.matrix.dtype) / piece_row_bytes(plan, loop);
}

}  // namespace

StorePlan StorePlan::of(const Array& out, DType index_dtype) {
  StorePlan plan{.matrix = matrix::MatrixSpec::of(out, 2), .index_dtype = index_dtype};
  const bool narrow = is_half(out.dtype());
  const bool whole_chunks = out.shape(3) * itemsize(out.dtype()) % 16 == 0;
  if ((narrow || out.dtype() == float32) && whole_chunks && matrix::is_packed(out, matrix::Along::k)) {
    return {.route = Route::tma, .matrix = {.dtype = out.dtype()}};
  }
  if (narrow && plan.matrix.dense && !plan.matrix.column_major) {
    plan.route = Route::unaligned;
    plan.matrix.vector = 1;
  }
  return plan;
}

int StorePlan::shared_bytes(const LoopPlan& loop) const {
  return route == Route::direct ? 0 : loop.consumer_warps() * buffers * piece_rows * piece_row_bytes(*this, loop);
}

void fill_shared_memory(LoopPlan& loop, StorePlan& store, const DeviceInfo& device, int reserved_bytes) {
  constexpr int most_stages = 16;
  const auto spare = [&] {
    return device.max_shared_bytes - reserved_bytes - loop.shared_bytes() - store.shared_bytes(loop);
  };
  store.buffers = 1;
  loop.stages = 0;
  loop.stages = std::min(spare() / loop.stage_bytes(), most_stages);
  if (store.route != Route::tma) return;
  // Past four stages, a second buffer is worth more than another stage.
  const int buffer_bytes = store.shared_bytes(loop);
  if (loop.stages > 4 && spare() < buffer_bytes) --loop.stages;
  store.buffers = std::min(1 + spare() / buffer_bytes, pieces_across(store, loop));
}

TileStore::TileStore(std::string_view name, const StorePlan& plan, const LoopPlan& loop) : plan_(plan), loop_(loop) {
  if (plan.route == Route::tma) {
    map_ = tensor_map(name);
  } else {
    matrix_ = matrix::Matrix::output(name, plan.matrix, plan.index_dtype);
  }
  if (plan.route == Route::direct) return;
  buffers_ = shared_memory(uint32, plan.shared_bytes(loop) / 4, {.name = "store_buffers", .alignment = 1024});
  place_ = make_vars(4, constant(-1, int32), "held_place");
  words_ = make_vars(loop.sums_per_thread() * itemsize(plan.matrix.dtype) / 4, constant(0, uint32), "held");
}

void TileStore::append(Arguments& arguments, const Array& out, const StorePlan& plan, const LoopPlan& loop) {
  if (plan.route == Route::tma) {
    const int row_bytes = piece_row_bytes(plan, loop);
    arguments.emplace_back(map_matrices(out, piece_rows, row_bytes / itemsize(out.dtype()), row_bytes));
  } else {
    matrix::Matrix::append(arguments, out);
  }
}

int TileStore::piece_count() const {
  return loop_.tile.rows / (piece_rows * loop_.consumer_warps()) * pieces_across(plan_, loop_);
}

bool TileStore::defers() const {
  constexpr int registers_for_values = 192;
  const int sums = loop_.sums_per_thread() * (loop_.planes > 1 ? 2 : 1);
  return plan_.route != Route::direct && sums + static_cast<int>(words_.size()) <= registers_for_values;
}

void TileStore::put(const Consumer& consumer, const matrix::Tile& tile, const matrix::Accumulators& values) const {
  if (plan_.route == Route::direct) return matrix_.store(tile, values);
  place_[outer] = tile.batch.outer;
  place_[inner] = tile.batch.inner;
  place_[row] = tile.row;
  place_[column] = tile.column;
  const Exprs& sums = values.values;
  for (std::size_t i = 0; i < words_.size(); ++i) {
    words_[i] = is_half(plan_.matrix.dtype) ? pack_halves(sums[2 * i], sums[2 * i + 1], plan_.matrix.dtype)
                                            : bitcast(sums[i], uint32);
  }
  if (defers()) return;
  for (int piece = 0; piece < piece_count(); ++piece) store_piece(consumer, piece);
}

Chores TileStore::chores(const Consumer& consumer) const {
  if (!defers()) return {};
  return {piece_count(),
          [this, &consumer](int piece) { when(place_[row] >= 0, [&] { store_piece(consumer, piece); }); }};
}

void TileStore::finish(const Consumer& consumer) const {
  const Chores last = chores(consumer);
  for (int piece = 0; piece < last.count; ++piece) last.run(piece);
  if (plan_.route == Route::tma) wait_for_store_sources(0);
}

void TileStore::store_piece(const Consumer& consumer, int piece) const {
  const int element_bytes = itemsize(plan_.matrix.dtype);
  const int row_bytes = piece_row_bytes(plan_, loop_);
  const int across = pieces_across(plan_, loop_);
  const int block = piece / across;
  const Expr buffer = (consumer.warp() * plan_.buffers + piece % plan_.buffers) * (piece_rows * row_bytes);
  const Expr lane = lane_index();

  // The buffers are used in turn, but a tile starts again with the first.
  const bool out_of_turn = piece == 0 && piece_count() % plan_.buffers != 0;
  if (plan_.route == Route::tma) wait_for_store_sources(out_of_turn ? 0 : plan_.buffers - 1);
  sync_warp();

  // Each 32 bytes of a row are two of a thread's words.
  const int words_per_row = across * row_bytes / 16;
  for (int byte = 0; byte < row_bytes; byte += 32) {
    const int upper = 2 * block * words_per_row + (piece % across * row_bytes + byte) / 16;
    const int lower = upper + words_per_row;
    if (element_bytes == 2) {
      const Expr offset = swizzle((lane & 15) * row_bytes + (lane >> 4) * 16 + byte, row_bytes);
      store_matrices(advance(buffers_.address(), buffer + offset),
                     Exprs{words_[upper], words_[lower], words_[upper + 1], words_[lower + 1]});
    } else {
      const Expr index = (buffer + swizzle((lane >> 2) * row_bytes + (lane & 3) * 8 + byte, row_bytes)) >> 2;
      buffers_.store_vector(index, Exprs{words_[upper], words_[upper + 1]});
      buffers_.store_vector(index + 8 * row_bytes / 4, Exprs{words_[lower], words_[lower + 1]});
    }
  }

  const Expr source = advance(buffers_.address(), buffer);
  const Expr first_row = place_[row] + consumer.first_row(block);
  const Expr first_column = place_[column] + piece % across * row_bytes / element_bytes;
  if (plan_.route == Route::tma) fence_shared_stores();
  sync_warp();
  if (plan_.route == Route::tma) {
    when(elect_one(), [&] { tma_store(map_, {place_[outer], place_[inner], first_row, first_column}, source); });
  } else {
    store_unaligned(source, first_row, first_column);
  }
}

void TileStore::store_unaligned(const Expr& source, const Expr& first_row, const Expr& first_column) const {
  const int row_bytes = piece_row_bytes(plan_, loop_);
  const Expr lane = lane_index();
  const Expr corner = matrix_.batch_offset({place_[outer], place_[inner]}) + matrix_.row_offset(first_row) +
                      matrix_.column_offset(first_column + lane);
  const Expr row_stride = cast(matrix_.row_offset(1), int64) * 2;
  const Var address(matrix_.buffer().address() + cast(corner, int64) * 2, "address");
  const Expr columns = min(matrix_.columns() - first_column, row_bytes / 2);
  // Unrolled further, the addresses would take the registers that hold the tile.
  for (auto i : loop(0, min(matrix_.rows() - first_row, piece_rows), 1, {.unroll = 4})) {
    for (int first = 0; first < row_bytes / 2; first += 32) {
      const Expr offset = swizzle(i * row_bytes + ((lane + first) * 2 & (row_bytes - 1)), row_bytes);
      native({.text = "{ .reg .b16 half; .reg .pred inside; ld.shared.b16 half, [%0]; setp.lt.s32 inside, %2, %3; "
                      "@inside st.global.b16 [%1], half; }",
              .inputs = {advance(source, offset), address + first * 2, lane + first, columns}});
    }
    address += row_stride;
  }
}

}  // namespace warploom::kernel::sm90
