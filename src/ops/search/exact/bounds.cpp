#include "ops/search/exact/bounds.hpp"

#include <bit>

#include "blocks/math/floats.hpp"
#include "ops/search/filter/sketch.hpp"

namespace warploom::ops::search {

Bounds::Bounds(bool masked)
    : masked_(masked),
      words_(input("summaries", int32)),
      measures_(input("block_measures", int32)),
      term_buffer_(input("terms", float32)),
      group_count_(scalar("group_count", int32)) {}

void Bounds::append(Arguments& arguments, const Summaries& summaries) {
  arguments.insert(arguments.end(), {summaries.words, summaries.measures, summaries.terms, summaries.words.shape(2)});
}

void Bounds::start(const Expr& query) {
  first_word_ = query * int{Summaries::planes} * group_count_;
  terms_ = term_buffer_.load_vector(query * int{Term::count}, Term::count);
}

Bounds::Group Bounds::load(const Expr& group, const Expr& block) const {
  const auto word = [&](int plane) { return words_.load(first_word_ + plane * group_count_ + group); };
  const Expr best = word(Summaries::best), rest = word(Summaries::rest);
  const Exprs measures = measures_.load_vector(2 * block, 2);
  const Expr length = bitcast(measures[0], float32), loss = bitcast(measures[1], float32);

  const auto is = [&](int kind) { return terms_[Term::kind] == kind; };
  const Expr error =
      (terms_[Term::per_length] + terms_[Term::per_square] * length) * length + terms_[Term::per_loss] * loss;
  const Expr unknown =
      is(Term::unmeasured) | (loss >= Sketch::unmeasured) | math::reaches(error * terms_[Term::unit], 0x1p100);
  const Expr all_tie = is(Term::all_zero) | is(Term::all_nan);

  const auto unless_masked = [&](const Expr& key, const Expr& result) {
    return masked_ ? select(from_ordered(-key) == Summaries::absent, masked_bound, result) : result;
  };
  const auto bound = [&](const Expr& key) {
    const Expr most = max(opaque(from_ordered(-key) + error) * terms_[Term::unit] + terms_[Term::offset], -0x1p120);
    const Expr measured = select(unknown | math::reaches(most, 0x1p121), unknown_bound, -to_ordered(most));
    return unless_masked(key, select(all_tie, select(is(Term::all_nan), constant(nan_key(int32), int32), 0), measured));
  };
  return {unless_masked(best, select(all_tie, 0, best)), bound(best), bound(rest & -most_cells),
          rest & (most_cells - 1)};
}

void Groups::append(Arguments& arguments, const Grouping& grouping) {
  for (const int power : {grouping.lanes, grouping.run, grouping.cell, grouping.group})
    arguments.emplace_back(std::countr_zero(static_cast<unsigned>(power)));
}

Entry as_bound(const Entry& bar, const ScoreSpec& spec) {
  const Expr score = cast(score_of_key(bar.key, spec.metric, spec.dtype == int32), float32);
  const Expr bound = is_distance(spec.metric) ? to_ordered(score) : -to_ordered(score);
  const Expr is_open = bar.key == greatest(bar.key.dtype());
  return {select(is_open, masked_bound, select(bar.key == nan_key(bar.key.dtype()), nan_key(int32), bound)),
          select(is_open, -1, bar.index)};
}

}  // namespace warploom::ops::search
