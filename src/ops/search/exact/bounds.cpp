#include "ops/search/exact/bounds.hpp"

#include <bit>

#include "blocks/math/floats.hpp"
#include "ops/search/filter/sketch.hpp"

namespace warploom::ops::search {

ErrorBound::ErrorBound(const Exprs& terms, const Expr& length, const Expr& loss)
    : terms_(terms),
      error_((terms[Term::per_length] + terms[Term::per_square] * length) * length + terms[Term::per_loss] * loss),
      unknown_(is(Term::unmeasured) | (loss >= Sketch::unmeasured) |
               math::reaches(error_ * terms[Term::unit], 0x1p100)) {}

Expr ErrorBound::is(int kind) const { return terms_[Term::kind] == kind; }

Expr ErrorBound::all_tie() const { return is(Term::all_zero) | is(Term::all_nan); }

Expr ErrorBound::of(const Expr& key) const {
  const Expr most = max(opaque(from_ordered(-key) + error_) * terms_[Term::unit] + terms_[Term::offset], -0x1p120);
  const Expr measured = select(unknown_ | math::reaches(most, 0x1p121), unknown_bound, -to_ordered(most));
  return select(all_tie(), select(is(Term::all_nan), constant(nan_key(int32), int32), 0), measured);
}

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

std::vector<Bounds::Group> Bounds::load(const Expr& first, const Expr& block, int count) const {
  const auto words = [&](int plane) {
    const Expr place = first_word_ + plane * group_count_ + first;
    return count == 1 ? Exprs{words_.load(place)} : words_.load_vector(place, count);
  };
  const Exprs best = words(Summaries::best), rest = words(Summaries::rest);
  const Exprs measures = measures_.load_vector(2 * block, 2);
  const ErrorBound error(terms_, bitcast(measures[0], float32), bitcast(measures[1], float32));
  const auto unless_masked = [&](const Expr& key, const Expr& result) {
    return masked_ ? select(from_ordered(-key) == Summaries::absent, masked_bound, result) : result;
  };
  const auto bound = [&](const Expr& key) { return unless_masked(key, error.of(key)); };
  std::vector<Group> groups;
  for (int i = 0; i < count; ++i) {
    groups.push_back({unless_masked(best[i], select(error.all_tie(), 0, best[i])), bound(best[i]),
                      bound(rest[i] & -most_cells), rest[i] & (most_cells - 1)});
  }
  return groups;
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
