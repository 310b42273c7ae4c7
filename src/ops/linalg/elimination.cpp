// Cholesky and LU factorisation. Both halve a block of columns recursively, with a product between the halves (Toledo,
// "Locality of reference in LU decomposition with partial pivoting"), down to a panel that one kernel eliminates.
#include <algorithm>

#include "blocks/math/floats.hpp"
#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/linalg/factor.hpp"
#include "ops/linalg/matrices.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/math.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::matrices {
namespace {

enum class Method : std::uint8_t {
  // In these three, every part of a tall panel eliminates the top block for itself, along with its own rows.
  cholesky,
  lu,
  shifted_lu,
  /// The panel has one part.
  pivoted_lu,
  /// Gives no factors: each part names the rows that it would take as pivots.
  nominate,
};

struct PanelSpec {
  Method method;
  DType dtype, index_dtype;
  /// The most columns, and the rows of a part: one for each thread of its team.
  int width, rows;
  /// Whether the rows are those that an earlier round nominated.
  bool reads_nominees = false;
  auto operator<=>(const PanelSpec&) const = default;
};

/// A part of a panel. Each thread keeps what is left of its row in registers, moved along by one at every step so that
/// the next column to eliminate is always the first. Rows come and go through shared memory, so that accesses coalesce.
class Panel {
 public:
  Panel(const PanelSpec& spec, const Share& share)
      : width_(spec.width),
        share_(share),
        tile_(shared_memory(spec.dtype, workgroup_size() * (spec.width + 1), {.name = "tile"})),
        places_(workgroup_size(), {.name = "places"}),
        pivot_rows_(shared_memory(spec.dtype, 2 * workgroup_size() / spec.rows * spec.width, {.name = "pivot_rows"})),
        row_(make_vars(spec.width, constant(0, spec.dtype), "row")) {}

  const Vars& row() const { return row_; }
  /// The factors' element in this thread's row and a column that has been eliminated.
  Expr factor(const Expr& column) const { return tile_.load(slot(local_id(), column)); }

  /// Each thread names its row of x. One past `height` is zero.
  void load(const Matrices& x, const Expr& row, const Expr& height, const Expr& columns) const {
    for_each_batch(row, height, columns, [&](const std::vector<Place>& batch) {
      Exprs values;
      for (const Place& at : batch) values.push_back(x.load_if(at.exists, share_.matrix, at.row, at.column));
      for (std::size_t i = 0; i < batch.size(); ++i) tile_.store(batch[i].slot, values[i]);
    });
    barrier();
    for (int column = 0; column < width_; ++column) row_[column] = tile_.load(slot(local_id(), column));
  }

  void store(const Matrices& x, const Expr& row, const Expr& height, const Expr& columns) const {
    for_each_batch(row, height, columns, [&](const std::vector<Place>& batch) {
      for (const Place& at : batch) {
        const Expr value = tile_.load(at.slot);
        when(at.exists, [&] { x.store(share_.matrix, at.row, at.column, value); });
      }
    });
  }

  /// Calls `body` in a loop over the steps. On a GPU that is several loops, each without the columns that are done.
  void for_each_step(const Expr& columns, const std::function<void(const Expr&)>& body) {
    const int stage = target().subgroup_width >= 32 ? std::min(width_, 8) : width_;
    for (int first = 0; first < width_; first += stage) {
      columns_left_ = width_ - first;
      for (auto step : loop(first, min(columns, first + stage), 1, {.unroll = 1})) body(step);
    }
  }

  void store_row(const Memory& memory, const Expr& place) const {
    const Exprs values = read(row_);
    for (int i = 0; i < columns_left_; i += run()) memory.store_vector(place + i, std::span(values).subspan(i, run()));
  }

  /// Gives the team the pivot row that `write` stores from the given place on. Steps alternate between two places, and
  /// so need one barrier each.
  Exprs share_pivot_row(const Expr& step, const std::function<void(const Memory&, const Expr&)>& write) const {
    const Expr first = (share_.team.index() * 2 + (step & 1)) * width_;
    write(pivot_rows_, first);
    barrier();
    Exprs values;
    for (int i = 0; i < columns_left_; i += run())
      std::ranges::copy(pivot_rows_.load_vector(first + i, run()), std::back_inserter(values));
    return values;
  }

