#include "ops/search/exact/candidates.hpp"

#include <algorithm>

#include "ops/search/select/sorting_network.hpp"

namespace warploom::ops::search {

Candidates::Candidates(int length) : queue_(make_vars(length, constant(none, int32), "candidate")) {}

Exprs Candidates::take(int count, const std::function<void()>& read_list) const {
  const int length = static_cast<int>(queue_.size());
  when(queued_ < count, [&] {
    for (const Var<>& place : queue_) place = none;
    read_list();
    queued_ = length;
  });
  const Exprs queue = read(queue_);
  for (int i = 0; i < length; ++i) queue_[i] = queue[std::min(i + count, length - 1)];
  queued_ -= count;
  least_untaken_ = min(queue[count - 1], none - 1) + 1;
  return {queue.begin(), queue.begin() + count};
}

void Candidates::offer(const Exprs& candidates) const {
  const auto order = [](Expr& a, Expr& b) {
    const Expr least = min(a, b);
    b = max(a, b);
    a = least;
  };
  const std::size_t length = queue_.size();
  Exprs best = read(queue_);
  for (std::size_t first = 0; first < candidates.size(); first += length) {
    Exprs untaken(length, constant(none, int32));
    for (std::size_t i = first; i < std::min(first + length, candidates.size()); ++i)
      untaken[i - first] = select(candidates[i] >= least_untaken_, candidates[i], none);
    best = better_half(best, sorted_by_network(untaken, order), order);
  }
  for (std::size_t i = 0; i < length; ++i) queue_[i] = best[i];
}

}  // namespace warploom::ops::search
