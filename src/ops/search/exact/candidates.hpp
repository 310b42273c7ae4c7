#pragma once

#include <functional>

#include "ops/search/select/shortlist.hpp"

namespace warploom::ops::search {

/// One thread's way through a numbered list of things to score, best first. A candidate is an int32 key, of which the
/// smaller is the better, with its number in the low bits. The next few wait in registers, and when those run out the
/// whole list is read again.
class Candidates {
 public:
  static constexpr int most = 1024;
  /// Follows every candidate.
  static constexpr std::int32_t none = INT32_MAX;

  static Expr make(const Expr& key, const Expr& number) { return key_of(key) | number; }
  /// No greater than the key that it was made from.
  static Expr key_of(const Expr& candidate) { return candidate & -most; }
  static Expr number_of(const Expr& candidate) { return candidate & (most - 1); }

  /// It keeps this many, a power of two.
  explicit Candidates(int length);

  /// The next `count`, or `none` in their place. It may call `read_list`, which must `offer` every candidate.
  Exprs take(int count, const std::function<void()>& read_list) const;
  void offer(const Exprs& candidates) const;
  /// After a `take`, none that is yet to be taken is better than this.
  Expr next() const { return queue_[0]; }

 private:
  Vars queue_;
  Var<int> queued_{0, "queued"};
  Var<int> least_untaken_{INT32_MIN, "least_untaken"};
};

}  // namespace warploom::ops::search
