#pragma once

#include "warploom/array.hpp"

// The factorisations, on batches as matrices.hpp describes them. None changes its argument.
namespace warploom::ops::matrices {

/// From the lower triangle. Where x is not positive definite, a diagonal element is not positive.
Array cholesky_factor(const Array& x);

struct Lu {
  /// U, and below the diagonal L, whose own diagonal is ones.
  Array factors;
  /// [batch, n], int32: at step k, row k changed places with this one.
  Array pivots;
};
Lu lu_factor(const Array& x);

/// Whether one kernel takes a x = b from the factorisation to a solution like this one.
bool solves_on_chip(const Array& x);
/// A singular matrix gives NaN, and sets the fault flag.
void solve_on_chip(const Array& a, const Array& b, const Array& x, const Array& fault);

/// For a panel Q of orthonormal columns: the factors of Q - S, without pivoting. S has a sign on its diagonal, opposite
/// to that of the pivot, which therefore is 1 or more in size.
Array shifted_lu_factors(const Array& q);

/// Makes the swaps of the steps from `first` to short of `last` in x's rows.
void swap_rows(const Array& x, const Array& pivots, std::int64_t first, std::int64_t last);

struct Triangle {
  bool is_lower = true;
  bool has_unit_diagonal = false;
};
/// Writes the solution of a x = b to x. It may overwrite b.
void substitute(const Array& a, Triangle triangle, const Array& b, const Array& x);

struct QrFactors {
  Array q;
  /// [batch, min(m, n), n].
  Array r;
};
/// With this many columns of Q: none, or from min(m, n) to m.
QrFactors qr_factor(const Array& x, std::int64_t q_columns);

/// What Jacobi's method gives. The values are in no order.
struct Rotated {
  /// [batch, n]: eigenvalues, or singular values.
  Array values;
  /// The unitary Z.
  Array rotation;
  /// A multiple of Z x, from `orthogonalize_rows` alone.
  Array rows{};
};
/// For the Hermitian matrix in x's lower triangle, makes Z x Zᴴ diagonal.
Rotated diagonalize(const Array& x);
/// For a square x, makes the rows of Z x orthogonal. The values are their lengths.
Rotated orthogonalize_rows(const Array& x);

}  // namespace warploom::ops::matrices
