#include "blocks/tiles/boxes.hpp"

#include "core/shape.hpp"
#include "runtime/view.hpp"

namespace warploom::kernel::tiles {
namespace {

Expr start_of(const SharedTile& tile) {
  return sm90::advance(tile.memory.address(), tile.first_word * itemsize(tile.memory.dtype()));
}

int offset_of(const TileLayout& layout, int line, int k) {
  const bool along_k = layout.along == Along::k;
  const int row = along_k ? line : k, byte = (along_k ? k : line) * itemsize(layout.dtype);
  const int slab = layout.slab_bytes();
  return (byte / slab * layout.row_count() + row) * slab + byte % slab;
}

}  // namespace

Expr address_of(const SharedTile& tile, int line, int k) {
  return sm90::advance(start_of(tile), tile.more_bytes + offset_of(tile.layout, line, k));
}

sm90::SharedOperand warpgroup_operand(const SharedTile& tile, const Expr& first_box, int more_lines, int k) {
  const TileLayout& layout = tile.layout;
  const int box_bytes = offset_of(layout, box_side, 0);
  return {sm90::advance(start_of(tile), first_box * box_bytes), tile.more_bytes + offset_of(layout, more_lines, k),
          layout.slab_bytes(), layout.along == Along::k ? 0 : box_bytes};
}

TensorMap map_boxes(const Array& x, const TensorMapOptions& options) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  strides[3] = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) continue;
    // TMA checks even a stride that it never uses.
    shape[axis] = 1;
    strides[axis] = round_up(shape[3], 16);
  }
  return {runtime::as_strided(x, shape, strides), options};
}

TensorMap map_matrices(const Array& x, int rows, int columns, int swizzle_bytes, bool round_to_tf32) {
  return map_boxes(x, {.box = {1, 1, rows, columns}, .swizzle_bytes = swizzle_bytes, .round_to_tf32 = round_to_tf32});
}

BoxCopier::BoxCopier(const std::vector<TileSource>& sources) : sources_(sources) {
  for (const TileSource& source : sources) {
    boxes_.push_back(source.operand.boxes ? source.operand.boxes(source.first_line) : Boxes{0, {}});
    bytes_ = bytes_ + boxes_.back().bytes;
  }
}

void BoxCopier::start(const std::vector<SharedTile>& tiles, const Expr& step, const Expr& mbarrier) const {
  sm90::arrive_expecting(mbarrier, bytes_);
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    if (boxes_[i].load) boxes_[i].load(tiles[i], sources_[i].first_k + step * tiles[i].layout.depth, mbarrier);
  }
}

void RingCursor::advance() const {
  const Expr wraps = index_ == stages_ - 1;
  parity_ = select(wraps, parity_ ^ 1, parity_);
  index_ = select(wraps, 0, index_ + 1);
}

void RingCursor::skip(const Expr& steps) const {
  const Expr place = index_ + steps;
  const Expr laps = place / stages_;
  parity_ = parity_ ^ (laps & 1);
  index_ = place - laps * stages_;
}

}  // namespace warploom::kernel::tiles
