#include "ops/search/kmeans/seeding.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/math.hpp"
#include "warploom/random.hpp"
#include "warploom/search.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {
namespace {

/// Draws rows by weight, without replacement and without waiting for the device: each weight is divided by an
/// exponential variate, and the largest quotients win.
class Lottery {
 public:
  Lottery(const Array& x, std::int64_t seed, const dist::Group& group)
      : x_(x), group_(group), seeds_(std::mt19937_64(seed)() + group.rank()) {}

  /// All ranks together have at least `count` rows.
  Array draw(const Operand& weights, std::int64_t count) {
    static const auto ticket = fuse([](auto weight, auto u) { return weight / (0x1p-25 - log1p(-u)); }, "kmeans_draw");
    const auto seed = static_cast<std::int64_t>(seeds_() >> 1);
    const Array uniform = random::uniform({x_.shape(0)}, {.seed = seed, .dtype = x_.dtype(), .device = x_.device()});
    const auto [tickets, winners] = topk(ticket(weights, uniform), std::min(count, x_.shape(0)));
    const Array rows = take(x_, winners, {.axis = 0});
    if (group_.size() == 1) return rows;
    const std::int64_t missing = count - rows.shape(0);
    const Array all_tickets = group_.all_gather(pad(tickets, {0, missing}, {.constant_values = -1}));
    const Array all_rows = group_.all_gather(pad(rows, {0, missing, 0, 0}));
    return take(reshape(all_rows, {all_tickets.size(), x_.shape(1)}), topk(reshape(all_tickets, {-1}), count).indices,
                {.axis = 0});
  }

 private:
  Array x_;
  dist::Group group_;
  std::mt19937_64 seeds_;
};

}  // namespace

Array summed_over_ranks(const dist::Group& group, const Array& x) {
  if (group.size() > 1) group.all_reduce({x}, {"sum"});
  return x;
}

Array random_centres(const Array& x, std::int64_t k, std::int64_t seed, const dist::Group& group) {
  return Lottery(x, seed, group).draw(1.0, k);
}

Array spread_centres(const Array& x, std::int64_t k, std::int64_t seed, const dist::Group& group) {
  static const auto inertia_with =
      fuse([](auto to_trial, auto nearest) { return sum(minimum(to_trial, nearest), {.axis = 1}); }, "kmeans_trials");
  const auto squared_distances = [&](const Array& rows) {
    return warploom::search::pairwise(rows, x, {.metric = "sqeuclidean"});
  };
  const std::int64_t trials = std::min(k, 2 + static_cast<std::int64_t>(std::log(static_cast<double>(k))));
  Lottery lottery(x, seed, group);
  const Array centres = empty({k, x.shape(1)}, {x.dtype(), x.device()});
  centres.slice(0, 0, 1).assign(lottery.draw(1.0, 1));
  const Array nearest = squared_distances(centres.select(0, 0));
  for (std::int64_t i = 1; i < k; ++i) {
    const Array candidates = lottery.draw(nearest, trials);
    const Array distances = squared_distances(candidates);
    const Array best = argmin(summed_over_ranks(group, inertia_with(distances, nearest)));
    take(candidates, best, {.axis = 0, .out = centres.select(0, i)});
    minimum(nearest, take(distances, best, {.axis = 0}), {nearest});
  }
  return centres;
}

}  // namespace warploom::ops::search
