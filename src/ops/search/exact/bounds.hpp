#pragma once

#include "ops/search/exact/score.hpp"
#include "ops/search/filter/summary.hpp"

// The exact pass's view of the summaries.
namespace warploom::ops::search {

/// The bound that rules nothing out, and the one for rows that are all masked.
inline constexpr std::int32_t unknown_bound = INT32_MIN;
inline constexpr std::int32_t masked_bound = INT32_MAX - (most_cells - 1);

/// The filter's error, for a query with these `Term`s and for rows with at most this length and loss.
class ErrorBound {
 public:
  ErrorBound(const Exprs& terms, const Expr& length, const Expr& loss);

  /// The bound, as in `Bounds`, of rows whose value is at most the one that `key` holds, negated and `to_ordered`.
  Expr of(const Expr& key) const;
  Expr all_tie() const;

 private:
  Expr is(int kind) const;

  Exprs terms_;
  Expr error_, unknown_;
};

/// What the filter found for one query. Of all these int32, the smaller is the better. The bounds are `to_ordered` of a
/// squared distance or a negated similarity in float32. A row can equal its bound only where all rows tie, as for a
/// query of zeros.
class Bounds {
 public:
  /// Declares the parameters that `append` fills.
  explicit Bounds(bool masked);
  static void append(Arguments& arguments, const Summaries& summaries);

  const Expr& group_count() const { return group_count_; }
  /// Loads the query's terms.
  void start(const Expr& query);

  struct Group {
    /// Ranks the groups, with no guarantee.
    Expr estimate;
    /// No row in the group scores better than `best`, and none outside `cell` better than `rest`.
    Expr best, rest, cell;
  };
  Group load(const Expr& group, const Expr& block) const { return load(group, block, 1)[0]; }
  /// Of `count` neighbours in one block, from a multiple of that.
  std::vector<Group> load(const Expr& first, const Expr& block, int count) const;

 private:
  bool masked_;
  Buffer words_, measures_, term_buffer_;
  Expr group_count_, first_word_;
  Exprs terms_;
};

/// A Grouping inside a kernel, as logarithms. It declares the parameters that `append` fills.
struct Groups {
  Expr lanes = scalar("log_lanes", int32);
  Expr run = scalar("log_run", int32);
  Expr cell = scalar("log_cell", int32);
  Expr size = scalar("log_group", int32);

  static void append(Arguments& arguments, const Grouping& grouping);
  static Expr low_bits(const Expr& x, const Expr& count) { return x - ((x >> count) << count); }
  Expr row(const Expr& group, const Expr& member) const {
    return ((group >> lanes) << (lanes + size)) + ((member >> run) << (lanes + run)) + (low_bits(group, lanes) << run) +
           low_bits(member, run);
  }
};

/// A list's bar, in the terms of the summaries' bounds.
Entry as_bound(const Entry& bar, const ScoreSpec& spec);

}  // namespace warploom::ops::search
