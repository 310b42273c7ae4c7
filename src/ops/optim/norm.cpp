#include "ops/optim/norm.hpp"

#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;

struct Range {
  double down;
  double up;
  /// The unscaled sum is trusted between these.
  double lowest;
  double highest;
};

Range range_of(DType dtype) {
  return dtype == float64 ? Range{0x1p-600, 0x1p600, 0x1p-800, 0x1p1000} : Range{0x1p-80, 0x1p100, 0x1p-80, 0x1p120};
}

}  // namespace

Norm::Norm(DType dtype) : sums_(make_vars(scales, constant(0, dtype), "squares")) {}

void Norm::add(const Expr& value) const {
  const Expr x = cast(value, sums_[0].dtype());
  const Range range = range_of(x.dtype());
  const Expr scaled[] = {x, opaque(x * range.down), opaque(x * range.up)};
  for (int i = 0; i < scales; ++i) sums_[i] += scaled[i] * scaled[i];
}

Exprs Norm::team_sums(int team, std::initializer_list<const Norm*> norms) {
  Exprs sums;
  for (const Norm* norm : norms) sums.insert(sums.end(), norm->sums_.begin(), norm->sums_.end());
  return team_reduce_each({team}, sums, [](const Expr& a, const Expr& b) { return a + b; });
}

Exprs Norm::roots(std::span<const Expr> sums) {
  const Range range = range_of(sums.front().dtype());
  Exprs results;
  for (; !sums.empty(); sums = sums.subspan(scales)) {
    const Expr is_small = sums[0] < range.lowest;
    const Expr is_usual = sums[0] < range.highest;
    const auto pick = [&](const Expr& small, const Expr& usual, const Expr& large) {
      return select(is_small, small, select(is_usual, usual, large));
    };
    results.push_back(sqrt(pick(sums[2], sums[0], sums[1])) * pick(1 / range.up, 1.0, 1 / range.down));
  }
  return results;
}

Exprs Norm::totals(std::initializer_list<const Norm*> norms) { return roots(team_sums(workgroup_size(), norms)); }

}  // namespace warploom::ops::optim
