// Triangular systems, halved recursively down to a block that one team solves.
#include <algorithm>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/linalg/factor.hpp"
#include "ops/linalg/matrices.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::matrices {
namespace {

struct BlockSpec {
  DType dtype, index_dtype;
  bool has_unit_diagonal;
  /// The most rows. Each has `lanes` threads, and each of those takes `items` columns of b.
  int size, lanes, items;
  auto operator<=>(const BlockSpec&) const = default;
};

/// Forward substitution. At each step one row is finished, and the rows below subtract it.
void block_kernel(const BlockSpec& spec) {
  const int team = spec.size * spec.lanes;
  const Share share(team);
  const Expr n = scalar("n", int32), columns = scalar("columns", int32);
  const Matrices a = Matrices::in("a", spec.dtype, spec.index_dtype),
                 b = Matrices::in("b", spec.dtype, spec.index_dtype);
  const Matrices x = Matrices::out("x", spec.dtype, spec.index_dtype);
  const int teams = workgroup_size() / team;
  const Memory triangle = shared_memory(spec.dtype, teams * spec.size * (spec.size + 1), {.name = "triangle"});
  const Memory solved = shared_memory(spec.dtype, teams * 2 * spec.lanes * spec.items, {.name = "solved"});
  const auto slot = [&](const Expr& row, const Expr& column) {
    return (share.team.index() * spec.size + row) * (spec.size + 1) + column;
  };

  const Expr row = share.member / spec.lanes, lane = share.member & (spec.lanes - 1);
  const auto column = [&](int item) { return (share.part * spec.items + item) * spec.lanes + lane; };
  const auto exists = [&](int item) { return share.is_active & (row < n) & (column(item) < columns); };
  Vars values;
  for (int i = 0; i < spec.items; ++i) values.emplace_back(b.load_if(exists(i), share.matrix, row, column(i)), "value");
  for (auto turn : loop(0, spec.size / spec.lanes, 1, {.unroll = std::min(spec.size / spec.lanes, 16)})) {
    const Expr i = turn * spec.lanes + share.member / spec.size, j = share.member & (spec.size - 1);
    triangle.store(slot(i, j), a.load_if(share.is_active & (i < n) & (j <= i), share.matrix, i, j));
  }
  barrier();

  for (auto step : loop(0, n, 1, {.unroll = 1})) {
    const Expr factor = triangle.load(slot(row, step));
    const Expr place = ((share.team.index() * 2 + (step & 1)) * spec.lanes + lane) * spec.items;
    when(row == step, [&] {
      for (int i = 0; i < spec.items && !spec.has_unit_diagonal; ++i) values[i] = values[i] / factor;
      solved.store_vector(place, read(values));
    });
    barrier();
    const Exprs finished = solved.load_vector(place, spec.items);
    for (int i = 0; i < spec.items; ++i) values[i] = select(row > step, values[i] - factor * finished[i], values[i]);
  }
  for (int i = 0; i < spec.items; ++i) when(exists(i), [&] { x.store(share.matrix, row, column(i), values[i]); });
}

void solve_block(const Array& a, Triangle triangle, const Array& b, const Array& x) {
  const std::int64_t n = a.shape(1), columns = b.shape(2);
  const int size = power_of_two_up_to(n), items = columns == 1 ? 1 : 4;
  const int lanes = std::min({power_of_two_up_to(ceil_div(columns, items)), 256 / size, size});
  const std::int64_t parts = ceil_div(columns, std::int64_t{lanes} * items);
  Arguments arguments{b.shape(0), parts, n, columns};
  // Read backwards, an upper triangle is a lower one.
  Matrices::append(arguments, triangle.is_lower ? a : flip(a, {1, 2}));
  for (const Array& side : {b, x}) Matrices::append(arguments, triangle.is_lower ? side : flip(side, 1));
  const BlockSpec spec{a.dtype(), index_dtype({a, b, x}), triangle.has_unit_diagonal, size, lanes, items};
  Kernel("substitute", block_kernel)
      .launch(a.device(), spec, workgroups_for(b.shape(0) * parts, size * lanes), arguments);
}

}  // namespace

void substitute(const Array& a, Triangle triangle, const Array& b, const Array& x) {
  const std::int64_t n = a.shape(1);
  const int most = 2 * panel_width(a);
  if (n <= most) return solve_block(a, triangle, b, x);
  const std::int64_t middle = split_point(n, most);
  const Range top{0, middle}, bottom{middle, n};
  const Range first = triangle.is_lower ? top : bottom, second = triangle.is_lower ? bottom : top;
  const auto rows = [](const Array& side, Range range) { return side.slice(1, range.first, range.second); };
  substitute(block(a, first, first), triangle, rows(b, first), rows(x, first));
  subtract_product(rows(b, second), block(a, second, first), rows(x, first));
  substitute(block(a, second, second), triangle, rows(b, second), rows(x, second));
}

}  // namespace warploom::ops::matrices
