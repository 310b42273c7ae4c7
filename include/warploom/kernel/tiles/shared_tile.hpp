#pragma once

#include <algorithm>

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
  enum class Kind : std::uint8_t {
    /// Each row is followed by 16 bytes of padding.
    padded,
    /// The 16-byte chunks of each row are permuted, and longer rows are cut into slabs of 128 bytes, which follow each
    /// other.
    swizzled,
    /// Swizzled as TMA writes and wgmma reads. A row along lines is lengthened to whole slabs.
    boxed,
    /// Padded, for multiply-adds, with an element in each word. It is fastest along lines, and is filled from an
    /// operand of any dtype and axis.
    widened,
  };
  DType dtype = float16;
  /// Powers of two, but for the lines of a tile that only TMA fills. A matrix unit's row has at least 16 bytes.
  int lines = 0;
  int depth = 0;
  Along along = Along::k;
  Kind kind = Kind::padded;
  /// Tiles of one shape that follow each other.
  int planes = 1;
  /// Each even k and the next are the parts of a complex number. Along lines too, they lie side by side. No Sums read
  /// such a tile by themselves.
  bool complex = false;
  /// So many widened tiles have their rows side by side, as a pipeline's stages do. Only a column then varies in a
  /// thread's reads, which spares most of WebGPU's checks of bounds.
  int abreast = 1;
  auto operator<=>(const TileLayout&) const = default;

  /// Swizzled where the unit and the rows' length allow it.
  static TileLayout for_unit(const MatrixUnit& unit, int lines, int depth, Along along = Along::k);

  bool is_swizzled() const { return kind == Kind::swizzled || kind == Kind::boxed; }
  DType word() const { return kind == Kind::widened ? dtype : word_dtype(dtype); }
  int per_word() const { return itemsize(word()) / itemsize(dtype); }
  int row_count() const { return along == Along::k ? lines : complex ? depth / 2 : depth; }
  int row_bytes() const {
    const int bytes = (along == Along::k ? depth : complex ? 2 * lines : lines) * itemsize(dtype);
    return kind == Kind::boxed && along == Along::lines ? (bytes + 127) / 128 * 128 : bytes;
  }
  int slab_bytes() const { return std::min(row_bytes(), 128); }
  int pitch_bytes() const { return is_swizzled() ? row_bytes() : abreast * row_bytes() + 16; }
  int plane_bytes() const { return row_count() * pitch_bytes(); }
  int bytes() const { return planes * plane_bytes(); }
  int alignment() const { return kind == Kind::boxed ? 1024 : kind == Kind::widened ? 16 : 128; }
};

/// A view of a tile in shared memory.
struct SharedTile {
  /// Takes new shared memory for it.
  static SharedTile allocate(const TileLayout& layout, std::string_view name = "tile");

  TileLayout layout;
  /// Of words.
  Memory memory;
  /// It starts this many words and then bytes into `memory`.
  Expr first_word = 0;
  int more_bytes = 0;

  SharedTile plane(int index) const;
  /// The same elements, with lines and k exchanged.
  SharedTile transposed() const;
  /// The index in `memory` of the word that holds element (line + more_lines, k + more_k). The two constants cost
  /// nothing at run time. In a `swizzled` tile, the bits that they set must be clear in `line` and `k`.
  Expr word_index(const Expr& line, const Expr& k, int more_lines = 0, int more_k = 0) const;
  /// The same in bytes, for instructions that take an address: scaling the index would cost one more instruction.
  Expr byte_offset(const Expr& line, const Expr& k, int more_lines = 0, int more_k = 0) const;
};

/// One word of elements that are given in any dtype.
Expr pack_word(std::span<const Expr> elements, DType dtype);
/// One element of a word, in its compute dtype.
Expr unpack_word(const Expr& word, int position, DType dtype);

}  // namespace warploom::kernel::tiles