  /// Keeps `finished` as the factors' element in this column, and subtracts a multiple of the pivot row from the rest.
  void eliminate(const Expr& step, const Expr& finished, const Expr& multiple, const Exprs& pivot_row) const {
    tile_.store(slot(local_id(), step), finished);
    for (int column = 1; column < columns_left_; ++column)
      row_[column - 1] = row_[column] - multiple * pivot_row[column];
  }

 private:
  /// Of an element, in the tile and in the matrix.
  struct Place {
    Expr slot, row, column, exists;
  };
  using Visitor = std::function<void(const std::vector<Place>&)>;

  int run() const { return std::min(width_, 4); }
  Expr slot(const Expr& thread, const Expr& column) const { return thread * (width_ + 1) + column; }

  /// A compiler moves no read of shared memory past a write to it. So a batch's rows are looked up first, or else each
  /// load from the matrix would wait for the one before.
  void for_each_batch(const Expr& row, const Expr& height, const Expr& columns, const Visitor& visit) const {
    places_.store(local_id(), row);
    barrier();
    const Expr column = share_.member & (width_ - 1), first = local_id() - share_.member + share_.member / width_;
    const int count = std::min(width_, 16);
    for (auto turn : loop(0, width_, count, {.unroll = 1})) {
      std::vector<Place> batch;
      for (int i = 0; i < count; ++i) {
        const Expr thread = first + (turn + i) * (share_.team.size / width_), at = places_.load(thread);
        batch.push_back({slot(thread, column), at, column, share_.is_active & (at < height) & (column < columns)});
      }
      visit(batch);
    }
  }

