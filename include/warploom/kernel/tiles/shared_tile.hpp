#pragma once

#include "warploom/kernel/matrix/tile.hpp"
#include "warploom/kernel/tiles/unit.hpp"

// A product is `sums[row, column] += a[row, k] * b[column, k]`, so both operands are indexed by (line, k): a line is a
// row for a, and a column for b.
namespace warploom::kernel::tiles {

using matrix::Along;

/// Tiles are held in words: uint32 for narrow elements, which are packed lowest first, and otherwise the element
/// itself.
constexpr DType word_dtype(DType element) { return itemsize(element) < 4 ? uint32 : element; }
constexpr int elements_per_word(DType element) { return itemsize(word_dtype(element)) / itemsize(element); }

/// How an operand's tile lies in shared memory: in rows that run along one axis, swizzled or padded so that a
/// fragment's elements fall in different banks.
struct TileLayout {
  DType dtype = float16;
  /// Powers of two. A row has at least 16 bytes.
  int lines = 0;
  int depth = 0;
  Along along = Along::k;
  /// The 16-byte chunks of each row are permuted, and longer rows are cut into slabs of 128 bytes, which follow each
  /// other. Otherwise each row is followed by 16 bytes of padding.
  bool swizzled = false;
  /// It is read by sums that are `by_warpgroups`. Both sides are then at least 64.
  bool feeds_warpgroups = false;
  auto operator<=>(const TileLayout&) const = default;

  /// Swizzled where the unit and the rows' length allow it.
  static TileLayout for_unit(const MatrixUnit& unit, int lines, int depth, Along along = Along::k);

  int row_count() const { return along == Along::k ? lines : depth; }
  int row_bytes() const { return (along == Along::k ? depth : lines) * itemsize(dtype); }
  int pitch_bytes() const { return row_bytes() + (swizzled ? 0 : 16); }
  int bytes() const { return row_count() * pitch_bytes(); }
  int alignment() const { return feeds_warpgroups ? 1024 : 128; }
};

/// A view of a tile in shared memory.
struct SharedTile {
  /// Takes new shared memory for it.
  static SharedTile allocate(const TileLayout& layout, std::string_view name = "tile");

  TileLayout layout;
  /// Of words.
  Memory memory;
  Expr first_word = 0;

  /// The same elements, with lines and k exchanged.
  SharedTile transposed() const;
  /// The index in `memory` of the word that holds element (line + more_lines, k + more_k). The two constants cost
  /// nothing at run time; the bits that they set must be clear in `line` and `k`.
  Expr word_index(const Expr& line, const Expr& k, int more_lines = 0, int more_k = 0) const;
  /// The same in bytes, for instructions that take an address: scaling the index would cost one more instruction.
  Expr byte_offset(const Expr& line, const Expr& k, int more_lines = 0, int more_k = 0) const;
};

/// One word of elements that are given in any dtype.
Expr pack_word(std::span<const Expr> elements, DType dtype);
/// One element of a word, in its compute dtype.
Expr unpack_word(const Expr& word, int position, DType dtype);

}  // namespace warploom::kernel::tiles
