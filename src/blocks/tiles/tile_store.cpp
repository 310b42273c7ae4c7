#include "warploom/kernel/tiles/tile_store.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "blocks/matrix/epilogue.hpp"
#include "blocks/matrix/packing.hpp"
#include "blocks/tiles/boxes.hpp"
#include "core/require.hpp"
#include "runtime/index_dtype.hpp"

namespace warploom::kernel::tiles {
namespace {

using namespace sm90;
using Route = StorePlan::Route;

// The rows of one piece, on each route.
constexpr int box_rows = 16;
constexpr int unaligned_rows = 8;
// A piece on the staged route has those rows too.
constexpr int staged_columns = 64, staged_pitch = staged_columns + 8;

enum Place { outer, inner, row, column };

int box_row_bytes(const StorePlan& plan, const LoopPlan& loop) {
  return std::gcd(128, loop.sums.columns * itemsize(plan.matrix.dtype));
}

int boxes_across(const StorePlan& plan, const LoopPlan& loop) {
  return loop.sums.columns * itemsize(plan.matrix.dtype) / box_row_bytes(plan, loop);
}

/// The padding spreads a piece's rows over the banks, and lets the last chunk's neighbour be read.
int padded_row_words(const LoopPlan& loop) { return loop.sums.columns / 2 + 4; }

/// The four words that start `halves` halves, under 8, into eight words.
Exprs shifted(Exprs words, const Expr& halves) {
  for (int i = 0; i < 6; ++i) words[i] = select((halves & 4) != 0, words[i + 2], words[i]);
  for (int i = 0; i < 5; ++i) words[i] = select((halves & 2) != 0, words[i + 1], words[i]);
  for (int i = 0; i < 4; ++i) {
    words[i] = native({.text = "shf.r.wrap.b32 %0, %1, %2, %3;",
                       .results = {uint32},
                       .inputs = {words[i], words[i + 1], halves * 16},
                       .pure = true,
                       .touches_memory = false})[0];
  }
  words.resize(4);
  return words;
}

// These two are predicated, since a branch would keep the next row's loads from starting.

void store_chunk_if(const Expr& condition, const Expr& address, const Exprs& words) {
  native({.text = "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }",
          .inputs = {cast(condition, int32), address, words[0], words[1], words[2], words[3]}});
}

void copy_half_if(const Expr& condition, const Expr& address, const Expr& shared_address) {
  native({.text = "{ .reg .pred p; .reg .b16 half; setp.ne.b32 p, %0, 0; ld.shared.b16 half, [%2]; "
                  "@p st.global.b16 [%1], half; }",
          .inputs = {cast(condition, int32), address, shared_address}});
}

/// The `index`th 32 bits of what these values are stored as.
Expr stored_word(const Exprs& values, int index, DType dtype) {
  return is_half(dtype) ? pack_halves(values[2 * index], values[2 * index + 1], dtype)
                        : bitcast(cast(values[index], dtype), uint32);
}

/// Those that a consumer's sums leave for a held tile.
int spare_registers(const LoopPlan& loop) {
  if (loop.is_ping_pong()) return 0;
  const int for_values = loop.consumer_warps() == 12 ? 120 : 192;
  return for_values - loop.sums_per_thread() * (1 + loop.adds_steps + (loop.group_steps > 0));
}

}  // namespace

bool StorePlan::suits_tma(const Array& out) {
  return (is_half(out.dtype()) || out.dtype() == float32 || out.dtype() == int32) &&
         out.shape(3) * itemsize(out.dtype()) % 16 == 0 && matrix::is_packed(out, Along::k);
}

StorePlan StorePlan::of(const Array& out, const LoopPlan& loop) {
  const bool has_routes = loop.roles && loop.sums.by_warpgroups;
  if (has_routes && suits_tma(out)) return {.route = Route::tma, .matrix = {.dtype = out.dtype()}};
  const int run = loop.sums.store_width(out.device().info(), out.dtype());
  StorePlan plan{.index_dtype = runtime::index_dtype_of(out)};
  plan.matrix =
      loop.sums.unit.is_hardware() ? matrix::MatrixSpec::of(out, run) : matrix::whole_vectors_or_none(out, run);
  if (has_routes && is_half(out.dtype()) && plan.matrix.dense && !plan.matrix.column_major) {
    plan.route = Route::unaligned;
    plan.matrix.vector = 1;
  }
  return plan;
}

int StorePlan::shared_bytes(const LoopPlan& loop) const {
  if (route == Route::direct) return 0;
  if (route == Route::staged) return loop.consumer_warps() * unaligned_rows * staged_pitch * 4;
  if (route == Route::unaligned) return loop.consumer_warps() * unaligned_rows * padded_row_words(loop) * 4;
  return loop.consumer_warps() * buffers * box_rows * box_row_bytes(*this, loop);
}

void fill_shared_memory(LoopPlan& loop, StorePlan& store, const DeviceInfo& device, int reserved_bytes,
                        bool short_tiles) {
  constexpr int most_stages = 16;
  if (!loop.roles) return;
  const auto spare = [&] {
    return device.max_shared_bytes - reserved_bytes - loop.shared_bytes(device) - store.shared_bytes(loop);
  };
  store.buffers = 1;
  loop.stages = 0;
  loop.stages = std::min(spare() / loop.stage_bytes(), most_stages);
  if (store.route != Route::tma) return;
  const int buffer_bytes = store.shared_bytes(loop);
  const int boxes = loop.sums.rows / loop.sums.subgroups() / box_rows * boxes_across(store, loop);
  const int wanted_buffers = short_tiles ? boxes : std::min(boxes, 2);
  while (loop.stages > (short_tiles ? 3 : 4) && 1 + spare() / buffer_bytes < wanted_buffers) --loop.stages;
  store.buffers = std::min(1 + spare() / buffer_bytes, boxes);
}

TileStore::TileStore(std::string_view name, const StorePlan& plan, const MainLoop& main_loop)
    : plan_(plan), main_loop_(main_loop), loop_(main_loop.plan()) {
  if (plan.route == Route::tma) {
    map_ = tensor_map(name);
  } else {
    matrix_ = matrix::Matrix::output(name, plan.matrix, plan.index_dtype);
  }
  if (plan.route == Route::direct) return;
  buffers_ = shared_memory(uint32, plan.shared_bytes(loop_) / 4, {.name = "store_buffers", .alignment = 1024});
  if (plan.route == Route::staged) return;
  place_ = make_vars(4, constant(-1, int32), "held_place");
  held_ = make_vars(loop_.sums_per_thread() * itemsize(plan.matrix.dtype) / 4, constant(0, uint32), "held");
  const int pieces = defers() ? piece_count() : 0;
  const auto store_held = [this](int piece) { when(place_[row] >= 0, [&] { store_piece(piece); }); };
  main_loop.defer({pieces, store_held, [=, this] {
                     for (int piece = 0; piece < pieces; ++piece) store_held(piece);
                     if (plan_.route == Route::tma) wait_for_store_sources(0);
                   }});
}

void TileStore::append(Arguments& arguments, const Array& out, const StorePlan& plan, const LoopPlan& loop) {
  if (plan.route == Route::tma) {
    const int row_bytes = box_row_bytes(plan, loop);
    arguments.emplace_back(map_matrices(out, box_rows, row_bytes / itemsize(out.dtype()), row_bytes));
  } else {
    matrix::Matrix::append(arguments, out);
  }
}

int TileStore::piece_count() const {
  const int rows = loop_.sums.rows / loop_.sums.subgroups();
  return plan_.route == Route::tma ? rows / box_rows * boxes_across(plan_, loop_) : rows / unaligned_rows;
}

bool TileStore::defers() const { return std::ssize(held_) <= spare_registers(loop_) - plan_.busy_registers; }

matrix::Accumulators TileStore::activated(matrix::Accumulators values) const {
  if (plan_.activation == Activation::none) return values;
  for (Expr& value : values.values) value = matrix::activate_for(plan_.matrix.dtype, value, plan_.activation);
  return values;
}

void TileStore::put_by_boxes(const matrix::Accumulators& values, const Finisher& finisher) const {
  const int across = boxes_across(plan_, loop_);
  const int columns = values.column_count() / across;
  const int words = box_row_bytes(plan_, loop_) / 16;
  for (int piece = 0; piece < piece_count(); ++piece) {
    const int first_row = piece / across * 2;
    matrix::Accumulators slice = values.column_slice(piece % across * columns, columns);
    slice.rows = {values.rows[first_row], values.rows[first_row + 1]};
    slice.values = Exprs(&slice.at(first_row, 0), &slice.at(first_row, 0) + 2 * columns);
    const Exprs results = activated(finisher(slice)).values;
    for (int i = 0; i < 2 * words; ++i) {
      held_[((first_row + i / words) * across + piece % across) * words + i % words] =
          stored_word(results, i, plan_.matrix.dtype);
    }
    store_box(piece);
  }
}

void TileStore::put(const matrix::Tile& tile, const matrix::Accumulators& values, const Finisher& finisher) const {
  if (main_loop_.is_producer()) return;
  // Only one tile can be held, so the rule is kept on every route.
  require(!std::exchange(has_put_, true), "tiles: a kernel calls a TileStore's put once; make a store for each result");
  if (plan_.route == Route::direct) return matrix_.store(tile, activated(finisher(values)));
  if (plan_.route == Route::staged) return put_staged(tile, activated(finisher(values)));
  place_[outer] = tile.batch.outer;
  place_[inner] = tile.batch.inner;
  place_[row] = tile.row;
  place_[column] = tile.column;
  if (plan_.route == Route::tma && !defers() && loop_.planes() == 1) return put_by_boxes(values, finisher);
  const matrix::Accumulators finished = activated(finisher(values));
  for (int i = 0; i < static_cast<int>(held_.size()); ++i) {
    held_[i] = stored_word(finished.values, i, plan_.matrix.dtype);
  }
  if (defers()) return;
  for (int piece = 0; piece < piece_count(); ++piece) store_piece(piece);
}

// Each warp turns 8 rows by 64 columns at a time in shared memory, and then stores 32 neighbours at once.
void TileStore::put_staged(const matrix::Tile& tile, const matrix::Accumulators& values) const {
  const Expr lane = lane_index(), buffer = main_loop_.warp() * (unaligned_rows * staged_pitch);
  const Expr first_column = tile.column + lane, columns_left = matrix_.columns() - first_column;
  const Expr corner = matrix_.batch_offset(tile.batch) + matrix_.column_offset(first_column);
  for (int i = 0; i < values.row_count(); ++i) {
    const Expr first_row = tile.row + main_loop_.sums().first_row(i / 2) + i % 2 * unaligned_rows;
    for (int first = 0; first < loop_.sums.columns; first += staged_columns) {
      for (int j = 0; j < staged_columns / 4; j += 2) {
        buffers_.store_vector(
            buffer + (lane >> 2) * staged_pitch + (lane & 3) * 2 + 4 * j,
            Exprs{bitcast(values.at(i, first / 4 + j), uint32), bitcast(values.at(i, first / 4 + j + 1), uint32)});
      }
      sync_warp();
      Exprs turned;
      for (int at = 0; at < unaligned_rows * staged_columns; at += 32)
        turned.push_back(buffers_.load(buffer + lane + (at / staged_columns * staged_pitch + at % staged_columns)));
      sync_warp();
      for (int at = 0; at < unaligned_rows * staged_columns; at += 32) {
        const Expr own_row = first_row + at / staged_columns;
        const int more_columns = first + at % staged_columns;
        const Expr index = corner + matrix_.row_offset(own_row) + matrix_.column_offset(more_columns);
        when((own_row < matrix_.rows()) & (columns_left > more_columns),
             [&] { matrix_.buffer().store(index, bitcast(turned[at / 32], float32)); });
      }
    }
  }
}

void TileStore::store_piece(int piece) const {
  if (plan_.route == Route::tma) {
    store_box(piece);
  } else {
    store_rows(piece);
  }
}

void TileStore::store_box(int piece) const {
  const int element_bytes = itemsize(plan_.matrix.dtype);
  const int row_bytes = box_row_bytes(plan_, loop_);
  const int across = boxes_across(plan_, loop_);
  const int block = piece / across;
  const Expr buffer = (main_loop_.warp() * plan_.buffers + piece % plan_.buffers) * (box_rows * row_bytes);
  const Expr lane = lane_index();

  // The buffers are used in turn, but a tile starts again with the first.
  const bool out_of_turn = piece == 0 && piece_count() % plan_.buffers != 0;
  wait_for_store_sources(out_of_turn ? 0 : plan_.buffers - 1);
  sync_warp();

  // Each 32 bytes of a row are two of a thread's words.
  const int words_per_row = across * row_bytes / 16;
  for (int byte = 0; byte < row_bytes; byte += 32) {
    const int upper = 2 * block * words_per_row + (piece % across * row_bytes + byte) / 16;
    const int lower = upper + words_per_row;
    if (element_bytes == 2) {
      const Expr offset = swizzle((lane & 15) * row_bytes + (lane >> 4) * 16 + byte, row_bytes);
      store_matrices(advance(buffers_.address(), buffer + offset),
                     Exprs{held_[upper].get(), held_[lower].get(), held_[upper + 1].get(), held_[lower + 1].get()});
    } else {
      const Expr index = (buffer + swizzle((lane >> 2) * row_bytes + (lane & 3) * 8 + byte, row_bytes)) >> 2;
      buffers_.store_vector(index, Exprs{held_[upper].get(), held_[upper + 1].get()});
      buffers_.store_vector(index + 8 * row_bytes / 4, Exprs{held_[lower].get(), held_[lower + 1].get()});
    }
  }

  fence_shared_accesses();
  sync_warp();

  const Expr first_row = place_[row] + main_loop_.sums().first_row(block);
  const Expr first_column = place_[column] + piece % across * row_bytes / element_bytes;
  when(elect_one(), [&] {
    tma_store(map_, {place_[outer], place_[inner], first_row, first_column}, advance(buffers_.address(), buffer),
              plan_.streaming);
  });
}

void TileStore::store_rows(int piece) const {
  const int columns = loop_.sums.columns;
  const int pitch = padded_row_words(loop_);
  const Expr buffer = main_loop_.warp() * (unaligned_rows * pitch);
  const Expr lane = lane_index();
  sync_warp();
  for (int i = 0; i < columns / 8; ++i) {
    buffers_[buffer + (lane >> 2) * pitch + (lane & 3) + 4 * i] = held_[piece * columns / 8 + i].get();
  }
  sync_warp();

  const Expr first_row = place_[row] + main_loop_.sums().first_row(piece / 2) + piece % 2 * unaligned_rows;
  const Expr corner = matrix_.batch_offset({place_[outer], place_[inner]}) + matrix_.column_offset(place_[column]);
  // A row is a head, whole chunks of 8 elements at aligned addresses, and a tail.
  struct Row {
    Expr address, head, length;
  };
  const auto row_at = [&](const Expr& i) {
    const Expr address = matrix_.buffer().address() + cast(corner + matrix_.row_offset(first_row + i), int64) * 2;
    const Expr length = select(first_row + i < matrix_.rows(), min(matrix_.columns() - place_[column], columns), 0);
    return Row{address, (-cast(address, int32) >> 1) & 7, length};
  };

  const int lanes_per_row = std::max(static_cast<int>(std::bit_ceil(columns / 8u)), 32 / unaligned_rows);
  const Expr chunk = lane & (lanes_per_row - 1);
  for (auto first : loop(0, unaligned_rows, 32 / lanes_per_row, {.unroll = 2})) {
    const Expr i = first + lane / lanes_per_row;
    const Row line = row_at(i);
    const Expr index = buffer + i * pitch + min(chunk, columns / 8 - 1) * 4;
    Exprs words = buffers_.load_vector(index, 4);
    for (const Expr& next : buffers_.load_vector(index + 4, 4)) words.push_back(next);
    const Expr start = line.head + chunk * 8;
    store_chunk_if(start + 8 <= line.length, line.address + cast(start * 2, int64), shifted(words, line.head));
  }

  for (auto first : loop(0, unaligned_rows, 2, {.unroll = 2})) {
    const Expr i = first + (lane >> 4);
    const Row line = row_at(i);
    const Expr in_head = (lane & 8) == 0;
    const Expr element = (lane & 7) + select(in_head, 0, line.head + (max(line.length - line.head, 0) & ~7));
    const Expr source = advance(buffers_.address(), (buffer + i * pitch) * 4 + min(element, columns) * 2);
    copy_half_if(element < min(line.length, select(in_head, line.head, columns)),
                 line.address + cast(element * 2, int64), source);
  }
}

}  // namespace warploom::kernel::tiles
