#pragma once

#include <functional>

#include "warploom/kernel/matrix/loader.hpp"
#include "warploom/kernel/tiles/shared_tile.hpp"

namespace warploom::kernel::tiles {

/// 16 bytes of an operand's neighbours.
struct Chunk {
  /// Of the first, counted in elements. All 16 bytes are aligned and lie inside the array, even where none is wanted.
  Expr index;
  /// How many are wanted, as an int32; the rest are zeros.
  Expr count;
};

/// An operand that is copied a chunk at a time. A matrix unit's tile must have its dtype and its axis.
struct Chunks {
  /// Declared in the `word_dtype` of `dtype`.
  Buffer words{};
  DType dtype = float16;
  Along along = Along::k;
  /// Given a line, it returns the function from k to the chunk that starts there. What depends only on the line is thus
  /// computed outside the loop.
  std::function<std::function<Chunk(const Expr& k)>(const Expr& line)> line{};
  /// Whether a chunk may be wanted in part.
  bool ragged = false;
  /// A chunk takes only a few instructions to find.
  bool is_strided = false;
  /// From an element of one plane to the same in the next.
  Expr plane_stride = 0;
};

/// The copies by which the tensor memory accelerator (TMA) fills one tile after another along k.
struct Boxes {
  /// What arrives for each tile.
  Expr bytes;
  /// One thread starts them, and they are counted on the mbarrier.
  std::function<void(const SharedTile& destination, const Expr& k, const Expr& mbarrier)> load;
};

/// Where an operand's tiles come from, in one or more ways, of which the fastest comes last. Past the end of k it must
/// give zeros. Lines past its end may give anything.
struct GlobalTile {
  /// Any operand at all, an element at a time: misaligned, gathered or dequantised. `element` gets a line and a k.
  static GlobalTile computed(const std::function<Expr(const Expr& line, const Expr& k)>& element);
  /// One of a batch of matrices with any strides, an element at a time.
  static GlobalTile strided(const matrix::Matrix& operand, const matrix::Batch& batch = {});

  /// Tiles of 8- and 16-bit elements take only a `vector` of 1.
  matrix::Loader elements{};
  Chunks chunks{};
  /// Used where the tiles are `boxed`, and all of a pipeline's operands have it.
  std::function<Boxes(const Expr& first_line)> boxes{};
};

/// A tile's place in its operand.
struct TileSource {
  GlobalTile operand;
  Expr first_line = 0;
  Expr first_k = 0;
};

}  // namespace warploom::kernel::tiles
