#pragma once

#include <string_view>

#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/language.hpp"

// What the factorisations share. Below the public functions in this folder, a batch of matrices is always an array
// [batch, rows, columns] of float32, float64 or a complex dtype, with any strides and no empty axis.
//
// Each factorisation has a kernel for a panel or block that fits a workgroup, and builds larger ones from that and
// `gemm`. Results go to other arrays than the one that is being reduced, since `gemm` would copy operands that overlap.
namespace warploom::ops::matrices {

using namespace kernel;

/// A batch of matrices as a kernel's parameters.
class Matrices {
 public:
  /// These declare the parameters that `append` fills.
  static Matrices in(const std::string& name, DType dtype, DType index_dtype);
  static Matrices out(const std::string& name, DType dtype, DType index_dtype);
  static void append(Arguments& arguments, const Array& x);

  Expr load(const Expr& matrix, const Expr& row, const Expr& column) const;
  /// Zero unless `is_present`.
  Expr load_if(const Expr& is_present, const Expr& matrix, const Expr& row, const Expr& column) const;
  void store(const Expr& matrix, const Expr& row, const Expr& column, const Expr& value) const;

 private:
  Matrices(const Buffer& buffer, const std::string& name, DType index_dtype);
  Expr offset(const Expr& matrix, const Expr& row, const Expr& column) const;

  Buffer buffer_;
  Exprs strides_;
};

/// The share of a launch that one team takes: a part of one matrix. Declares the parameters `matrices` and `parts`.
struct Share {
  explicit Share(int team_size);

  Team team;
  Expr member, parts, matrix, part;
  /// False for the spare teams of the last workgroup, which must touch no array.
  Expr is_active;
};

/// The threads of a workgroup whose teams have this size, and how many such workgroups these shares need.
int threads_for(int team_size);
std::int64_t workgroups_for(std::int64_t shares, int team_size);

/// The greatest power of two, up to `most`, for which `elements(size)` of x's dtype leave room in shared memory.
int largest_fitting(const Array& x, int most, const std::function<int(int)>& elements);
/// The columns of the panels in which x is factorised.
int panel_width(const Array& x);
double epsilon_of(DType dtype);
double smallest_normal_of(DType dtype);

Expr squared_magnitude(const Expr& x);
/// In both parts of a complex number.
Expr nan_of(DType dtype);

/// Rows and columns from the first of each pair to short of the second.
using Range = std::pair<std::int64_t, std::int64_t>;
Array block(const Array& x, Range rows, Range columns);
/// The conjugate transpose: a view of real matrices, and a copy of complex ones.
Array adjoint(const Array& x);
Array identities(std::int64_t batch, std::int64_t rows, std::int64_t columns, const Array& like);
/// c -= a b.
void subtract_product(const Array& c, const Array& a, const Array& b);
/// Where a recursive algorithm cuts a length that is over `unit`: near the middle, at a multiple of it.
std::int64_t split_point(std::int64_t length, int unit);
/// The power of two that brings the greatest element along these axes near 1, or NaN if any is not finite. Keeps the
/// axes.
Array power_of_two_scale(const Array& x, const Dims& axes);

}  // namespace warploom::ops::matrices