  int width_, columns_left_ = 0;
  const Share& share_;
  Memory tile_;
  Shared<int> places_;
  Memory pivot_rows_;
  Vars row_;
};

void cholesky_step(const Panel& panel, const Share& share, const Expr& step, int width) {
  const Expr first = panel.row()[0];
  // By symmetry the pivot row is the top of this column.
  const Exprs pivot_row = panel.share_pivot_row(step, [&](const Memory& memory, const Expr& place) {
    when(share.member < width, [&] { memory.store(place + ((share.member - step) & (width - 1)), conj(first)); });
  });
  const Expr pivot = real(pivot_row[0]);
  const Expr root = select(pivot > 0, sqrt(pivot), 0), inverse = 1 / root, scaled = opaque(first * inverse);
  const Expr finished = select(share.member > step, scaled, select(share.member == step, root, 0));
  panel.eliminate(step, finished, scaled * inverse, pivot_row);
}

/// `position` is this thread's row, after the swaps so far. Returns the multiple of the pivot row that it lost.
Expr lu_step(const Panel& panel, const Expr& position, const Expr& step, bool shifts) {
  const Vars& row = panel.row();
  if (shifts) when(position == step, [&] { row[0] += select(real(row[0]) < 0, -1, 1); });
  const Exprs pivot_row = panel.share_pivot_row(step, [&](const Memory& memory, const Expr& place) {
    when(position == step, [&] { panel.store_row(memory, place); });
  });
  const Expr is_below = position > step;
  const Expr multiple = select(is_below & (pivot_row[0] != 0), row[0] / pivot_row[0], 0);
  panel.eliminate(step, select(is_below, multiple, row[0]), multiple, pivot_row);
  return multiple;
}

/// The position of the first greatest element that is left in the column. NaN is the greatest of all.
Expr choose_pivot(const Team& team, const Expr& element, const Expr& position, const Expr& step, const Expr& exists) {
  const Expr size = math::bits_of(is_complex(element.dtype()) ? abs(real(element)) + abs(imag(element)) : abs(element));
  const Expr score = select(position < step, -2, select(exists, max(size, 0), -1));
  return team_reduce(team, {score, position}, [](const Exprs& a, const Exprs& b) {
    const Expr takes_a = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
    return Exprs{max(a[0], b[0]), select(takes_a, a[1], b[1])};
  })[1];
}

void unpivoted_kernel(const PanelSpec& spec) {
  const Share share(spec.rows);
  const Expr height = scalar("height", int32), columns = scalar("columns", int32);
  const Matrices x = Matrices::in("x", spec.dtype, spec.index_dtype);
  const Matrices factors = Matrices::out("factors", spec.dtype, spec.index_dtype);
  const Expr is_top = share.member < columns;
  const Expr row = select(is_top, share.member, share.member + share.part * (spec.rows - columns));
  Panel panel(spec, share);
  panel.load(x, row, height, columns);
  panel.for_each_step(columns, [&](const Expr& step) {
    if (spec.method == Method::cholesky) {
      cholesky_step(panel, share, step, spec.width);
    } else {
      lu_step(panel, share.member, step, spec.method == Method::shifted_lu);
    }
  });
  panel.store(factors, select(is_top & (share.part > 0), height, row), height, columns);
}

void pivoting_kernel(const PanelSpec& spec) {
  const Share share(spec.rows);
  const Expr height = scalar("height", int32), columns = scalar("columns", int32);
  const Matrices x = Matrices::in("x", spec.dtype, spec.index_dtype);
  // With one part these are the pivots, as rows of the whole matrix; with more, each part's nominees.
  const Matrices chosen = Matrices::out("chosen", int32, spec.index_dtype);
  const Expr first_row = scalar("first_row", int32);
  Expr row = share.part * spec.rows + share.member;
  if (spec.reads_nominees) {
    const Matrices nominees = Matrices::in("nominees", int32, spec.index_dtype);
    const Expr is_listed = share.is_active & (row < scalar("nominee_count", int32));
    row = select(is_listed, nominees.load_if(is_listed, share.matrix, 0, row), height);
  }
  // Rows that do not exist get positions of their own too.
  const Expr exists = row < height;
  const Var position(select(exists, row, height + share.member), "position");
  Panel panel(spec, share);
  panel.load(x, row, height, columns);
  panel.for_each_step(columns, [&](const Expr& step) {
    const Expr pivot = choose_pivot(share.team, panel.row()[0], position, step, exists);
    when(share.is_active & (position == pivot), [&] {
      chosen.store(share.matrix, 0, share.part * columns + step, select(share.parts == 1, first_row + pivot, row));
    });
    position = select(position == pivot, step, select(position == step, pivot, position));
    lu_step(panel, position, step, false);
  });
  if (spec.method == Method::nominate) return;
  panel.store(Matrices::out("factors", spec.dtype, spec.index_dtype), position, height, columns);
}

constexpr int most_sides = 4;

struct SystemSpec {
  PanelSpec panel;
  /// The most columns of b.
  int sides;
  auto operator<=>(const SystemSpec&) const = default;
};

/// Each thread also keeps its row of b, which takes part in the elimination. The factors never leave the chip.
void system_kernel(const SystemSpec& system) {
  const PanelSpec& spec = system.panel;
  const Share share(spec.rows);
  const Expr n = scalar("n", int32), columns = scalar("columns", int32);
  const Matrices a = Matrices::in("a", spec.dtype, spec.index_dtype);
  const Matrices b = Matrices::in("b", spec.dtype, spec.index_dtype);
  const Matrices x = Matrices::out("x", spec.dtype, spec.index_dtype);
  const Buffer fault = output("fault", int32);
  const Expr exists = share.member < n;
  const auto has_side = [&](int i) { return share.is_active & exists & (i < columns); };
  Vars sides;
  for (int i = 0; i < system.sides; ++i) {
    sides.emplace_back(b.load_if(has_side(i), share.matrix, share.member, i), "side");
  }
  // Turns alternate between two places, as the pivot rows do.
  const Memory finished = shared_memory(spec.dtype, 2 * workgroup_size() / spec.rows * system.sides, {.name = "sides"});
  const auto place = [&](const Expr& turn) { return (share.team.index() * 2 + (turn & 1)) * system.sides; };
  const auto subtract = [&](const Expr& turn, const Expr& is_wanted, const Expr& multiple) {
    const Exprs row = finished.load_vector(place(turn), system.sides);
    for (int i = 0; i < system.sides; ++i) sides[i] = select(is_wanted, sides[i] - multiple * row[i], sides[i]);
  };

  const Var position(share.member, "position");
  Panel panel(spec, share);
  panel.load(a, share.member, n, n);
  panel.for_each_step(n, [&](const Expr& step) {
    const Expr pivot = choose_pivot(share.team, panel.row()[0], position, step, exists);
    position = select(position == pivot, step, select(position == step, pivot, position));
    when(position == step, [&] { finished.store_vector(place(step), read(sides)); });
    const Expr multiple = lu_step(panel, position, step, false);
    subtract(step, position > step, multiple);
  });
  for (auto turn : loop(n, 2 * n, 1, {.unroll = 1})) {
    const Expr step = 2 * n - 1 - turn, factor = panel.factor(step);
    when(position == step, [&] {
      for (const Variable& side : sides) side = side / factor;
      finished.store_vector(place(turn), read(sides));
    });
    barrier();
    subtract(turn, position < step, factor);
  }

  const Expr has_no_pivot = share.is_active & exists & (panel.factor(min(position, n - 1)) == 0);
  const Expr is_singular = team_sum(share.team, cast(has_no_pivot, int32)) > 0;
  when(has_no_pivot, [&] { fault.store(0, 1); });
  for (int i = 0; i < system.sides; ++i) {
    when(has_side(i), [&] { x.store(share.matrix, position, i, select(is_singular, nan_of(spec.dtype), sides[i])); });
  }
}

/// For a panel, of which this many rows take part.
PanelSpec plan_panel(Method method, const Array& x, std::int64_t rows, ArrayList results) {
  const int width = power_of_two_up_to(x.shape(2));
  const int most_threads = std::min(method >= Method::pivoted_lu ? 512 : 128, x.device().info().max_workgroup_size);
  const int most = largest_fitting(x, most_threads, [&](int count) { return count * (width + 1); });
  const int height = std::min(power_of_two_up_to(rows), runtime::choose("linalg.panel_rows", most, {64, most}));
  return {method, x.dtype(), promote_types(index_dtype({x}), index_dtype(results)), width, std::max(height, width)};
}

Arguments panel_arguments(const Array& x, std::int64_t parts, const Array& result) {
  Arguments arguments{x.shape(0), parts, x.shape(1), x.shape(2)};
  Matrices::append(arguments, x);
  Matrices::append(arguments, result);
  return arguments;
}

void eliminate_panel(Method method, const Array& x, const Array& factors) {
  const std::int64_t below = x.shape(1) - x.shape(2);
  const PanelSpec spec = plan_panel(method, x, x.shape(1), {factors});
  const std::int64_t parts = x.shape(1) <= spec.rows ? 1 : ceil_div(below, spec.rows - x.shape(2));
  Kernel(method == Method::cholesky ? "cholesky_panel" : "lu_panel", unpivoted_kernel)
      .launch(x.device(), spec, workgroups_for(x.shape(0) * parts, spec.rows), panel_arguments(x, parts, factors));
}

/// Chooses the pivots, [batch, 1, columns], of a panel that starts at `first_row`. One that fits a team also gets its
/// factors, and the result says so. In a taller one, the rows that each part would choose meet in a tournament
/// (Grigori, Demmel and Xiang, "CALU: a communication optimal LU factorization algorithm").
bool choose_pivots(const Array& x, std::int64_t first_row, const Array& pivots, const Array& factors) {
  for (Array nominees;;) {
    const std::int64_t rows = nominees.defined() ? nominees.shape(2) : x.shape(1);
    PanelSpec spec = plan_panel(Method::nominate, x, rows, {pivots, factors});
    const std::int64_t parts = ceil_div(rows, spec.rows);
    spec.reads_nominees = nominees.defined();
    if (parts == 1 && !nominees.defined()) spec.method = Method::pivoted_lu;
    const Array chosen = parts == 1 ? pivots : empty({x.shape(0), 1, parts * x.shape(2)}, {int32, x.device()});
    Arguments arguments = panel_arguments(x, parts, chosen);
    arguments.emplace_back(first_row);
    if (nominees.defined()) {
      Matrices::append(arguments, nominees);
      arguments.emplace_back(rows);
    }
    if (spec.method == Method::pivoted_lu) Matrices::append(arguments, factors);
    Kernel("lu_pivots", pivoting_kernel)
        .launch(x.device(), spec, workgroups_for(x.shape(0) * parts, spec.rows), arguments);
    if (parts == 1) return spec.method == Method::pivoted_lu;
    nominees = chosen;
  }
}

void cholesky_columns(const Array& work, const Array& factor, Range columns, int width) {
  const auto [first, last] = columns;
  const Range rows{first, work.shape(1)};
  if (last - first <= width) {
    return eliminate_panel(Method::cholesky, block(work, rows, columns), block(factor, rows, columns));
  }
  const std::int64_t middle = first + split_point(last - first, width);
  cholesky_columns(work, factor, {first, middle}, width);
  // In strips, so that little of the upper triangle is computed.
  constexpr std::int64_t strip = 1024;
  for (std::int64_t left = middle; left < last; left += strip) {
    const Range own{left, std::min(left + strip, last)}, below{left, rows.second};
    subtract_product(block(work, below, own), block(factor, below, {first, middle}),
                     adjoint(block(factor, own, {first, middle})));
  }
  cholesky_columns(work, factor, {middle, last}, width);
}

void lu_columns(const Array& work, const Lu& lu, Range columns, int width) {
  const auto [first, last] = columns;
  const std::int64_t n = work.shape(1);
  if (last - first <= width) {
    const Array panel = block(work, {first, n}, columns), factors = block(lu.factors, {first, n}, columns);
    const Array pivots = expand_dims(lu.pivots.slice(1, first, last), 1);
    const bool is_factored = choose_pivots(panel, first, pivots, factors);
    swap_rows(lu.factors.slice(2, 0, first), lu.pivots, first, last);
    swap_rows(work.slice(2, is_factored ? last : first), lu.pivots, first, last);
    if (!is_factored) eliminate_panel(Method::lu, panel, factors);
    return;
  }
  const std::int64_t middle = first + split_point(last - first, width);
  const Range left{first, middle}, right{middle, last}, below{middle, n};
  lu_columns(work, lu, left, width);
  const Array upper = block(lu.factors, left, right);
  substitute(block(lu.factors, left, left), {.has_unit_diagonal = true}, block(work, left, right), upper);
  subtract_product(block(work, below, right), block(lu.factors, below, left), upper);
  lu_columns(work, lu, right, width);
}

struct SwapSpec {
  DType dtype, index_dtype;
  auto operator<=>(const SwapSpec&) const = default;
};

/// A thread for each column.
void swap_kernel(const SwapSpec& spec) {
  const Share share(1);
  const Matrices x = Matrices::out("x", spec.dtype, spec.index_dtype);
  const Matrices pivots = Matrices::in("pivots", int32, spec.index_dtype);
  const Expr first = scalar("first", int32), last = scalar("last", int32);
  for (auto row : loop(first, select(share.is_active, last, first), 1, {.unroll = 4})) {
    const Expr other = pivots.load(share.matrix, 0, row);
    const Expr own_value = x.load(share.matrix, row, share.part), other_value = x.load(share.matrix, other, share.part);
    x.store(share.matrix, row, share.part, other_value);
    x.store(share.matrix, other, share.part, own_value);
  }
}

}  // namespace

