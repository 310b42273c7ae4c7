#include "ops/search/filter/summarize.hpp"

#include <algorithm>

namespace warploom::ops::search {
namespace {

using matrix::Accumulators;

constexpr float absent = Summaries::absent;

Accumulators with_weights(Accumulators values, const Exprs& weights, const Exprs& scales) {
  for (int i = 0; i < values.row_count(); ++i) {
    for (int j = 0; j < static_cast<int>(weights.size()); ++j) {
      values.at(i, j) = scales.empty() ? values.at(i, j) * weights[j] : fma(scales[i], weights[j], values.at(i, j));
    }
  }
  return values;
}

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
      words_(output("summaries", int32)),
      block_measures_(output("block_measures", int32)) {
  query_count_ = scalar("query_count", int32);
  row_count_ = scalar("row_count", int32);
  group_count_ = scalar("group_count", int32);
  block_rows_ = scalar("block_rows", int32);
  if (spec.measured) {
    measures_ = input("measures", float32);
    log_stretch_ = scalar("log_stretch", int32);
    if (spec.metric != Metric::dot) weights_ = input("weights", float32);
  }
  if (spec.masking == Masking::none) return;
  mask_ = input("mask", bool_);
  mask_stride_ = scalar("mask_stride", int32);
}

void Summarizer::append(Arguments& arguments, const Sketch& base, const Array& mask, const Summaries& summaries) {
  arguments.insert(arguments.end(), {summaries.terms, summaries.words, summaries.measures, summaries.words.shape(0),
                                     base.rows.shape(0), summaries.words.shape(2), summaries.grouping.block()});
  if (base.measures.defined()) arguments.insert(arguments.end(), {base.measures, base.log_stretch});
  if (base.weights.defined()) arguments.emplace_back(base.weights);
  if (mask.defined()) arguments.insert(arguments.end(), {mask, row_stride(mask)});
}

Loop Summarizer::tiles(const Expr& block) const {
  const Expr first = block * block_rows_;
  return loop(first, min(first + block_rows_, row_count_), spec_.tile_columns, {.unroll = 1});
}

Exprs Summarizer::load_weights(const Expr& first_column, const Accumulators& layout) const {
  Exprs weights;
  for (int j = 0; spec_.measured && spec_.metric != Metric::dot && j < layout.column_count(); j += layout.run) {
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
    for (int column = 0; spec_.measured && column < spec_.tile_columns; column += Sketch::shortest_stretch) {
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

    const auto weighted = [&] { return with_weights(values, weights, scales); };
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
  for (const Leaders& own : leaders) {
    when(own.query < query_count_, [&] {
      const auto put = [&](int plane, const Expr& word) {
        words_.store((own.query * int{Summaries::planes} + plane) * group_count_ + group, word);
      };
      put(Summaries::best, -to_ordered(own.best));
      put(Summaries::rest, (-to_ordered(own.rest) & -most_cells) | own.cell);
    });
  }
  if (!spec_.measured) return;
  when((first_query == 0) & (local_id() == 0),
       [&] { block_measures_.store_vector(2 * block, Exprs{bitcast(length, int32), bitcast(loss, int32)}); });
}

Accumulators Summarizer::weighted(const Expr& first_query, const Accumulators& products, const Exprs& weights) const {
  return with_weights(products, weights, load_scales(first_query, products));
}

// Neither is negative, so their bits order as they do.
void Summarizer::raise_measures(const Expr& block, const Expr& length, const Expr& loss) const {
  Exprs most{bitcast(length, int32), bitcast(loss, int32)};
  for (int gap = 1; gap < target().subgroup_width; gap *= 2) {
    for (Expr& bits : most) bits = max(bits, shuffle_xor(bits, gap));
  }
  const Expr lane = local_id() & (target().subgroup_width - 1);
  when(lane < 2, [&] { block_measures_.atomic(Atomic::max, 2 * block + lane, select(lane == 0, most[0], most[1])); });
}

}  // namespace warploom::ops::search
