// Jacobi's method, for eigenvalues and singular values. A rotation of two rows clears one element of the matrix itself
// (two-sided), or of the matrix of its rows' inner products (one-sided). A round rotates disjoint pairs, and a sweep
// has every pair meet once. A team takes a small matrix to the end. In a large one the pairs are of blocks of rows: a
// team makes one sweep over each pair's own small problem, and `gemm` applies the rotations that it found.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/linalg/factor.hpp"
#include "ops/linalg/matrices.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/linalg.hpp"
#include "warploom/math.hpp"
#include "warploom/matmul.hpp"
#include "warploom/rearrange.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::matrices {
namespace {

constexpr int most_sweeps = 60;

enum class Sides : std::uint8_t { one, two };

struct JacobiSpec {
  DType dtype, index_dtype;
  Sides sides;
  /// Whether it makes one sweep over a pair of blocks. The matrix is then Hermitian, also for a one-sided problem.
  bool is_block;
  /// The most rows, and the threads that share a pair of them.
  int size, lanes;
  auto operator<=>(const JacobiSpec&) const = default;

  int team() const { return size / 2 * lanes; }
  bool rotates_columns() const { return is_block || sides == Sides::two; }
};

/// The rotation that diagonalises the Hermitian [[first, between], [., second]], whose matrix is near 1 in size.
struct Rotation {
  Rotation(const Expr& first, const Expr& second, const Expr& between, const Expr& is_wanted) : size(abs(between)) {
    const double epsilon = epsilon_of(first.dtype());
    const Expr negligible = max(epsilon / 2 * sqrt(abs(first * second)), epsilon * epsilon * epsilon);
    // NaN rotates, and so spreads to every result.
    is_needed = is_wanted & ((size > negligible) | isnan(size));
    // Both are scaled up so that their squares are not subnormal, which some devices take for zero.
    const Expr gap = opaque((second - first) / (2 * epsilon)), side = opaque(size / epsilon);
    const Expr tangent = select(is_needed, copysign(side, gap) / (abs(gap) + sqrt(gap * gap + side * side)), 0);
    const Expr cosine = 1 / sqrt(1 + tangent * tangent), real_sine = tangent * cosine;
    sine = select(is_needed, real_sine * (between / size), 0);
    versine = real_sine * real_sine / (1 + cosine);
    shift = tangent * size;
  }

  /// Written with 1 - cosine, which rounds less than the cosine would for the many small angles.
  void apply(const Memory& memory, const Exprs& ps, const Exprs& qs, bool to_columns) const {
    // All loads come first: the compiler cannot tell that the stores go elsewhere.
    Exprs loaded;
    for (std::size_t i = 0; i < ps.size(); ++i) loaded.insert(loaded.end(), {memory.load(ps[i]), memory.load(qs[i])});
    for (std::size_t i = 0; i < ps.size(); ++i) {
      const Expr a = loaded[2 * i], b = loaded[2 * i + 1], s = to_columns ? conj(sine) : sine;
      memory.store(ps[i], a - opaque(s * b + versine * a));
      memory.store(qs[i], b + opaque(conj(s) * a - versine * b));
    }
  }

  Expr size, is_needed, sine, versine;
  /// What moves from the first diagonal element to the second.
  Expr shift;
};

/// One small problem in shared memory.
class Problem {
 public:
  Problem(const JacobiSpec& spec, const Share& share, const Expr& n)
      : spec_(spec),
        share_(share),
        n_(n),
        matrix_(shared_memory(spec.dtype, elements(spec), {.name = "matrix"})),
        rotation_(shared_memory(spec.dtype, elements(spec), {.name = "rotation"})) {}

  static int elements(const JacobiSpec& spec) {
    return threads_for(spec.team()) / spec.team() * spec.size * (spec.size + 1);
  }

  void load(const Matrices& x) const {
    for_each_element([&](const Expr& row, const Expr& column, const Expr& exists) {
      Expr value = x.load_if(exists, share_.matrix, row, column);
      if (spec_.rotates_columns()) {
        value = x.load_if(exists, share_.matrix, max(row, column), min(row, column));
        value = select(row > column, value, select(row < column, conj(value), real(value)));
      }
      matrix_.store(slot(row, column), value);
      rotation_.store(slot(row, column), cast(row == column, int32));
    });
    barrier();
  }

