#include "ops/search/score.hpp"

#include "blocks/math/floats.hpp"
#include "ops/search/select.hpp"

namespace warploom::ops::search {
namespace {

using math::Format;
using math::like;

/// Sums of squares between `low` and `high` have lost nothing to the ends of the format.
struct SafeRange {
  double low;
  double high;
  /// Multiplying the terms by this, or dividing them, adds or takes `exponent_shift` from the bits of the sum.
  double scale;
  std::int64_t exponent_shift;

  explicit SafeRange(const Format& format)
      : low(format.pick(0x1p-100, 0x1p-960)),
        high(format.pick(0x1p100, 0x1p960)),
        scale(format.pick(0x1p64, 0x1p512)),
        exponent_shift(std::int64_t{format.bias + 1} << format.fraction_bits) {}

  Expr is_low(const Expr& sum) const { return !math::reaches(sum, low); }
  Expr is_high(const Expr& sum) const { return math::reaches(sum, high) & !math::is_nan(sum); }
};

// Shader compilers fuse and reorder arithmetic, and differently from one kernel to the next. These pin each rounding.
Expr pinned(const Expr& x) { return target().capabilities.exact_fma ? x : opaque(x); }
Expr add_product(const Expr& a, const Expr& b, const Expr& sum) {
  return target().capabilities.exact_fma ? fma(a, b, sum) : opaque(opaque(a * b) + sum);
}
Expr add_sums(const Expr& a, const Expr& b) { return pinned(a + b); }
Expr root(const Expr& x) { return intrinsic(Intrinsic::sqrt, pinned(x)); }

Expr similarity_key(const Expr& score) {
  return select(math::is_nan(score), nan_key(key_dtype(score.dtype())), -to_ordered(score));
}

}  // namespace

std::int64_t nan_key(DType key_dtype) { return greatest(key_dtype) - 127; }

Expr distance_key(const Expr& sum, const Expr& dimension, const std::function<Expr(const Expr&)>& difference) {
  const Format& format = math::format_of(sum);
  const SafeRange range(format);
  const Expr low = range.is_low(sum);
  const Var key(select(math::is_nan(sum), nan_key(format.integer), bitcast(sum, format.integer) - range.exponent_shift),
                "key");
  when(low | range.is_high(sum), [&] {
    const Expr scale = select(low, like(sum, range.scale), like(sum, 1 / range.scale));
    const Var scaled(like(sum, 0), "scaled_sum");
    for (auto column : loop(0, dimension, 1, {.unroll = 8})) {
      const Expr term = opaque(opaque(difference(column)) * scale);
      scaled = add_product(term, term, scaled);
    }
    const Expr bits = bitcast(scaled, format.integer);
    key = select(low, bits | ~greatest(format.integer), bits);
  });
  return key;
}

Expr score_of_key(const Expr& key, Metric metric) {
  const DType dtype = key.dtype() == int64 ? float64 : float32;
  const Expr zero = constant(0, dtype);
  const Format& format = math::format_of(zero);
  Expr bits;
  if (is_distance(metric)) {
    const SafeRange range(format);
    const Expr low = key < format.bits(range.low) - range.exponent_shift;
    const Expr high = key >= format.bits(range.high) - range.exponent_shift;
    const Expr sum = bitcast(select(low | high, key & greatest(key.dtype()), key + range.exponent_shift), dtype);
    const Expr scale = select(low, like(zero, 1 / range.scale), select(high, like(zero, range.scale), like(zero, 1)));
    bits = bitcast(metric == Metric::l2 ? root(sum) * scale : opaque(sum * scale) * scale, key.dtype());
  } else {
    bits = bitcast(from_ordered(-key), key.dtype());
  }
  const std::int64_t worst = format.bits(is_distance(metric) ? math::infinity : -math::infinity);
  bits = select(key == nan_key(key.dtype()), format.bits(math::not_a_number), bits);
  return bitcast(select(key == greatest(key.dtype()), worst, bits), dtype);
}

Masking masking_of(const Array& mask) {
  if (!mask.defined()) return Masking::none;
  return row_stride(mask) == 0 ? Masking::by_row : Masking::by_pair;
}

Scorer::Scorer(const ScoreSpec& spec) : spec_(spec) {
  set_workgroup_size(spec.walk.threads);
  queries_ = input("queries", spec.dtype);
  query_count_ = scalar("query_count", int32);
  query_stride_ = scalar("query_stride", int32);
  base_ = input("base", spec.walk.dtype, {.streaming = true});
  row_count_ = scalar("row_count", int32);
  row_stride_ = scalar("row_stride", int32);
  dimension_ = scalar("dimension", int32);
  if (!spec.masked) return;
  mask_ = input("mask", bool_);
  mask_stride_ = scalar("mask_stride", int32);
}

void Scorer::append(Arguments& arguments, const Array& queries, const Array& base, const Array& mask) {
  arguments.insert(arguments.end(), {queries, queries.shape(0), row_stride(queries), base, base.shape(0),
                                     row_stride(base), base.shape(1)});
  if (mask.defined()) arguments.insert(arguments.end(), {mask, row_stride(mask)});
}

/// For each query and this thread's own row: the sum, and for a cosine also the squares of the row and of the query.
std::vector<Exprs> Scorer::sums(const Exprs& query_starts, const Exprs& row_starts) const {
  const RowWalk& walk = spec_.walk;
  const int queries = static_cast<int>(query_starts.size());
  const bool with_squares = spec_.metric == Metric::cosine;
  const int per_row = queries + (with_squares ? 1 : 0), query_squares = walk.rows * per_row;
  const Vars sums = make_vars(query_squares + (with_squares ? queries : 0), constant(0, spec_.dtype), "sum");
  const auto add_products = [&](int position, const Exprs& a, const Exprs& b) {
    for (int i = 0; i < walk.vector; ++i) sums[position] = add_product(a[i], b[i], sums[position]);
  };
  for (auto column : walk.columns(dimension_)) {
    std::vector<Exprs> rows;
    for (const Expr& start : row_starts) rows.push_back(walk.load(base_, start + column, spec_.dtype));
    for (int q = 0; q < queries; ++q) {
      const Exprs query = walk.load(queries_, query_starts[q] + column, spec_.dtype);
      if (with_squares) add_products(query_squares + q, query, query);
      for (int r = 0; r < walk.rows; ++r) {
        Exprs row = rows[r];
        for (int i = 0; is_distance(spec_.metric) && i < walk.vector; ++i) row[i] = opaque(query[i] - row[i]);
        add_products(r * per_row + q, is_distance(spec_.metric) ? row : query, row);
      }
    }
    for (int r = 0; with_squares && r < walk.rows; ++r) add_products(r * per_row + queries, rows[r], rows[r]);
  }
  const Exprs totals = team_reduce_each({walk.team}, read(sums), add_sums);
  std::vector<Exprs> own;
  for (int q = 0; q < queries; ++q) {
    own.push_back({walk.own(totals, per_row, q)});
    if (with_squares) own[q].insert(own[q].end(), {walk.own(totals, per_row, queries), totals[query_squares + q]});
  }
  return own;
}

Expr Scorer::cosine(const Exprs& sums, const Expr& query_start, const Expr& row_start) const {
  const Format& format = math::format_of(sums[0]);
  const SafeRange range(format);
  const auto scale_for = [&](const Expr& squares) {
    const double scale = format.pick(0x1p100, 0x1p600);
    return select(range.is_low(squares), like(squares, scale),
                  select(range.is_high(squares), like(squares, 1 / scale), like(squares, 1)));
  };
  const Expr row_scale = scale_for(sums[1]);
  const Expr query_scale = scale_for(sums[2]);
  const Var product(sums[0], "product");
  const Var row_squares(sums[1], "row_squares");
  const Var query_squares(sums[2], "query_squares");
  when((row_scale != 1) | (query_scale != 1), [&] {
    for (const Var<>* sum : {&product, &row_squares, &query_squares}) *sum = like(sums[0], 0);
    for (auto column : loop(0, dimension_, 1, {.unroll = 4})) {
      const Expr x = opaque(cast(widen(base_[row_start + column]), spec_.dtype) * row_scale);
      const Expr query = opaque(queries_[query_start + column] * query_scale);
      product = add_product(query, x, product);
      row_squares = add_product(x, x, row_squares);
      query_squares = add_product(query, query, query_squares);
    }
  });
  const Expr lengths = pinned(opaque(root(row_squares)) * opaque(root(query_squares)));
  const Expr ratio = select(lengths == 0, 0, min(max(product / lengths, -1), 1));
  const Expr undefined = math::reaches(row_squares, math::infinity) | math::reaches(query_squares, math::infinity);
  return select(undefined, nan_key(format.integer), similarity_key(ratio));
}

void Scorer::score(const Expr& first_query, int queries, const RowAt& row_at, const std::function<void(int)>& prepare,
                   const std::function<void(int, const Entry&)>& take) const {
  const RowWalk& walk = spec_.walk;
  const Team team{walk.team};
  Exprs rows, row_starts, query_starts;
  for (int i = 0; i < walk.rows; ++i) {
    const Expr row = row_at(team.index() * walk.rows + i);
    Expr wanted = row < row_count_;
    if (spec_.masked) wanted = wanted & mask_[first_query * mask_stride_ + min(row, row_count_ - 1)];
    rows.push_back(select(wanted, row, -1));
    // The first row stands in for the others, and stays in the cache.
    row_starts.push_back(select(wanted, row, 0) * row_stride_);
  }
  for (int q = 0; q < queries; ++q) query_starts.push_back(min(first_query + q, query_count_ - 1) * query_stride_);
  const std::vector<Exprs> own_sums = sums(query_starts, row_starts);
  const Expr row = walk.own(rows);
  const Expr row_start = row * row_stride_;

  for (int q = 0; q < queries; ++q) {
    prepare(q);
    when((team.member() < walk.rows) & (row >= 0), [&] {
      const auto difference = [&](const Expr& column) {
        return queries_[query_starts[q] + column] - cast(widen(base_[row_start + column]), spec_.dtype);
      };
      const Expr key = spec_.metric == Metric::dot      ? similarity_key(own_sums[q][0])
                       : spec_.metric == Metric::cosine ? cosine(own_sums[q], query_starts[q], row_start)
                                                        : distance_key(own_sums[q][0], dimension_, difference);
      take(q, {key, row});
    });
  }
}

void Scorer::offer(std::span<const Shortlist> lists, const Expr& first_query, const RowAt& row_at) const {
  score(
      first_query, static_cast<int>(lists.size()), row_at,
      [&](int q) { lists[q].make_room(spec_.walk.rows_per_pass()); },
      [&](int q, const Entry& entry) { lists[q].offer(true, entry); });
}

}  // namespace warploom::ops::search
