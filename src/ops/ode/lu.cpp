#include "ops/ode/lu.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "blocks/variables.hpp"
#include "core/shape.hpp"
#include "warploom/kernel/approximate.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::ops::ode {
namespace {

using namespace kernel;

constexpr std::uint64_t bit(int position) { return std::uint64_t{1} << position; }

bool has_wide_reciprocal(const Expr& x) { return target().capabilities.inline_ptx && x.dtype() == float64; }

/// sum += a * b, where any may be an undefined zero.
void add_product(Expr& sum, const Expr& a, const Expr& b) {
  if (a.defined() && b.defined()) sum = sum.defined() ? fma(a, b, sum) : a * b;
}

constexpr int tile = 4;

/// A block LU factorisation, in tiles that pass through registers. The matrix is column-major and padded to whole
/// tiles, with L under the diagonal tiles, U above them, and their inverses in their place. One more column holds x.
class DenseFactors {
 public:
  DenseFactors(int size, const Buffer& memory, const Expr& first, int stride)
      : tiles_(static_cast<int>(ceil_div(size, tile))),
        rows_(tiles_ * tile),
        stride_(stride),
        memory_(memory),
        first_(first) {}

  void fill(const Entries& entries) const {
    for (const Expr i : loop(0, tiles_ * tiles_, 1, {.unroll = 1}))
      store(i % tiles_, i / tiles_, Exprs(std::size_t{tile} * tile, 0));
    entries([&](int row, int column, const Expr& entry) { memory_.store(place(0, 0, row, column), entry); });
  }

  /// Replaces J with the factors.
  void factor(const Expr& shift) const {
    for (const Expr i : loop(0, tiles_, 1, {.unroll = 1})) {
      for (const Expr j : loop(0, tiles_, 1, {.unroll = 1})) {
        Exprs a = load(i, j, tile);
        for (int k = 0; k < tile * tile; ++k) a[k] = k % (tile + 1) == 0 ? select(i == j, shift, 0) - a[k] : -a[k];
        a = less_products(a, i, j, 0, kernel::min(i, j));
        when(j < i, [&] { store(i, j, product(a, load(j, j, tile))); });
        when(j == i, [&] { store(i, j, inverse(a)); });
        when(j > i, [&] { store(i, j, a); });
      }
    }
  }

  Exprs solve(Exprs x) const {
    for (int row = 0; row < rows_; ++row) memory_.store(place(0, tiles_, row, 0), row < std::ssize(x) ? x[row] : 0);
    for (const Expr i : loop(1, tiles_, 1, {.unroll = 1}))
      store(i, tiles_, less_products(load(i, tiles_, 1), i, tiles_, 0, i));
    for (const Expr turn : loop(0, tiles_, 1, {.unroll = 1})) {
      const Expr i = tiles_ - 1 - turn;
      const Exprs rest = less_products(load(i, tiles_, 1), i, tiles_, i + 1, tiles_);
      store(i, tiles_, product(load(i, i, tile), rest));
    }
    for (int row = 0; row < std::ssize(x); ++row) x[row] = memory_.load(place(0, tiles_, row, 0));
    return x;
  }

 private:
  /// Of an element, counted from the corner of tile (i, j).
  Expr place(const Expr& i, const Expr& j, int row, int column) const {
    return first_ + (j * rows_ + i) * (tile * stride_) + (column * rows_ + row) * stride_;
  }

  Exprs load(const Expr& i, const Expr& j, int columns) const {
    Exprs values;
    for (int k = 0; k < columns * tile; ++k) values.push_back(memory_.load(place(i, j, k % tile, k / tile)));
    return values;
  }

  void store(const Expr& i, const Expr& j, const Exprs& values) const {
    for (int k = 0; k < std::ssize(values); ++k) memory_.store(place(i, j, k % tile, k / tile), values[k]);
  }

  /// a * b, plus `sum` if that is given.
  static Exprs product(const Exprs& a, const Exprs& b, Exprs sum = {}) {
    sum.resize(b.size());
    for (std::size_t k = 0; k < b.size(); ++k) {
      for (std::size_t inner = 0; inner < tile; ++inner)
        add_product(sum[k], a[inner * tile + k % tile], b[k / tile * tile + inner]);
    }
    return sum;
  }

  /// `values` less the products of tiles (i, k) and (k, j), for k from `first` up to `end`.
  Exprs less_products(const Exprs& values, const Expr& i, const Expr& j, const Expr& first, const Expr& end) const {
    const Vars sum = make_vars(static_cast<int>(values.size()), constant(0, memory_.dtype()), "products");
    for (const Expr k : loop(first, end, 1, {.unroll = 1})) {
      assign(sum, product(load(i, k, tile), load(k, j, static_cast<int>(values.size()) / tile), read(sum)));
    }
    Exprs rest;
    for (std::size_t k = 0; k < values.size(); ++k) rest.push_back(values[k] - sum[k]);
    return rest;
  }

