// The ops that rest on unitary factors: QR, eigenvalues and singular values.
#include <algorithm>

#include "core/require.hpp"
#include "ops/linalg/batch.hpp"
#include "ops/linalg/factor.hpp"
#include "ops/linalg/matrices.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/linalg.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/matmul.hpp"
#include "warploom/sort.hpp"
#include "warploom/views.hpp"

namespace warploom::linalg {
namespace {

using namespace ops::matrices;

Array no_values(const Array& a) {
  return empty({a.shape(0), std::min(a.shape(1), a.shape(2))}, {real_dtype(a.dtype()), a.device()});
}

Array rows_in(const Array& order, const Array& x) { return take_along_axis(x, expand_dims(order, 2), {1}); }

/// With a = Q R and Z R = S Vh, U is Q Zᴴ. Jacobi's method needs fewer sweeps on R's rows than on a's columns.
Svd svd_of_tall(const Array& a, bool is_full) {
  const std::int64_t batch = a.shape(0), m = a.shape(1), n = a.shape(2), u_columns = is_full ? m : n;
  if (a.size() == 0) return {identities(batch, m, u_columns, a), no_values(a), identities(batch, n, n, a)};
  const QrFactors factors = qr_factor(a, u_columns);
  const Rotated rotated = orthogonalize_rows(factors.r);
  const Array order = argsort(rotated.values, {.descending = true});
  const Array leading = factors.q.slice(2, 0, n), rotation = adjoint(rows_in(order, rotated.rotation));
  matmul(leading, rotation, {.out = leading});
  // Dividing by S would leave the rows of tiny singular values as noise. QR makes them orthonormal too.
  const QrFactors directions = qr_factor(adjoint(rows_in(order, rotated.rows)), n);
  const Array is_reversed = expand_dims(real(diagonal(directions.r)), 1) < 0;
  return {factors.q, take_along_axis(rotated.values, order), adjoint(where(is_reversed, -directions.q, directions.q))};
}

Svd decompose(std::string_view op, const Array& x, bool is_full) {
  const Array a = as_batch(op, x);
  const bool is_wide = a.shape(1) < a.shape(2);
  Svd result = svd_of_tall(is_wide ? matrix_transpose(a) : a, is_full);
  if (is_wide) result = {matrix_transpose(result.Vh), result.S, matrix_transpose(result.U)};
  const Shape batch = batch_shape(x);
  return {unbatched(result.U, batch), unbatched(result.S, batch), unbatched(result.Vh, batch)};
}

Array singular_values(std::string_view op, const Array& x) {
  const Array a = as_batch(op, x);
  if (a.size() == 0) return unbatched(no_values(a), batch_shape(x));
  const Array r = qr_factor(a.shape(1) < a.shape(2) ? matrix_transpose(a) : a, 0).r;
  return unbatched(sort(orthogonalize_rows(r).values, {.descending = true}), batch_shape(x));
}

/// Which of x's singular values count.
Array are_significant(const Array& x, const Array& values, const std::optional<Operand>& rtol) {
  const auto longer = static_cast<double>(std::max(x.shape(-2), x.shape(-1)));
  const double epsilon = epsilon_of(values.dtype());
  Operand share = rtol.value_or(longer * epsilon);
  // As in LAPACK, a negative tolerance stands for epsilon.
  if (share.is_array()) {
    share = expand_dims(where(share.array() < 0, epsilon, share.array()), -1);
  } else if (share.number().real() < 0) {
    share = epsilon;
  }
  return values > values.slice(-1, 0, 1) * share;
}

/// The reduced factors, with each singular value that counts inverted, and the others zero.
struct Inverted {
  Inverted(std::string_view op, const Array& x, const std::optional<Operand>& rtol)
      : factors(decompose(op, x, false)),
        counts(are_significant(x, factors.S, rtol)),
        inverses(expand_dims(where(counts, 1 / factors.S, 0), -1)) {}

