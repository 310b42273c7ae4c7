#include "blocks/sm80/main_loop.hpp"

#include "blocks/sm80/instructions.hpp"

namespace warploom::kernel::sm80 {
namespace {

using matrix::Along;

/// One operand's tile within a stage. It lies as it does in global memory, but the 16-byte chunks within each 128 bytes
/// of a row are permuted, so that the elements of one fragment fall in different banks. Offsets count bytes.
struct TileLayout {
  DType dtype;
  Along along;
  int lines;
  int depth;

  int row_bytes() const { return (along == Along::k ? depth : lines) * itemsize(dtype); }
  int bytes() const { return lines * depth * itemsize(dtype); }

  /// Of the element that is `more_lines` and `more_k` past (line, k). What of those does not affect the permutation is
  /// added last, where it costs nothing.
  Expr offset(const Expr& line, const Expr& k, int more_lines = 0, int more_k = 0) const {
    const bool along_k = along == Along::k;
    const int more_rows = along_k ? more_lines : more_k;
    const int more_bytes = (along_k ? more_k : more_lines) * itemsize(dtype);
    // The threads that load together cover one chunk of 8 rows, or two chunks of 4 rows.
    const int period = is_half(dtype) || (dtype == float32 && along_k) ? 8 : 4;
    const Expr row = (along_k ? line : k) + more_rows % period;
    const Expr byte = (along_k ? k : line) * itemsize(dtype) + more_bytes % 128;
    const int rest = (more_rows - more_rows % period) * row_bytes() + more_bytes - more_bytes % 128;
    return row * row_bytes() + (byte ^ (row & (period - 1)) * (128 / period)) + rest;
  }
};

TileLayout a_layout(const LoopPlan& plan) { return {plan.dtype, plan.a, plan.tile.rows, plan.tile.depth}; }
TileLayout b_layout(const LoopPlan& plan) { return {plan.dtype, plan.b, plan.tile.columns, plan.tile.depth}; }

/// One thread's share of copying an operand's tile.
class Copier {
 public:
  Copier(const TileLayout& layout, const Loader& loader, const Expr& first_line) {
    const int chunks_per_row = layout.row_bytes() / 16;
    const Expr near = (local_id() & (chunks_per_row - 1)) * (16 / itemsize(layout.dtype));
    const Expr far = local_id() / chunks_per_row;
    for (int more = 0; more < layout.bytes() / layout.row_bytes(); more += workgroup_size() / chunks_per_row) {
      if (layout.along == Along::k) {
        pieces_.push_back({layout.offset(far, near, more, 0), near, loader(first_line + far + more)});
      } else {
        pieces_.push_back({layout.offset(near, far, 0, more), far + more, loader(first_line + near)});
      }
    }
  }

  void copy(const Expr& destination, const Expr& first_k) const {
    for (const Piece& piece : pieces_) {
      const Chunk chunk = piece.find(first_k + piece.k);
      copy_async(advance(destination, piece.offset), chunk.address, chunk.bytes);
    }
  }

 private:
  struct Piece {
    Expr offset;
    Expr k;
    std::function<Chunk(const Expr&)> find;
  };
  std::vector<Piece> pieces_;
};

/// A warp's view of one operand's tile in one stage.
struct WarpTile {
  TileLayout layout;
  Expr address;
  Expr first_line;

  /// The four quarters of 16 lines by one `mma_depth`, in the order in which mma wants them in registers: for a, both
  /// halves of the lines and then the next half of k, and for b, the other way round.
  Exprs fragments(int line, int k, bool lines_first) const {
    const Expr lane = lane_index();
    if (is_half(layout.dtype)) {
      const bool transposed = layout.along == Along::lines;
      const Expr line_half = lines_first ? lane & 8 : (lane >> 1) & 8;
      const Expr k_half = lines_first ? (lane >> 1) & 8 : lane & 8;
      const Expr offset = layout.offset(first_line + line_half + (lane & (transposed ? 0 : 7)),
                                        k_half + (lane & (transposed ? 7 : 0)), line, k);
      return load_matrices(advance(address, offset), transposed);
    }
    Exprs values;
    for (int i = 0; i < 4; ++i) {
      const Expr offset = layout.offset(first_line + (lane >> 2), lane & 3, line + 8 * (lines_first ? i % 2 : i / 2),
                                        k + 4 * (lines_first ? i / 2 : i % 2));
      values.push_back(load_shared(advance(address, offset), layout.dtype));
      if (layout.dtype == float32) values.back() = round_to_tf32(values.back());
    }
    return values;
  }
};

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

int LoopPlan::shared_bytes() const { return stages * (a_layout(*this).bytes() + b_layout(*this).bytes()); }

MainLoop::MainLoop(const LoopPlan& plan) : plan_(plan) {
  set_workgroup_size(plan.threads());
  ring_ = shared_memory(uint32, plan.shared_bytes() / 4, {.name = "ring", .alignment = 128});
}

matrix::Accumulators MainLoop::multiply(const matrix::Tile& tile, const Loader& a, const Loader& b) const {
  const TileLayout a_tile = a_layout(plan_);
  const TileLayout b_tile = b_layout(plan_);
  const auto address_of = [&](const Expr& stage) {
    return advance(ring_.address(), stage * (a_tile.bytes() + b_tile.bytes()));
  };
  const int depth = plan_.tile.depth;
  const Copier a_copier(a_tile, a, tile.row);
  const Copier b_copier(b_tile, b, tile.column);
  // A group is committed even when empty, so that a fixed count of them is always ahead.
  const auto fill = [&](const Expr& step, const Expr& stage) {
    when(step < tile.steps, [&] {
      const Expr first_k = (tile.first_step + step) * depth;
      a_copier.copy(address_of(stage), first_k);
      b_copier.copy(address_of(stage) + a_tile.bytes(), first_k);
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
    const WarpTile a_rows{a_tile, address_of(stage), first_row};
    const WarpTile b_columns{b_tile, address_of(stage) + a_tile.bytes(), first_column};
    for (int k = 0; k < depth; k += mma_depth(plan_.dtype)) {
      Exprs b_fragments;
      for (int column = 0; column < warp_columns; column += 16) {
        const Exprs more = b_columns.fragments(column, k, false);
        b_fragments.insert(b_fragments.end(), more.begin(), more.end());
      }
      for (int i = 0; i < row_blocks; ++i) {
        const Exprs a_fragments = a_rows.fragments(i * 16, k, true);
        for (int j = 0; j < column_blocks; ++j) {
          mma(plan_.dtype, std::span(sums).subspan((i * column_blocks + j) * 4, 4), a_fragments,
              std::span(b_fragments).subspan(j * 2, 2));
        }
      }
      // The stage before this one is refilled once the tensor cores have work.
      if (k == 0) fill(step + (plan_.stages - 1), select(stage == 0, plan_.stages - 1, stage - 1));
    }
    stage = select(stage == plan_.stages - 1, 0, stage + 1);
  }
  barrier();

  Exprs first_rows;
  for (int i = 0; i < row_blocks; ++i) first_rows.push_back(first_row + 16 * i);
  return accumulators_of(read(sums), first_rows, first_column);
}

}  // namespace warploom::kernel::sm80