  /// Returns the greatest element that this thread met, as a share of what rounding errors there are in proportion to.
  /// With `only_across`, the rows of each half meet only those of the other.
  Expr sweep(const Expr& is_wanted, const Expr& only_across = false) const {
    const Var greatest(constant(0, real_dtype(spec_.dtype)), "greatest");
    // A round robin, in which the last row stays put. Rows past an even count have only zeros.
    const int half = spec_.size / 2;
    const Expr rounds = (n_ - 1) | 1, pair = share_.member & (half - 1);
    for (auto round : loop(0, select(only_across, half, rounds), 1, {.unroll = 1})) {
      const auto wrapped = [&](const Expr& row) { return select(row < rounds, row, row - rounds); };
      const Expr is_spare = 2 * pair > rounds;
      const Expr p = select(only_across, pair, select(is_spare, 2 * pair, wrapped(round + pair)));
      const Expr q = select(only_across, half + ((pair + round) & (half - 1)),
                            select(is_spare, 2 * pair + 1, select(pair == 0, rounds, wrapped(round + rounds - pair))));
      const Expr share = rotate(p, q, is_wanted);
      greatest = select(share > greatest, share, greatest);
    }
    return greatest;
  }

  void store_matrix(const Matrices& out) const {
    for_each_element([&](const Expr& row, const Expr& column, const Expr& exists) {
      when(exists, [&] { out.store(share_.matrix, row, column, matrix_.load(slot(row, column))); });
    });
  }

  /// The two blocks of a pair change places, which is how each comes to meet every other.
  void store_rotation(const Matrices& out) const {
    for_each_element([&](const Expr& row, const Expr& column, const Expr& exists) {
      const Expr place = spec_.is_block ? row ^ (spec_.size / 2) : row;
      when(exists, [&] { out.store(share_.matrix, place, column, rotation_.load(slot(row, column))); });
    });
  }

 private:
  Expr slot(const Expr& row, const Expr& column) const {
    return (share_.team.index() * spec_.size + row) * (spec_.size + 1) + column;
  }

  void for_each_element(const std::function<void(const Expr&, const Expr&, const Expr&)>& visit) const {
    for (int first = 0; first < spec_.size * spec_.size; first += spec_.team()) {
      const Expr row = (first + share_.member) / spec_.size, column = (first + share_.member) & (spec_.size - 1);
      visit(row, column, share_.is_active & (row < n_) & (column < n_));
    }
  }

  Expr rotate(const Expr& p, const Expr& q, const Expr& is_wanted) const {
    const Team team{spec_.lanes, spec_.size / 2};
    const int items = spec_.size / spec_.lanes;
    const auto along = [&](int item) { return team.member() * items + item; };
    const auto slots = [&](const Expr& line, bool is_column) {
      Exprs all;
      for (int i = 0; i < items; ++i) all.push_back(is_column ? slot(along(i), line) : slot(line, along(i)));
      return all;
    };
    Exprs pair{real(matrix_.load(slot(p, p))), real(matrix_.load(slot(q, q))), matrix_.load(slot(p, q))};
    if (spec_.rotates_columns()) {
      barrier();
    } else {
      pair = {0, 0, 0};
      for (int i = 0; i < items; ++i) {
        const Expr a = matrix_.load(slot(p, along(i))), b = matrix_.load(slot(q, along(i)));
        pair = {pair[0] + squared_magnitude(a), pair[1] + squared_magnitude(b), pair[2] + a * conj(b)};
      }
      pair = team_reduce_each(team, pair, std::plus<>());
    }
    const Rotation rotation(pair[0], pair[1], pair[2], is_wanted);
    when(rotation.is_needed, [&] {
      for (const Memory& memory : {matrix_, rotation_}) rotation.apply(memory, slots(p, false), slots(q, false), false);
    });
    barrier();
    if (spec_.rotates_columns()) {
      when(rotation.is_needed, [&] {
        rotation.apply(matrix_, slots(p, true), slots(q, true), true);
        // The pair's own elements are known better than that. Each is set by the thread that just wrote it.
        const auto set_row = [&](const Expr& row, const Expr& other, const Expr& diagonal) {
          when(row / items == team.member(), [&] {
            matrix_.store(slot(row, row), diagonal);
            matrix_.store(slot(row, other), 0);
          });
        };
        set_row(p, q, pair[0] - rotation.shift);
        set_row(q, p, pair[1] + rotation.shift);
      });
      barrier();
    }
    const Expr greater = max(abs(pair[0]), abs(pair[1]));
    return rotation.size / max(greater, spec_.sides == Sides::two ? Expr(1) : max(sqrt(greater), 1e-30));
  }