Array cholesky_factor(const Array& x) {
  const int width = panel_width(x);
  const bool is_one_panel = x.shape(1) <= width;
  Array factor = is_one_panel ? empty_like(x) : zeros_like(x);
  cholesky_columns(is_one_panel ? x : copy(x), factor, {0, x.shape(1)}, width);
  return factor;
}

Lu lu_factor(const Array& x) {
  const int width = panel_width(x);
  Lu lu{empty_like(x), empty({x.shape(0), x.shape(1)}, {int32, x.device()})};
  lu_columns(x.shape(1) <= width ? x : copy(x), lu, {0, x.shape(1)}, width);
  return lu;
}

bool solves_on_chip(const Array& x) {
  return x.shape(1) <= panel_width(x) && x.shape(2) <= most_sides && runtime::choose("linalg.on_chip", 1, {0, 1}) != 0;
}

void solve_on_chip(const Array& a, const Array& b, const Array& x, const Array& fault) {
  const SystemSpec spec{plan_panel(Method::pivoted_lu, a, a.shape(1), {b, x}), b.shape(2) == 1 ? 1 : most_sides};
  Arguments arguments{a.shape(0), 1, a.shape(1), b.shape(2)};
  for (const Array& array : {a, b, x}) Matrices::append(arguments, array);
  arguments.emplace_back(fault);
  Kernel("solve", system_kernel).launch(a.device(), spec, workgroups_for(a.shape(0), spec.panel.rows), arguments);
}

Array shifted_lu_factors(const Array& q) {
  Array factors = empty_like(q);
  eliminate_panel(Method::shifted_lu, q, factors);
  return factors;
}

void swap_rows(const Array& x, const Array& pivots, std::int64_t first, std::int64_t last) {
  Arguments arguments{x.shape(0), x.shape(2)};
  Matrices::append(arguments, x);
  Matrices::append(arguments, expand_dims(pivots, 1));
  arguments.insert(arguments.end(), {first, last});
  Kernel("swap_rows", swap_kernel)
      .launch(x.device(), {x.dtype(), index_dtype({x, pivots})}, workgroups_for(x.shape(0) * x.shape(2), 1), arguments);
}

}  // namespace warploom::ops::matrices