  Svd factors;
  Array counts;
  /// As a column.
  Array inverses;
};

}  // namespace

Qr qr(const Array& x, const QrOptions& options) {
  constexpr std::string_view op = "linalg.qr";
  const runtime::OpEntry entry(op, x, options.mode);
  if (entry) return {entry.result(0), entry.result(1)};
  require(options.mode == "reduced" || options.mode == "complete", "{}: mode is reduced or complete, not '{}'", op,
          options.mode);
  const Array a = as_batch(op, x);
  const std::int64_t m = a.shape(1), n = a.shape(2), inner = options.mode == "complete" ? m : std::min(m, n);
  QrFactors factors = a.size() > 0 ? qr_factor(a, inner)
                                   : QrFactors{identities(a.shape(0), m, inner, a), empty_like(a.slice(1, 0, inner))};
  if (factors.r.shape(1) < inner) factors.r = pad(factors.r, {0, 0, 0, inner - n, 0, 0});
  return {unbatched(factors.q, batch_shape(x)), unbatched(factors.r, batch_shape(x))};
}

Eigh eigh(const Array& x) {
  constexpr std::string_view op = "linalg.eigh";
  const runtime::OpEntry entry(op, x);
  if (entry) return {entry.result(0), entry.result(1)};
  require_square(op, x);
  const Array a = as_batch(op, x);
  const Shape batch = batch_shape(x);
  if (a.size() == 0) return {unbatched(no_values(a), batch), unbatched(empty_like(a), batch)};
  const Rotated rotated = diagonalize(a);
  const Array order = argsort(rotated.values);
  return {unbatched(take_along_axis(rotated.values, order), batch),
          unbatched(adjoint(rows_in(order, rotated.rotation)), batch)};
}

Array eigvalsh(const Array& x) {
  constexpr std::string_view op = "linalg.eigvalsh";
  const runtime::OpEntry entry(op, x);
  if (entry) return entry.result();
  require_square(op, x);
  const Array a = as_batch(op, x);
  return unbatched(a.size() == 0 ? no_values(a) : sort(diagonalize(a).values), batch_shape(x));
}

Svd svd(const Array& x, const SvdOptions& options) {
  const runtime::OpEntry entry("linalg.svd", x, options.full_matrices);
  if (entry) return {entry.result(0), entry.result(1), entry.result(2)};
  return decompose("linalg.svd", x, options.full_matrices);
}

Array svdvals(const Array& x) {
  const runtime::OpEntry entry("linalg.svdvals", x);
  return entry ? entry.result() : singular_values("linalg.svdvals", x);
}

Array matrix_rank(const Array& x, const RankOptions& options) {
  const runtime::OpEntry entry("linalg.matrix_rank", x, options.rtol);
  if (entry) return entry.result();
  return sum(are_significant(x, singular_values("linalg.matrix_rank", x), options.rtol), {.axis = -1});
}

Array pinv(const Array& x, const RankOptions& options) {
  const runtime::OpEntry entry("linalg.pinv", x, options.rtol);
  if (entry) return entry.result();
  const Inverted inverted("linalg.pinv", x, options.rtol);
  return matmul(adjoint(inverted.factors.Vh), inverted.inverses * adjoint(inverted.factors.U));
}

Lstsq lstsq(const Array& a, const Array& b, const LstsqOptions& options) {
  constexpr std::string_view op = "linalg.lstsq";
  const runtime::OpEntry entry(op, a, b, options.rcond);
  if (entry) return {entry.result(0), entry.result(1), entry.result(2), entry.result(3)};
  const System system(op, a, b);
  const Inverted inverted(op, system.a, options.rcond);
  const auto& [u, values, vh] = inverted.factors;
  const Array x = matmul(adjoint(vh), inverted.inverses * matmul(adjoint(u), system.b));
  const Array residuals = square(norm(matmul(system.a, x) - system.b, {.axis = -2}));
  return {system.like_b(x), residuals, sum(inverted.counts, {.axis = -1}), values};
}

}  // namespace warploom::linalg