  const JacobiSpec& spec_;
  const Share& share_;
  Expr n_;
  Memory matrix_, rotation_;
};

Expr greatest_of(const Team& team, const Expr& value) {
  return team_reduce(team, value, [](const Expr& a, const Expr& b) { return max(a, b); });
}

void jacobi_kernel(const JacobiSpec& spec) {
  const Share share(spec.team());
  const Problem problem(spec, share, scalar("n", int32));
  problem.load(Matrices::in("x", spec.dtype, spec.index_dtype));
  const Matrices rotation = Matrices::out("rotation", spec.dtype, spec.index_dtype);
  if (spec.is_block) {
    // The bits of positive floats are ordered as integers.
    const Expr greatest =
        cast(greatest_of(share.team, problem.sweep(true, scalar("only_across", int32) != 0)), float32);
    const Buffer progress = output("progress", int32);
    when(share.member == 0, [&] { progress.atomic(Atomic::max, 0, bitcast(greatest, int32)); });
    return problem.store_rotation(rotation);
  }
  const Var<bool> goes_on(true, "goes_on");
  for ([[maybe_unused]] auto sweep : loop(0, most_sweeps, 1, {.unroll = 1})) {
    goes_on = goes_on & (greatest_of(share.team, problem.sweep(goes_on)) > 2 * epsilon_of(spec.dtype));
    break_if(assume_uniform(greatest_of({workgroup_size()}, cast(goes_on, int32)) == 0));
  }
  problem.store_rotation(rotation);
  problem.store_matrix(Matrices::out("rotated", spec.dtype, spec.index_dtype));
  const Buffer fault = output("fault", int32);
  when(goes_on, [&] { fault.store(0, 1); });
}

constexpr std::string_view no_convergence = "linalg: Jacobi's method did not converge";

JacobiSpec spec_for(const Array& x, Sides sides, int size) {
  const int lanes = std::clamp(size / 4, 1, 2 * x.device().info().max_workgroup_size / size);
  return {x.dtype(), index_dtype({x}), sides, false, size, lanes};
}

/// The size of the problems that a team solves.
int largest_size(const Array& x) {
  const int most =
      largest_fitting(x, 64, [&](int size) { return 2 * Problem::elements(spec_for(x, Sides::two, size)); });
  return runtime::choose("linalg.jacobi_size", most, {8, std::min(most, 32), most});
}

void launch(const JacobiSpec& spec, const Array& x, const Array& rotation, const Arguments& more) {
  Arguments arguments{x.shape(0), 1, x.shape(1)};
  Matrices::append(arguments, x);
  Matrices::append(arguments, rotation);
  arguments.insert(arguments.end(), more.begin(), more.end());
  Kernel("jacobi", jacobi_kernel).launch(x.device(), spec, workgroups_for(x.shape(0), spec.team()), arguments);
}

/// A matrix on its way to being diagonal, or to having orthogonal rows, and the product of the rotations so far.
struct State {
  Array matrix, rotation;
};

State solve_small(const Array& x, Sides sides) {
  State state{empty_like(x), empty_like(x)};
  Arguments more;
  Matrices::append(more, state.matrix);
  more.emplace_back(runtime::fault_flag(x.device(), no_convergence));
  launch(spec_for(x, sides, std::max(power_of_two_up_to(x.shape(1)), 2)), x, state.rotation, more);
  return state;
}

/// Pads the rows to whole pairs of blocks with zeros, which no rotation mixes with the others. Blocks meet their
/// neighbours to one side and then to the other, changing places each time, so that a sweep ends with their order
/// reversed.
class BlockJacobi {
 public:
  BlockJacobi(const Array& x, Sides sides, int size)
      : x_(x), sides_(sides), size_(size), n_(x.shape(1)), padded_(round_up(n_, size)) {
    start_from({x, identities(x.shape(0), n_, n_, x)});
  }

  /// Waits, and returns the greatest element that the sweep met.
  double sweep() {
    const Array progress = zeros({}, {int32, x_.device()});
    for (std::int64_t round = 0; round < padded_ / size_ * 2; ++round) rotate_pairs(round, progress);
    is_reversed_ = !is_reversed_;
    return x_.device().info().offline ? 0 : std::bit_cast<float>(progress.item<std::int32_t>());
  }

  /// Drops the rounding errors that have gathered.
  void refresh() {
    const Array rotation = result().rotation, rows = matmul(rotation, x_);
    start_from({sides_ == Sides::one ? rows : matmul(rows, adjoint(rotation)), rotation});
  }

  State result() const {
    const Array matrix = in_order(state_.matrix, 1), rotation = in_order(state_.rotation, 1).slice(2, 0, n_);
    // A Newton-Schulz step makes it unitary again.
    return {sides_ == Sides::two ? in_order(matrix, 2) : matrix.slice(2, 0, n_),
            gemm(matmul(rotation, adjoint(rotation)), rotation, {.c = rotation, .alpha = -0.5, .beta = 1.5})};
  }

