#include "ops/search/summarize.hpp"

#include <algorithm>

#include "blocks/math/floats.hpp"

namespace warploom::ops::search {
namespace {

using matrix::Accumulators;

/// The value of a row that is masked or past the end.
constexpr float absent = -0x1p126F;

}  // namespace

/// For one query: the greatest value so far, its cell, and the greatest value in any other cell.
struct Summarizer::Leaders {
  Var<float> best{absent, "best"};
  Var<float> rest{absent, "rest"};
  Var<int> cell{0, "best_cell"};
  Var<int> query{0, "query"};

  void add(const Expr& number, const Exprs& values) const {
    const Expr value = tree_reduce(values, [](const Expr& a, const Expr& b) { return max(a, b); });
    cell = select(value > best, number, cell);
    rest = max(rest, min(best, value));
    best = max(best, value);
  }
};

Summarizer::Summarizer(const SummarySpec& spec)
    : spec_(spec),
      terms_(input("terms", float32)),
      measures_(input("measures", float32)),
      words_(output("summaries", int32)) {
  query_count_ = scalar("query_count", int32);
  row_count_ = scalar("row_count", int32);
  group_count_ = scalar("group_count", int32);
  block_rows_ = scalar("block_rows", int32);
  log_stretch_ = scalar("log_stretch", int32);
  if (spec.metric != Metric::dot) weights_ = input("weights", float32);
  if (spec.masking == Masking::none) return;
  mask_ = input("mask", bool_);
  mask_stride_ = scalar("mask_stride", int32);
}

void Summarizer::append(Arguments& arguments, const QuerySketch& queries, const Sketch& base, const Array& mask,
                        const Summaries& summaries) {
  arguments.insert(arguments.end(),
                   {queries.terms, base.measures, summaries.words, queries.rows.shape(0), base.rows.shape(0),
                    summaries.words.shape(2), summaries.grouping.block(), base.log_stretch});
  if (base.weights.defined()) arguments.emplace_back(base.weights);
  if (mask.defined()) arguments.insert(arguments.end(), {mask, row_stride(mask)});
}

Loop Summarizer::tiles(const Expr& block) const {
  const Expr first = block * block_rows_;
  return loop(first, min(first + block_rows_, row_count_), spec_.tile_columns, {.unroll = 1});
}

Exprs Summarizer::load_weights(const Expr& first_column, const Accumulators& layout) const {
  Exprs weights;
  for (int j = 0; spec_.metric != Metric::dot && j < layout.column_count(); j += layout.run) {
    const Expr place = first_column + layout.columns[j];
    const Exprs run = layout.run == 1 ? Exprs{weights_.load(place)} : weights_.load_vector(place, layout.run);
    weights.insert(weights.end(), run.begin(), run.end());
  }
  return weights;
}

Exprs Summarizer::load_scales(const Expr& first_query, const Accumulators& layout) const {
  Exprs scales;
  for (int i = 0; is_distance(spec_.metric) && i < layout.row_count(); ++i) {
    scales.push_back(
        terms_.load(min(first_query + layout.rows[i], query_count_ - 1) * int{Term::count} + int{Term::scale}));
  }
  return scales;
}

Accumulators Summarizer::masked(const Expr& first_query, const Expr& first_column, Accumulators values) const {
  const Expr own_first = first_column + values.columns[0];
  const Expr left = row_count_ - own_first;
  const int lanes = spec_.tile_columns / values.column_count();
  for (int j = 0; j < values.column_count(); ++j) {
    // As constants, these offsets take no registers.
    const int offset = j / values.run * lanes * values.run + j % values.run;
    const Expr inside = left > offset;
    const Expr column = min(own_first + offset, row_count_ - 1);
    Expr allowed = spec_.masking == Masking::by_row ? inside & mask_[column] : inside;
    for (int i = 0; i < values.row_count(); ++i) {
      if (spec_.masking == Masking::by_pair) {
        allowed = inside & mask_[min(first_query + values.rows[i], query_count_ - 1) * mask_stride_ + column];
      }
      // Even NaN must stay above `absent`, if that is to mean that a group has no allowed row.
      values.at(i, j) = select(allowed, max(values.at(i, j), absent / 2), absent);
    }
  }
  return values;
}

void Summarizer::summarize(const Expr& first_query, const Expr& block, int row_count, const Multiply& multiply,
                           const Accumulators& layout) const {
  const bool loads_ahead = !layout.rows.empty();
  const std::vector<Leaders> leaders(row_count);
  const Var length(0.0f, "length");
  const Var loss(0.0f, "loss");
  const Var first_cell(constant(0, int32), "first_cell");
  const Var group(constant(0, int32), "group");
  Exprs scales = load_scales(first_query, layout);

  for (auto first_column : tiles(block)) {
    std::vector<Exprs> measures;
    for (int column = 0; column < spec_.tile_columns; column += Sketch::shortest_stretch) {
      measures.push_back(measures_.load_vector(2 * ((first_column + column) >> log_stretch_), 2));
    }
    Exprs weights = load_weights(first_column, layout);
    Accumulators values = multiply(first_column);
    if (!loads_ahead) {
      weights = load_weights(first_column, values);
      scales = load_scales(first_query, values);
    }
    for (const Exprs& measure : measures) {
      length = max(length, measure[0]);
      loss = max(loss, measure[1]);
    }
    group = block * (spec_.tile_columns / values.column_count()) + values.columns[0] / values.run;
    for (int i = 0; i < row_count; ++i) leaders[i].query = first_query + values.rows[i];

    const auto weighted = [&] {
      Accumulators result = values;
      for (int i = 0; i < row_count; ++i) {
        for (int j = 0; j < static_cast<int>(weights.size()); ++j) {
          result.at(i, j) = scales.empty() ? values.at(i, j) * weights[j] : fma(scales[i], weights[j], values.at(i, j));
        }
      }
      return result;
    };
    const auto add = [&](const Accumulators& tile) {
      for (int j = 0; j < tile.column_count(); j += spec_.cell) {
        for (int i = 0; i < row_count; ++i) {
          leaders[i].add(first_cell + j / spec_.cell, Exprs(&tile.at(i, j), &tile.at(i, j) + spec_.cell));
        }
      }
    };
    const auto add_masked = [&] { add(masked(first_query, first_column, weighted())); };
    if (spec_.masking == Masking::none) {
      when(first_column + spec_.tile_columns <= row_count_, [&] { add(weighted()); }).otherwise(add_masked);
    } else {
      add_masked();
    }
    first_cell += values.column_count() / spec_.cell;
  }
  for (const Leaders& own : leaders)
    when(own.query < query_count_, [&] { store(own.query, group, own, length, loss); });
}

void Summarizer::store(const Expr& query, const Expr& group, const Leaders& leaders, const Expr& length,
                       const Expr& loss) const {
  const Exprs terms = terms_.load_vector(query * int{Term::count}, Term::count);
  const auto is = [&](int kind) { return terms[Term::kind] == kind; };
  const Expr error =
      (terms[Term::per_length] + terms[Term::per_square] * length) * length + terms[Term::per_loss] * loss;
  const Expr unknown =
      is(Term::unmeasured) | (loss >= Sketch::unmeasured) | math::reaches(error * terms[Term::unit], 0x1p100);
  const Expr all_tie = is(Term::all_zero) | is(Term::all_nan);

  const auto unless_masked = [&](const Expr& value, const Expr& word) {
    return spec_.masking == Masking::none ? word : select(value == absent, masked_bound, word);
  };
  const auto bound = [&](const Expr& value) {
    const Expr most = max(opaque(value + error) * terms[Term::unit] + terms[Term::offset], -0x1p120);
    const Expr measured = select(unknown | math::reaches(most, 0x1p121), unknown_bound, -to_ordered(most));
    return unless_masked(value,
                         select(all_tie, select(is(Term::all_nan), constant(nan_key(int32), int32), 0), measured));
  };
  const auto put = [&](int plane, const Expr& word) {
    words_.store((query * int{Summaries::planes} + plane) * group_count_ + group, word);
  };
  put(Summaries::estimate, unless_masked(leaders.best, select(all_tie, 0, -to_ordered(leaders.best))));
  put(Summaries::best_bound, bound(leaders.best));
  put(Summaries::rest_bound, (bound(leaders.rest) & -most_cells) | leaders.cell);
}

}  // namespace warploom::ops::search
