#include "blocks/sm80/main_loop.hpp"

#include "blocks/sm80/instructions.hpp"

namespace warploom::kernel::sm80 {
namespace {

using matrix::Along;

/// One operand's tile within a stage. It lies as it does in global memory, and lengths count elements.
struct TileLayout {
  DType dtype;
  Along along;
  int lines;
  int depth;

  int near() const { return along == Along::k ? depth : lines; }
  int far() const { return along == Along::k ? lines : depth; }
  /// The padding puts the elements of one fragment in different banks.
  int pitch() const { return near() + (is_half(dtype) || (dtype == float32 && along == Along::lines) ? 8 : 4); }
  int size() const { return far() * pitch(); }
  Expr index(const Expr& line, const Expr& k) const {
    return along == Along::k ? line * pitch() + k : k * pitch() + line;
  }
};

TileLayout a_layout(const LoopPlan& plan) { return {plan.dtype, plan.a, plan.tile.rows, plan.tile.depth}; }
TileLayout b_layout(const LoopPlan& plan) { return {plan.dtype, plan.b, plan.tile.columns, plan.tile.depth}; }

/// One thread's share of copying an operand's tile.
class Copier {
 public:
  Copier(const TileLayout& layout, const Loader& loader, const Expr& first_line)
      : element_bytes_(itemsize(layout.dtype)) {
    const int chunk = 16 / element_bytes_;
    const int per_stretch = layout.near() / chunk;
    const Expr near = (local_id() & (per_stretch - 1)) * chunk;
    for (int first = 0; first < layout.far(); first += workgroup_size() / per_stretch) {
      const Expr far = local_id() / per_stretch + first;
      const Expr line = layout.along == Along::k ? far : near;
      const Expr k = layout.along == Along::k ? near : far;
      pieces_.push_back({layout.index(line, k), k, loader(first_line + line)});
    }
  }

  void copy(const Memory& ring, const Expr& start, const Expr& first_k) const {
    for (const Piece& piece : pieces_) {
      const Chunk chunk = piece.find(first_k + piece.k);
      copy_async(advance(ring.address(), (start + piece.index) * element_bytes_), chunk.address, chunk.bytes);
    }
  }

