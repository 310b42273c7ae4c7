#include "warploom/kernel/tiles/shared_tile.hpp"

#include <algorithm>
#include <bit>

#include "core/require.hpp"

namespace warploom::kernel::tiles {
namespace {

using Kind = TileLayout::Kind;

/// Where an element lies, in units of a byte or of a word.
Expr offset_in(int unit_bytes, const SharedTile& tile, const Expr& line, const Expr& k, int more_lines, int more_k) {
  const TileLayout& layout = tile.layout;
  const bool along_k = layout.along == Along::k, is_boxed = layout.kind == Kind::boxed;
  const bool pairs_k = layout.complex && !along_k;
  const int size = itemsize(layout.dtype);
  const int pitch = layout.pitch_bytes() / unit_bytes;
  const int more_rows = along_k ? more_lines : more_k;
  const int more_units = (along_k ? more_k : pairs_k ? 2 * more_lines : more_lines) * size / unit_bytes;
  const Expr row = along_k ? line : pairs_k ? k >> 1 : k;
  const Expr element = along_k ? k : pairs_k ? line * 2 + (k & 1) : line;
  const Expr in_row = size >= unit_bytes ? element * (size / unit_bytes)
                                         : element >> std::countr_zero(static_cast<unsigned>(unit_bytes / size));
  const Expr start = tile.first_word * (itemsize(tile.memory.dtype()) / unit_bytes) + tile.more_bytes / unit_bytes;
  if (layout.kind == Kind::widened) {
    // How these terms are grouped changes a compiler's schedule. On an H100 the other grouping costs a product 5% in
    // OpenCL, 6% in WebGPU and up to 25% in CUDA.
    return target().backend == "opencl" ? (start + more_rows * pitch) + (row * pitch + (in_row + more_units))
                                        : start + row * pitch + in_row + (more_rows * pitch + more_units);
  }
  if (!layout.is_swizzled()) return start + (row * pitch + in_row) + (more_rows * pitch + more_units);

  // The threads that load together cover one chunk of 8 rows or, if elements are wide, two chunks of 4 rows. Rows of 64
  // bytes share the 128 bytes of the banks in pairs.
  const int banks = 128 / unit_bytes;
  const int period = is_boxed || size < 4 || (size == 4 && along_k) ? 8 : 4;
  const Expr near_row = row + more_rows % period;
  const Expr shift = pitch < banks ? (near_row & 6) * (banks / 16) : (near_row & (period - 1)) * (banks / period);
  const int slab_pitch = std::min(pitch, banks), rows = layout.row_count();
  // A warp's lines of wide elements may start anywhere in a slab, so the constant may carry into the next.
  const int carried = is_boxed && size >= 4 ? more_units % banks : 0;
  const Expr near = in_row + carried;
  const Expr slab = pitch > banks ? start + (near & -banks) * rows : start;
  const Expr in_slab = pitch > banks ? near & (banks - 1) : near;
  const int rest = (more_rows - more_rows % period) * slab_pitch + (more_units - more_units % banks) * rows;
  return slab + (near_row * slab_pitch + ((in_slab + (more_units % banks - carried)) ^ shift)) + rest;
}

}  // namespace

TileLayout TileLayout::for_unit(const MatrixUnit& unit, int lines, int depth, Along along) {
  TileLayout layout{unit.operand_dtype, lines, depth, along};
  require(std::has_single_bit(static_cast<unsigned>(lines)) && std::has_single_bit(static_cast<unsigned>(depth)) &&
              layout.row_bytes() >= 16,
          "tiles: a tile's sides are powers of two, and its rows have at least 16 bytes; got {} by {} of {}", lines,
          depth, layout.dtype);
  if (unit.kind == MatrixUnit::Kind::multiply_add) {
    layout.kind = Kind::widened;
  } else if (unit.kind != MatrixUnit::Kind::opaque && layout.row_bytes() >= (itemsize(layout.dtype) < 4 ? 64 : 128)) {
    // An opaque unit is told only a stride.
    layout.kind = Kind::swizzled;
  }
  return layout;
}

SharedTile SharedTile::allocate(const TileLayout& layout, std::string_view name) {
  const DType word = layout.word();
  return {layout,
          shared_memory(word, layout.bytes() / itemsize(word), {.name = name, .alignment = layout.alignment()})};
}

SharedTile SharedTile::plane(int index) const {
  SharedTile view = *this;
  view.layout.planes = 1;
  view.more_bytes += index * layout.plane_bytes();
  return view;
}

SharedTile SharedTile::transposed() const {
  SharedTile view = *this;
  std::swap(view.layout.lines, view.layout.depth);
  view.layout.along = layout.along == Along::k ? Along::lines : Along::k;
  return view;
}

Expr SharedTile::word_index(const Expr& line, const Expr& k, int more_lines, int more_k) const {
  return offset_in(itemsize(memory.dtype()), *this, line, k, more_lines, more_k);
}

Expr SharedTile::byte_offset(const Expr& line, const Expr& k, int more_lines, int more_k) const {
  return offset_in(1, *this, line, k, more_lines, more_k);
}

Expr pack_word(std::span<const Expr> elements, DType dtype) {
  if (is_half(dtype)) return pack_halves(cast(elements[0], float32), cast(elements[1], float32), dtype);
  if (dtype != int8) return cast(elements[0], dtype);
  Expr word = constant(0, uint32);
  for (int i = 0; i < 4; ++i) word = word | (bitcast(cast(elements[i], int32), uint32) & 0xff) << 8 * i;
  return word;
}

Expr unpack_word(const Expr& word, int position, DType dtype) {
  if (is_half(dtype)) return unpack_half(word, position, dtype);
  return dtype == int8 ? bitcast(word << 8 * (3 - position), int32) >> 24 : word;
}

}  // namespace warploom::kernel::tiles
