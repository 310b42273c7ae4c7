#pragma once

#include <functional>

#include "warploom/kernel/matrix/strided.hpp"
#include "warploom/kernel/tiles/shared_tile.hpp"

namespace warploom::kernel::tiles {

/// 16 bytes of an operand: neighbours along its tile's rows.
struct Chunk {
  /// Of the first, counted in elements. All 16 bytes are aligned and lie inside the array, even where none is wanted.
  Expr index;
  /// How many are wanted, as an int32; the rest are zeros.
  Expr count;
};

/// 64 lines by 64 of k, as a TensorMap with a swizzle of 128 bytes describes them.
struct Box {
  Expr map;
  Exprs coordinates;
};

/// Where an operand's tiles come from. Past the end of k it must give zeros. Lines past its end may give anything.
struct GlobalTile {
  /// Any operand at all, an element at a time: misaligned, gathered or dequantised. `element` gets a line and a k.
  static GlobalTile computed(std::function<Expr(const Expr& line, const Expr& k)> element);
  /// One of a batch of matrices with any strides, an element at a time.
  static GlobalTile strided(const matrix::Matrix& operand, const matrix::Batch& batch = {});

  /// For an operand that is copied a chunk at a time, which is far faster: its buffer, declared in `word_dtype`.
  Buffer words{};
  /// Given a line, it returns the function from k to the chunk that starts there. What depends only on the line is thus
  /// computed outside the loop.
  std::function<std::function<Chunk(const Expr& k)>(const Expr& line)> chunks{};
  /// Whether a chunk may be wanted in part.
  bool ragged = false;
  /// A chunk takes only a few instructions to find, so that they can go among the products.
  bool is_strided = false;

  /// Set instead of those.
  std::function<Expr(const Expr& line, const Expr& k)> element{};
  /// May be set as well. A pipeline for warpgroups whose operands all have it copies by TMA, which is faster still.
  std::function<Box(const Expr& line, const Expr& k)> box{};
};

/// A batch of matrices whose rows start at multiples of 16 bytes, so that they can be copied in chunks. On the host it
/// is an Array of four axes, [outer batch, inner batch, lines, k].
class PackedOperand {
 public:
  struct Spec {
    DType dtype = float16;
    Along along = Along::k;
    bool ragged = false;
    bool has_boxes = false;
    auto operator<=>(const Spec&) const = default;
  };

  /// Appends x, or a packed copy if it needs one, to a launch's arguments, and describes it.
  static Spec append(Arguments& arguments, const Array& x, Along along);
  /// Declares the parameters that `append` fills.
  PackedOperand(std::string_view name, const Spec& spec, DType index_dtype = int32);

  const Expr& lines() const { return matrix_.rows(); }
  const Expr& depth() const { return matrix_.columns(); }
  GlobalTile tile(const matrix::Batch& batch = {}) const;

 private:
  Spec spec_;
  matrix::Matrix matrix_;
  Expr map_;
};

}  // namespace warploom::kernel::tiles
