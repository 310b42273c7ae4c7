// Householder QR. A team factorises a tile. A taller panel is cut into tiles whose triangles are stacked and factorised
// in turn (TSQR). A wider matrix goes a panel at a time, with each panel's Q turned back into reflections that `gemm`
// can apply (Ballard et al., "Reconstructing Householder vectors from tall-skinny QR").
#include <algorithm>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/linalg/factor.hpp"
#include "ops/linalg/matrices.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/linalg.hpp"
#include "warploom/math.hpp"
#include "warploom/matmul.hpp"
#include "warploom/rearrange.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::matrices {
namespace {

struct TileSpec {
  DType dtype, index_dtype;
  /// The most columns. Each has `slices` threads, and each of those keeps `items` neighbouring rows of it.
  int width, slices, items;
  auto operator<=>(const TileSpec&) const = default;

  int rows() const { return slices * items; }
  int team() const { return width * slices; }
};

/// The reflection I - tau v vᴴ whose conjugate transpose takes a column to (beta, 0, ...). v is (1, scale * tail).
struct Reflection {
  Reflection(const Expr& head, const Expr& tail_squares) {
    const Expr squares = squared_magnitude(head) + tail_squares;
    // Columns start near 1 in size, so what would lose digits to underflow here is negligible. A device that flushes
    // subnormals may lose a square in every row.
    const double epsilon = epsilon_of(head.dtype()), least = smallest_normal_of(head.dtype()) / (epsilon * epsilon);
    const Expr is_identity = (squares < least) | ((tail_squares == 0) & (imag(head) == 0));
    beta = select(is_identity, real(head), -copysign(sqrt(squares), real(head)));
    tau = select(is_identity, 0, (beta - head) / beta);
    scale = select(is_identity, 0, 1 / (head - beta));
  }

  Expr beta, tau, scale;
};

void tile_kernel(const TileSpec& spec) {
  const Share share(spec.team());
  const Expr height = scalar("height", int32), q_height = scalar("q_height", int32);
  const Expr columns = scalar("columns", int32);
  const Matrices x = Matrices::in("x", spec.dtype, spec.index_dtype);
  const Matrices q = Matrices::out("q", spec.dtype, spec.index_dtype),
                 r = Matrices::out("r", spec.dtype, spec.index_dtype);
  const int all_columns = workgroup_size() / spec.slices;
  // For each column: its part below the diagonal when its turn came, and tau and scale.
  const Memory tails = shared_memory(spec.dtype, all_columns * spec.rows(), {.name = "tails"});
  const Memory factors = shared_memory(spec.dtype, all_columns * 2, {.name = "factors"});
  const Memory heads = shared_memory(spec.dtype, all_columns * 2, {.name = "heads"});

  const Team column_team{spec.slices, spec.width};
  const Expr column = share.member & (spec.width - 1), first = column_team.member() * spec.items;
  const Expr first_column = share.team.index() * spec.width;
  const auto row_in_x = [&](int item) { return share.part * spec.rows() + first + item; };
  const Expr has_column = share.is_active & (column < columns);
  Vars own;
  for (int i = 0; i < spec.items; ++i) {
    own.emplace_back(x.load_if(has_column & (row_in_x(i) < height), share.matrix, row_in_x(i), column), "element");
  }
  const auto tail_place = [&](const Expr& step) { return (first_column + step) * spec.rows() + first; };
  const auto dot = [&](const Exprs& tail, const Exprs& values) {
    Exprs terms;
    for (int i = 0; i < spec.items; ++i) terms.push_back(conj(tail[i]) * values[i]);
    return tree_reduce(terms, std::plus<>());
  };
  // A column's elements move to R as they are finished, and leave zeros. So every tail is zero above its step.
  for (auto step : loop(0, columns, 1, {.unroll = 1})) {
    const Expr row_of_heads = (share.team.index() * 2 + (step & 1)) * spec.width;
    Expr head = constant(0, spec.dtype);
    for (int i = 0; i < spec.items; ++i) {
      head = select(first + i == step, own[i], head);
      own[i] = select(first + i == step, 0, own[i]);
    }
    const Expr holds_head = (step >= first) & (step < first + spec.items);
    when(holds_head, [&] { heads.store(row_of_heads + column, head); });
    when(column == step, [&] { tails.store_vector(tail_place(step), read(own)); });
    barrier();
    const Exprs tail = tails.load_vector(tail_place(step), spec.items);
    const Exprs sums = team_reduce_each(column_team, {real(dot(tail, tail)), dot(tail, read(own))}, std::plus<>());
    const Reflection reflection(heads.load(row_of_heads + step), sums[0]);
    const Expr own_head = heads.load(row_of_heads + column);
    const Expr amount = conj(reflection.tau) * (own_head + conj(reflection.scale) * sums[1]);
    const Expr multiple = opaque(amount * reflection.scale);
    for (int i = 0; i < spec.items; ++i) own[i] -= multiple * tail[i];
    when(holds_head & has_column, [&] {
      const Expr element = select(column > step, own_head - amount, select(column == step, reflection.beta, 0));
      r.store(share.matrix, share.part * columns + step, column, element);
    });
    when(share.member == 0,
         [&] { factors.store_vector(2 * (first_column + step), Exprs{reflection.tau, reflection.scale}); });
  }
  barrier();

  // Q is the reflections applied to the identity, last first. Until its step, a row is still the identity's.
  for (const Variable& element : own) element = 0;
  for (auto turn : loop(0, columns, 1, {.unroll = 1})) {
    const Expr step = columns - 1 - turn;
    const Exprs tail = tails.load_vector(tail_place(step), spec.items);
    const Exprs tau_and_scale = factors.load_vector(2 * (first_column + step), 2);
    const Expr &tau = tau_and_scale[0], &scale = tau_and_scale[1];
    const Expr head = cast(column == step, spec.dtype);
    const Expr amount = tau * (head + conj(scale) * team_sum(column_team, dot(tail, read(own))));
    const Expr multiple = opaque(amount * scale);
    for (int i = 0; i < spec.items; ++i) own[i] = select(first + i == step, head - amount, own[i] - multiple * tail[i]);
  }
  for (int i = 0; i < spec.items; ++i) {
    when(has_column & (row_in_x(i) < q_height), [&] { q.store(share.matrix, row_in_x(i), column, own[i]); });
  }
}

/// The reduced factors of a panel with no fewer rows than columns.
QrFactors factor_panel(const Array& x) {
  const std::int64_t batch = x.shape(0), height = x.shape(1), columns = x.shape(2);
  const int width = power_of_two_up_to(columns), most_items = itemsize(x.dtype()) == 4 ? 32 : 16;
  const int most_rows = largest_fitting(x, 256 / width * most_items, [&](int rows) {
    // The tails of all teams, and what a team's sums need where there are no subgroups.
    return std::max(width * rows, 64 * most_items) + 2 * width * rows / most_items;
  });
  const int rows = std::min(power_of_two_up_to(height),
                            runtime::choose("linalg.tile_rows", most_rows, {std::min(64, most_rows), most_rows}));
  const int items = std::min(rows, most_items);
  const std::int64_t parts = ceil_div(height, rows);
  const Array q = empty({batch, parts == 1 ? height : parts * rows, columns}, {x.dtype(), x.device()});
  const Array r = empty({batch, parts * columns, columns}, {x.dtype(), x.device()});
  const TileSpec spec{x.dtype(), index_dtype({x, q}), width, rows / items, items};
  Arguments arguments{batch, parts, height, q.shape(1), columns};
  for (const Array& array : {x, q, r}) Matrices::append(arguments, array);
  Kernel("qr_tile", tile_kernel).launch(x.device(), spec, workgroups_for(batch * parts, spec.team()), arguments);
  if (parts == 1) return {q, r};

  const QrFactors stacked = factor_panel(r);
  const Array whole = matmul(reshape(q, {-1, rows, columns}), reshape(stacked.q, {-1, columns, columns}));
  return {reshape(whole, q.shape()).slice(1, 0, height), stacked.r};
}

/// The unitary I - Y T Yᴴ that starts with a panel's Q, up to the signs of its columns.
struct BlockReflection {
  Array y, t;

