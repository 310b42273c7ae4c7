#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "warploom/operand.hpp"
#include "warploom/reduce.hpp"

// Linear algebra on the last two axes; the others are a batch. Factorisations work in float32, float64 or their complex
// dtypes: 16-bit floats become float32, and integers `default_dtype()`.
//
// A matrix that is singular or indefinite where it may not be gives NaN, for that matrix alone, and the next wait on
// the device throws InvalidArgument.
namespace warploom::linalg {

struct CholeskyOptions {
  bool upper = false;
};

/// The lower triangular L with L Lᴴ = x, from x's lower triangle; with `upper`, Lᴴ from its upper one.
Array cholesky(const Array& x, const CholeskyOptions& options = {});

/// The x with a x = b, by LU factorisation with row pivoting. b is one vector, or matrices whose batch broadcasts.
Array solve(const Array& a, const Array& b);

struct SolveTriangularOptions {
  /// Which triangle of a is read.
  bool lower = false;
  /// Takes the diagonal to be ones, without reading it.
  bool unit_diagonal = false;
};

/// As `solve`, by substitution.
Array solve_triangular(const Array& a, const Array& b, const SolveTriangularOptions& options = {});

Array inv(const Array& x);
Array det(const Array& x);

struct Slogdet {
  /// Of size 1, or 0 for a singular matrix.
  Array sign;
  Array logabsdet;
};
Slogdet slogdet(const Array& x);

struct QrOptions {
  /// "reduced" gives Q min(m, n) columns, and "complete" makes it square.
  std::string mode = "reduced";
};
struct Qr {
  Array Q, R;
};
Qr qr(const Array& x, const QrOptions& options = {});

struct Eigh {
  /// Real and ascending.
  Array eigenvalues;
  /// Its columns.
  Array eigenvectors;
};
/// Of a symmetric or Hermitian matrix, from its lower triangle.
Eigh eigh(const Array& x);
Array eigvalsh(const Array& x);

struct SvdOptions {
  /// Makes U and Vh square; otherwise each has min(m, n) vectors.
  bool full_matrices = true;
};
struct Svd {
  /// S is real and descending.
  Array U, S, Vh;
};
Svd svd(const Array& x, const SvdOptions& options = {});
Array svdvals(const Array& x);

struct RankOptions {
  /// Singular values up to this share of the greatest count as zero: by default max(m, n) times the dtype's epsilon.
  /// An array broadcasts against the batch.
  std::optional<Operand> rtol{};
};
Array pinv(const Array& x, const RankOptions& options = {});
/// As int64.
Array matrix_rank(const Array& x, const RankOptions& options = {});

struct LstsqOptions {
  /// As `rtol` above.
  std::optional<Operand> rcond{};
};
struct Lstsq {
  Array solution;
  /// For each column of b, the sum of the squared errors.
  Array residuals;
  Array rank, singular_values;
};
/// The least x among those that minimise |a x - b|. b is as for `solve`.
Lstsq lstsq(const Array& a, const Array& b, const LstsqOptions& options = {});

/// A negative power is that of the inverse.
Array matrix_power(const Array& x, std::int64_t n);

struct MatrixNormOptions {
  bool keepdims = false;
  /// "fro", "nuc", or 1, 2 or infinity with either sign.
  std::variant<std::string, double> ord = "fro";
};
Array matrix_norm(const Array& x, const MatrixNormOptions& options = {});
/// As `warploom::norm`, of any order. Order 0 counts what is not zero.
Array vector_norm(const Array& x, const NormOptions& options = {});

struct DiagonalOptions {
  /// Positive is above the main diagonal.
  std::int64_t offset = 0;
};
/// A view.
Array diagonal(const Array& x, const DiagonalOptions& options = {});

struct TraceOptions {
  std::int64_t offset = 0;
  std::optional<DType> dtype{};
};
Array trace(const Array& x, const TraceOptions& options = {});

struct CrossOptions {
  int axis = -1;
};
/// Of vectors of three elements; the other axes broadcast.
Array cross(const Array& a, const Array& b, const CrossOptions& options = {});
/// Of two 1-D arrays.
Array outer(const Array& a, const Array& b);

}  // namespace warploom::linalg