 private:
  struct Piece {
    Expr index;
    Expr k;
    std::function<Chunk(const Expr&)> find;
  };
  int element_bytes_;
  std::vector<Piece> pieces_;
};

/// The fragments of 16 lines by one `mma_depth`, whose corner is at `start`: lines 0-7 and then 8-15 for the first half
/// of k, then the same for the second half.
Exprs load_fragments(const Memory& ring, const TileLayout& layout, const Expr& start) {
  const Expr lane = lane_index();
  if (is_half(layout.dtype)) {
    const bool transposed = layout.along == Along::lines;
    const Expr line = lane & (transposed ? 8 : 15);
    const Expr k = (lane >> 4) * 8 + (lane & (transposed ? 7 : 0));
    return load_matrices(advance(ring.address(), (start + layout.index(line, k)) * 2), transposed);
  }
  Exprs fragments;
  for (int i = 0; i < 4; ++i) {
    const Expr value = ring.load(start + layout.index(lane >> 2, lane & 3) + layout.index(i % 2 * 8, i / 2 * 4));
    fragments.push_back(layout.dtype == float32 ? round_to_tf32(value) : value);
  }
  return fragments;
}

}  // namespace

Loader strided_loader(const matrix::Matrix& operand, const matrix::Batch& batch) {
  return [operand, batch](const Expr& wanted) {
    const int element_bytes = itemsize(operand.spec().dtype);
    const bool along_k = operand.spec().along() == Along::k;
    const Expr line = select(wanted < operand.rows(), wanted, 0);
    const Expr start = operand.batch_offset(batch) + operand.row_offset(line);
    return [=](const Expr& k) {
      const Expr inside = k < operand.columns();
      const Expr left = along_k ? operand.columns() - k : operand.rows() - line;
      const Expr index = start + operand.column_offset(select(inside, k, 0));
      return Chunk{operand.buffer().address() + cast(index, int64) * element_bytes,
                   select(inside, min(left, 16 / element_bytes) * element_bytes, 0)};
    };
  };
}

int LoopPlan::shared_bytes() const {
  return stages * (a_layout(*this).size() + b_layout(*this).size()) * itemsize(dtype);
}

MainLoop::MainLoop(const LoopPlan& plan) : plan_(plan) {
  set_workgroup_size(plan.threads());
  const DType word = is_half(plan.dtype) ? uint32 : plan.dtype;
  ring_ = shared_memory(word, plan.shared_bytes() / itemsize(word), {.name = "ring", .alignment = 128});
}

matrix::Accumulators MainLoop::multiply(const matrix::Tile& tile, const Loader& a, const Loader& b) const {
  const TileLayout a_tile = a_layout(plan_);
  const TileLayout b_tile = b_layout(plan_);
  const int stage_size = a_tile.size() + b_tile.size();
  const int depth = plan_.tile.depth;
  const Copier a_copier(a_tile, a, tile.row);
  const Copier b_copier(b_tile, b, tile.column);
  // A group is committed even when empty, so that a fixed count of them is always ahead.
  const auto fill = [&](const Expr& step, const Expr& stage) {
    when(step < tile.steps, [&] {
      const Expr first_k = (tile.first_step + step) * depth;
      a_copier.copy(ring_, stage * stage_size, first_k);
      b_copier.copy(ring_, stage * stage_size + a_tile.size(), first_k);
    });
    commit_copies();
  };

  const int warp_rows = plan_.tile.rows / plan_.warps_down;
  const int warp_columns = plan_.tile.columns / plan_.warps_across;
  const int row_blocks = warp_rows / 16;
  const int column_blocks = warp_columns / 8;
  const Expr warp = local_id() >> 5;
  const Expr first_row = warp / plan_.warps_across * warp_rows;
  const Expr first_column = warp % plan_.warps_across * warp_columns;
  const Vars sums = make_vars(row_blocks * column_blocks * 4, constant(0, compute_dtype(plan_.dtype)), "sum");

  for (int stage = 0; stage < plan_.stages - 1; ++stage) fill(stage, stage);
  const Var<int> stage(0, "stage");
  for (auto step : loop(0, tile.steps, 1, {.unroll = 1})) {
    wait_for_copies(plan_.stages - 2);
    barrier();
    const Expr a_start = stage * stage_size + a_tile.index(first_row, 0);
    const Expr b_start = stage * stage_size + a_tile.size() + b_tile.index(first_column, 0);
    for (int k = 0; k < depth; k += mma_depth(plan_.dtype)) {
      std::vector<Exprs> b_fragments;
      for (int column = 0; column < warp_columns; column += 16) {
        const Exprs both = load_fragments(ring_, b_tile, b_start + b_tile.index(column, k));
        b_fragments.push_back({both[0], both[2]});
        b_fragments.push_back({both[1], both[3]});
      }
      for (int i = 0; i < row_blocks; ++i) {
        const Exprs a_fragments = load_fragments(ring_, a_tile, a_start + a_tile.index(i * 16, k));
        for (int j = 0; j < column_blocks; ++j) {
          mma(plan_.dtype, std::span(sums).subspan((i * column_blocks + j) * 4, 4), a_fragments, b_fragments[j]);
        }
      }
      // The stage before this one is refilled once the tensor cores have work.
      if (k == 0) fill(step + (plan_.stages - 1), select(stage == 0, plan_.stages - 1, stage - 1));
    }
    stage = select(stage == plan_.stages - 1, 0, stage + 1);
  }
  barrier();

  matrix::Accumulators result{.run = 2};
  for (int j = 0; j < 2 * column_blocks; ++j) {
    result.columns.push_back(first_column + (lane_index() & 3) * 2 + (j / 2 * 8 + j % 2));
  }
  for (int i = 0; i < 2 * row_blocks; ++i) {
    result.rows.push_back(first_row + (lane_index() >> 2) + i * 8);
    for (int j = 0; j < 2 * column_blocks; ++j) {
      result.values.push_back(sums[(i / 2 * column_blocks + j / 2) * 4 + i % 2 * 2 + j % 2]);
    }
  }
  return result;
}

}  // namespace warploom::kernel::sm80
