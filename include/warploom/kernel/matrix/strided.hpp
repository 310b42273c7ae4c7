#pragma once

#include <string_view>

#include "warploom/kernel/matrix/tile.hpp"

// Batches of matrices in device memory. On the host each is an Array of four axes, [outer batch, inner batch, rows,
// columns], with any strides; an operand's rows are its lines, and its columns are k.
namespace warploom::kernel::matrix {

/// What a kernel knows of a Matrix while it is traced.
struct MatrixSpec {
  DType dtype = float32;
  /// Neighbours in memory lie down a column, not along a row.
  bool column_major = false;
  /// The stride between those neighbours is 1.
  bool dense = false;
  /// They come in aligned groups of this many, which no edge cuts.
  int vector = 1;
  auto operator<=>(const MatrixSpec&) const = default;

  /// Describes x, with vectors of at most `max_vector` elements, a power of two.
  static MatrixSpec of(const Array& x, int max_vector);
  /// For an operand.
  Along along() const { return column_major ? Along::lines : Along::k; }
};

class Matrix {
 public:
  Matrix() = default;
  /// These declare the parameters that `append` fills.
  static Matrix input(std::string_view name, const MatrixSpec& spec, DType index_dtype, BufferOptions options = {});
  static Matrix output(std::string_view name, const MatrixSpec& spec, DType index_dtype);
  static void append(Arguments& arguments, const Array& x);

  const MatrixSpec& spec() const { return spec_; }
  const Buffer& buffer() const { return buffer_; }
  const Expr& rows() const { return rows_; }
  const Expr& columns() const { return columns_; }

  /// An element's index in `buffer()` is the sum of these three.
  Expr batch_offset(const Batch& batch) const;
  Expr row_offset(const Expr& row) const;
  Expr column_offset(const Expr& column) const;

  /// `count` neighbours, at most a vector, in their compute dtype.
  Exprs load(const Expr& index, int count) const;
  /// Stores those of a thread's values that lie inside the matrix.
  void store(const Tile& tile, const Accumulators& values) const;

 private:
  Matrix(std::string_view name, const MatrixSpec& spec, DType index_dtype, const Buffer& buffer);

  MatrixSpec spec_;
  DType index_dtype_ = int32;
  Buffer buffer_;
  Expr rows_, columns_;
  Expr outer_stride_, inner_stride_, row_stride_, column_stride_;
};

}  // namespace warploom::kernel::matrix