 private:
  void start_from(const State& state) {
    const auto padded = [&](const Array& x) {
      Array wider = zeros({x.shape(0), padded_, padded_}, {x.dtype(), x.device()});
      block(wider, {0, n_}, {0, n_}).assign(x);
      return wider;
    };
    state_ = {padded(state.matrix), padded(state.rotation)};
    spare_ = {empty_like(state_.matrix), empty_like(state_.rotation)};
    is_reversed_ = false;
  }

  /// Without the padding.
  Array in_order(const Array& x, int axis) const {
    Shape blocks = x.shape();
    blocks[axis] = size_ / 2;
    blocks.insert(axis, -1);
    return (is_reversed_ ? reshape(flip(reshape(x, blocks), axis), x.shape()) : x).slice(axis, 0, n_);
  }

  /// [batch, pairs, size, columns]: the rows of the pairs of blocks, leaving out `margin` rows at either end.
  Array pairs_of(const Array& x, std::int64_t margin) const {
    return reshape(x.slice(1, margin, padded_ - margin), {x.shape(0), -1, size_, x.shape(2)});
  }

  /// The rows of one block meet each other only in a sweep's first round, which halves the work of the rest.
  void rotate_pairs(std::int64_t round, const Array& progress) {
    const std::int64_t margin = round % 2 * size_ / 2;
    const Array rows = pairs_of(state_.matrix, margin);
    const Array problems = sides_ == Sides::one
                               ? matmul(rows, adjoint(rows))
                               : runtime::as_strided(rows, {rows.shape(0), rows.shape(1), size_, size_},
                                                     {padded_ * padded_, size_ * (padded_ + 1), padded_, 1}, margin);
    const Array rotations = empty_like(problems);
    JacobiSpec spec = spec_for(problems, sides_, size_);
    spec.is_block = true;
    launch(spec, reshape(problems, {-1, size_, size_}), reshape(rotations, {-1, size_, size_}), {round > 0, progress});

    const auto apply = [&](const Array& factors, const Array& from, const Array& to) {
      matmul(factors, pairs_of(from, margin), {.out = pairs_of(to, margin)});
      if (margin == 0) return;
      const auto ends = [&](const Array& x) {
        return runtime::as_strided(x, {x.shape(0), 2, margin, x.shape(2)},
                                   {x.stride(0), (padded_ - margin) * x.stride(1), x.stride(1), x.stride(2)});
      };
      ends(to).assign(ends(from));
    };
    apply(rotations, state_.rotation, spare_.rotation);
    apply(rotations, state_.matrix, spare_.matrix);
    std::swap(state_, spare_);
    if (sides_ == Sides::one) return;
    // Z A Zᴴ is Hermitian, and so is also Z (Z A)ᴴ.
    apply(rotations, adjoint(state_.matrix), spare_.matrix);
    std::swap(state_.matrix, spare_.matrix);
  }

  Array x_;
  Sides sides_;
  int size_;
  std::int64_t n_, padded_;
  State state_, spare_;
  bool is_reversed_ = false;
};

State solve_large(const Array& x, Sides sides, int size) {
  const double epsilon = epsilon_of(x.dtype());
  BlockJacobi method(x, sides, size);
  bool is_refreshed = false;
  for (int sweep = 0; sweep < most_sweeps; ++sweep) {
    const double greatest = method.sweep();
    if (is_refreshed && greatest <= 32 * epsilon) return method.result();
    if (is_refreshed || greatest > std::sqrt(epsilon)) continue;
    method.refresh();
    is_refreshed = true;
  }
  fill(runtime::fault_flag(x.device(), no_convergence), 1);
  return method.result();
}

State solve(const Array& x, Sides sides) {
  const int size = largest_size(x);
  return x.shape(1) <= size ? solve_small(x, sides) : solve_large(x, sides, size);
}

}  // namespace

Rotated diagonalize(const Array& x) {
  const Array lower = tril(x), scale = power_of_two_scale(lower, {1, 2});
  Array scaled = lower * scale;
  if (x.shape(1) > largest_size(x)) {
    // Products read the whole matrix.
    scaled = scaled + adjoint(scaled);
    linalg::diagonal(scaled) *= 0.5;
  }
  const State state = solve(scaled, Sides::two);
  return {real(linalg::diagonal(state.matrix)) / scale.select(2, 0), state.rotation};
}

Rotated orthogonalize_rows(const Array& x) {
  const Array scale = power_of_two_scale(x, {1, 2});
  const State state = solve(x * scale, Sides::one);
  return {norm(state.matrix, {.axis = 2}) / scale.select(2, 0), state.rotation, state.matrix};
}

}  // namespace warploom::ops::matrices