  /// By Gauss-Jordan elimination in place.
  static Exprs inverse(Exprs a) {
    const auto at = [&](int row, int column) -> Expr& { return a[column * tile + row]; };
    for (int pivot = 0; pivot < tile; ++pivot) {
      const Expr reciprocal = quick_reciprocal(std::exchange(at(pivot, pivot), 1));
      for (int column = 0; column < tile; ++column) at(pivot, column) = at(pivot, column) * reciprocal;
      for (int row = 0; row < tile; ++row) {
        if (row == pivot) continue;
        const Expr multiple = -std::exchange(at(row, pivot), {});
        for (int column = 0; column < tile; ++column) add_product(at(row, column), multiple, at(pivot, column));
      }
    }
    return a;
  }

  int tiles_;
  int rows_;
  int stride_;
  Buffer memory_;
  Expr first_;
};

}  // namespace

Elimination::Elimination(std::vector<std::uint64_t> rows) {
  std::vector<int> left(rows.size());
  std::iota(left.begin(), left.end(), 0);
  while (!left.empty()) {
    std::vector<int> below(rows.size());
    for (const int row : left) {
      for (std::uint64_t bits = rows[row] & ~bit(row); bits != 0; bits &= bits - 1) ++below[std::countr_zero(bits)];
    }
    const auto beside = [&](int pivot) { return std::popcount(rows[pivot] & ~bit(pivot)); };
    const int pivot = std::ranges::min(left, {}, [&](int each) { return below[each] * beside(each); });
    multiply_adds += below[pivot] * beside(pivot);
    pivots.push_back(pivot);
    std::erase(left, pivot);
    for (const int row : left) {
      if ((rows[row] & bit(pivot)) != 0) rows[row] = (rows[row] | rows[pivot]) & ~bit(pivot);
    }
  }
}

LinearSolver factor_sparse(int size, const Expr& shift, const Entries& entries) {
  // Entries keep J's sign, so that all updates add.
  std::vector<Exprs> a(size, Exprs(size));
  std::vector<std::uint64_t> pattern(size);
  entries([&](int row, int column, const Expr& entry) {
    a[row][column] = entry;
    pattern[row] |= bit(column);
  });
  const std::vector<int> order = Elimination(pattern).pivots;
  for (int k = 0; k < size; ++k) {
    const int pivot = order[k];
    const Expr reciprocal = quick_reciprocal(a[pivot][pivot].defined() ? shift - a[pivot][pivot] : shift);
    a[pivot][pivot] = reciprocal;
    for (const int row : std::span(order).subspan(k + 1)) {
      if (!a[row][pivot].defined()) continue;
      a[row][pivot] = a[row][pivot] * reciprocal;
      for (const int column : std::span(order).subspan(k + 1))
        add_product(a[row][column], a[row][pivot], a[pivot][column]);
    }
  }
  return [a, order, size](Exprs x) {
    for (int k = 0; k < size; ++k) {
      for (int j = 0; j < k; ++j) add_product(x[order[k]], a[order[k]][order[j]], x[order[j]]);
    }
    for (int k = size - 1; k >= 0; --k) {
      for (int j = size - 1; j > k; --j) add_product(x[order[k]], a[order[k]][order[j]], x[order[j]]);
      x[order[k]] = x[order[k]] * a[order[k]][order[k]];
    }
    return x;
  };
}

LinearSolver factor_dense(int size, const Expr& shift, const Entries& entries, const Buffer& memory, const Expr& first,
                          int stride) {
  const DenseFactors factors(size, memory, first, stride);
  factors.fill(entries);
  factors.factor(shift);
  return [factors](const Exprs& right) { return factors.solve(right); };
}

int dense_length(int size) {
  const int rows = static_cast<int>(round_up(size, tile));
  return rows * (rows + 1);
}

int dense_iterations(int size, int solves) {
  const int tiles = static_cast<int>(ceil_div(size, tile));
  return tiles * tiles * (tiles / 3 + 4) + solves * tiles * (tiles + 3);
}

Expr rough_reciprocal(const Expr& x) {
  if (!has_wide_reciprocal(x)) return approximate_reciprocal(x);
  return native({.text = "rcp.approx.ftz.f64 %0, %1;",
                 .results = {float64},
                 .inputs = {x},
                 .pure = true,
                 .touches_memory = false})[0];
}

Expr quick_reciprocal(const Expr& x) {
  const Expr rough = rough_reciprocal(x);
  if (!has_wide_reciprocal(x)) return rough;
  // One step of third order takes 20 bits to 60.
  const Expr residual = fma(-x, rough, 1);
  return fma(rough, fma(residual, residual, residual), rough);
}

}  // namespace warploom::ops::ode
