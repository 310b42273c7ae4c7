// The ops that rest on elimination.
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/linalg/batch.hpp"
#include "ops/linalg/factor.hpp"
#include "ops/linalg/matrices.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/linalg.hpp"
#include "warploom/standard_math.hpp"
#include "warploom/views.hpp"

namespace warploom::linalg {
namespace {

using namespace ops::matrices;

struct FailureSpec {
  DType dtype, index_dtype;
  int team;
  auto operator<=>(const FailureSpec&) const = default;
};

/// Each team looks at the whole diagonal, and would fill its part of the result.
void failure_kernel(const FailureSpec& spec) {
  const Share share(spec.team);
  const Expr n = select(share.is_active, scalar("n", int32), 0), columns = scalar("columns", int32);
  const Matrices triangle = Matrices::in("diagonal", spec.dtype, spec.index_dtype);
  const Matrices result = Matrices::out("result", spec.dtype, spec.index_dtype);
  const Buffer fault = output("fault", int32);
  const Var<int> zeros(0, "zeros");
  for (auto i : loop(share.member, n, spec.team)) zeros += cast(triangle.load(share.matrix, 0, i) == 0, int32);
  when(team_sum(share.team, zeros) > 0, [&] {
    fault.store(0, 1);
    const Expr nan = nan_of(spec.dtype);
    for (auto row : loop(share.part, n, share.parts)) {
      for (auto column : loop(share.member, columns, spec.team)) result.store(share.matrix, row, column, nan);
    }
  });
}

/// Where a triangular factor has a zero on its diagonal, fills that matrix of the result with NaN and raises a fault.
void mark_failures(const Array& triangle, const Array& result, const std::string& message) {
  const std::int64_t n = result.shape(1), parts = ceil_div(n * result.shape(2), 1 << 18);
  const int team = n <= 64 ? 8 : 256;
  const Array pivots = expand_dims(diagonal(triangle), 1);
  Arguments arguments{result.shape(0), parts, n, result.shape(2)};
  Matrices::append(arguments, runtime::may_overlap(pivots, result) ? copy(pivots) : pivots);
  Matrices::append(arguments, result);
  arguments.emplace_back(runtime::fault_flag(result.device(), message));
  Kernel("mark_failures", failure_kernel)
      .launch(result.device(), {result.dtype(), ops::index_dtype({triangle, result}), team},
              workgroups_for(result.shape(0) * parts, team), arguments);
}

/// x, whose last `own_axes` axes are not the batch's, with one first axis for this broadcast batch.
Array spread(const Array& x, int own_axes, const Shape& batch) {
  Shape shape = batch, flat{-1};
  for (int axis = -own_axes; axis < 0; ++axis) {
    shape.push_back(x.shape(axis));
    flat.push_back(x.shape(axis));
  }
  return reshape(broadcast_to(x, shape), flat);
}

Array empty_solution(const System& system) {
  return empty({element_count("linalg", system.batch), system.b.shape(-2), system.b.shape(-1)},
               {system.b.dtype(), system.b.device()});
}

Array solve_by_lu(std::string_view op, const System& system) {
  const Array x = empty_solution(system);
  const std::string singular = fmt::format("{}: a matrix is singular", op);
  if (x.size() > 0 && solves_on_chip(x)) {
    const Array a = spread(system.a, 2, system.batch), b = spread(system.b, 2, system.batch);
    solve_on_chip(as_batch(op, a), b, x, runtime::fault_flag(x.device(), singular));
  } else if (x.size() > 0) {
    const Lu lu = lu_factor(as_batch(op, system.a));
    const Shape own_batch = batch_shape(system.a);
    const Array factors = spread(unbatched(lu.factors, own_batch), 2, system.batch), forward = empty_like(x);
    unbatched(x, system.batch).assign(system.b);
    swap_rows(x, spread(unbatched(lu.pivots, own_batch), 1, system.batch), 0, x.shape(1));
    substitute(factors, {.has_unit_diagonal = true}, x, forward);
    substitute(factors, {.is_lower = false}, forward, x);
    mark_failures(factors, x, singular);
  }
  return system.like_b(unbatched(x, system.batch));
}

/// The determinant is the product of these along the last axis: U's diagonal, negated at each swap.
Array signed_pivots(std::string_view op, const Array& x) {
  static const auto* const with_sign = new auto(
      fuse([](const Expr& pivot, const Expr& row, const Expr& step) { return select(row == step, pivot, -pivot); },
           "signed_pivots"));
  require_square(op, x);
  const Array a = as_batch(op, x);
  if (a.size() == 0) return unbatched(diagonal(a), batch_shape(x));
  const Lu lu = lu_factor(a);
  const Array steps = arange(a.shape(1), {int32, a.device()});
  return unbatched((*with_sign)(diagonal(lu.factors), lu.pivots, steps), batch_shape(x));
}

Slogdet sign_and_logarithm(const Array& pivots) {
  return {prod(sign(pivots), {.axis = -1}), sum(log(abs(pivots)), {.axis = -1})};
}

}  // namespace

Array cholesky(const Array& x, const CholeskyOptions& options) {
  constexpr std::string_view op = "linalg.cholesky";
  const runtime::OpEntry entry(op, x, options.upper);
  if (entry) return entry.result();
  require_square(op, x);
  // The transpose of a Hermitian matrix is its conjugate.
  const Array a = as_batch(op, options.upper ? matrix_transpose(x) : x);
  if (a.size() == 0) return unbatched(empty_like(a), batch_shape(x));
  const Array factor = cholesky_factor(a);
  mark_failures(factor, factor, "linalg.cholesky: a matrix is not positive definite");
  return unbatched(options.upper ? matrix_transpose(factor) : factor, batch_shape(x));
}

Array solve(const Array& a, const Array& b) {
  constexpr std::string_view op = "linalg.solve";
  const runtime::OpEntry entry(op, a, b);
  if (entry) return entry.result();
  require_square(op, a);
  return solve_by_lu(op, {op, a, b});
}

Array inv(const Array& x) {
  constexpr std::string_view op = "linalg.inv";
  const runtime::OpEntry entry(op, x);
  if (entry) return entry.result();
  require_square(op, x);
  const DType dtype = working_dtype(op, x.device(), x.dtype());
  return solve_by_lu(op, {op, x, eye(x.shape(-1), {.dtype = dtype, .device = x.device()})});
}

Array solve_triangular(const Array& a, const Array& b, const SolveTriangularOptions& options) {
  constexpr std::string_view op = "linalg.solve_triangular";
  const runtime::OpEntry entry(op, a, b, options.lower, options.unit_diagonal);
  if (entry) return entry.result();
  require_square(op, a);
  const System system(op, a, b);
  const Array x = empty_solution(system);
  if (x.size() > 0) {
    const Array triangle = spread(system.a, 2, system.batch), sides = empty_like(x);
    unbatched(sides, system.batch).assign(system.b);
    substitute(triangle, {options.lower, options.unit_diagonal}, sides, x);
    if (!options.unit_diagonal) mark_failures(triangle, x, "linalg.solve_triangular: a matrix is singular");
  }
  return system.like_b(unbatched(x, system.batch));
}

Array det(const Array& x) {
  // Logarithms cost digits, so they serve only where part of the product may have left the dtype's range.
  static const auto* const product_or_logarithms = new auto(fuse(
      [](const Expr& product, const Expr& phase, const Expr& logarithm) {
        return select(isfinite(product) & (product != 0), product, phase * exp(logarithm));
      },
      "determinant"));
  const runtime::OpEntry entry("linalg.det", x);
  if (entry) return entry.result();
  const Array pivots = signed_pivots("linalg.det", x);
  const Slogdet parts = sign_and_logarithm(pivots);
  return (*product_or_logarithms)(prod(pivots, {.axis = -1}), parts.sign, parts.logabsdet);
}

Slogdet slogdet(const Array& x) {
  const runtime::OpEntry entry("linalg.slogdet", x);
  if (entry) return {entry.result(0), entry.result(1)};
  return sign_and_logarithm(signed_pivots("linalg.slogdet", x));
}

}  // namespace warploom::linalg