  void apply_to(const Array& x, bool is_adjoint) const {
    subtract_product(x, y, matmul(is_adjoint ? adjoint(t) : t, matmul(adjoint(y), x)));
  }
};

/// Also writes the panel's R, with the signs that go with the reflection, to `r`.
BlockReflection reflection_of(const QrFactors& panel, const Array& r) {
  static const auto* const signed_rows =
      new auto(fuse([](const Expr& x, const Expr& pivot) { return select(real(pivot) < 0, x, -x); }, "signed_rows"));
  const std::int64_t width = r.shape(2);
  const Array y = shifted_lu_factors(panel.q), top = y.slice(1, 0, width), upper = triu(top);
  const Array pivots = expand_dims(linalg::diagonal(upper), 2);
  signed_rows->into({r}, panel.r, pivots);
  top.assign(tril(top, {-1}));
  fill(linalg::diagonal(top), 1);
  // With Q - S = Y U, T = -U S Y₁⁻ᴴ.
  const Array t_adjoint = empty_like(upper);
  substitute(top, {.has_unit_diagonal = true}, (*signed_rows)(adjoint(upper), -pivots), t_adjoint);
  return {y, adjoint(t_adjoint)};
}

QrFactors factor_in_panels(const Array& work, std::int64_t q_columns, int width) {
  const std::int64_t batch = work.shape(0), m = work.shape(1), n = work.shape(2), steps = std::min(m, n);
  const Array r = zeros({batch, steps, n}, {work.dtype(), work.device()});
  std::vector<BlockReflection> reflections;
  for (std::int64_t first = 0; first < steps; first += width) {
    const Range own{first, std::min(first + width, steps)}, rest{own.second, n};
    const BlockReflection reflection = reflection_of(factor_panel(block(work, {first, m}, own)), block(r, own, own));
    if (own.second < n) {
      reflection.apply_to(block(work, {first, m}, rest), true);
      block(r, own, rest).assign(block(work, own, rest));
    }
    if (q_columns > 0) reflections.push_back(reflection);
  }
  const Array q = identities(batch, m, q_columns, work);
  for (; !reflections.empty(); reflections.pop_back()) {
    const std::int64_t first = (std::ssize(reflections) - 1) * width;
    reflections.back().apply_to(block(q, {first, m}, {first, q_columns}), false);
  }
  return {q, r};
}

}  // namespace

QrFactors qr_factor(const Array& x, std::int64_t q_columns) {
  // Scaling columns leaves Q as it is, and keeps their squares in range.
  const Array scale = power_of_two_scale(x, {1});
  const Array work = multiply(x, scale, {empty_like(x)});
  const int width = panel_width(x);
  const bool is_one_panel = x.shape(2) <= std::min<std::int64_t>(width, x.shape(1)) && q_columns <= x.shape(2);
  QrFactors factors = is_one_panel ? factor_panel(work) : factor_in_panels(work, q_columns, width);
  factors.r /= scale;
  return factors;
}

}  // namespace warploom::ops::matrices
