#include "ops/search/exact/score.hpp"

#include "blocks/math/floats.hpp"
#include "ops/search/select/select.hpp"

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
Expr add_sums(const Expr& a, const Expr& b) { return a.dtype() == int32 ? a + b : pinned(a + b); }
Expr root(const Expr& x) { return intrinsic(Intrinsic::sqrt, pinned(x)); }

Expr count_ones(const Expr& word) {
  const Expr pairs = word - ((word >> 1) & 0x55555555);
  const Expr nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333);
  return (((nibbles + (nibbles >> 4)) & 0x0f0f0f0f) * 0x01010101) >> 24;
}

/// Adds what one element of the query and one of the row give to their score.
Expr add_term(Metric metric, const Expr& query, const Expr& x, const Expr& sum) {
  if (metric == Metric::hamming) return sum + cast(count_ones(bitcast(query ^ x, uint32)), int32);
  if (sum.dtype() == int32) return sum + (is_distance(metric) ? (query - x) * (query - x) : query * x);
  if (!is_distance(metric)) return add_product(query, x, sum);
  const Expr difference = opaque(query - x);
  return add_product(difference, difference, sum);
}

/// Adds up a team's sums in the order of `team_reduce`, but leaves sum i only with member i % team.size, as its result
/// i / team.size. Each level then exchanges half as many as the last.
Exprs add_and_deal(Team team, Exprs sums) {
  for (int gap = 1; gap < team.size; gap *= 2) {
    const Expr is_upper = (local_id() & gap) != 0;
    Exprs halved;
    for (std::size_t i = 0; i < sums.size(); i += 2) {
      const Expr &low = sums[i], &high = sums[std::min(i + 1, sums.size() - 1)];
      halved.push_back(add_sums(select(is_upper, high, low), shuffle_xor(select(is_upper, low, high), gap)));
    }
    sums = halved;
  }
  return sums;
}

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

Expr score_of_key(const Expr& key, Metric metric, bool integers) {
  const DType dtype = key.dtype() == int64 ? float64 : float32;
  const Expr zero = constant(0, dtype);
  const Format& format = math::format_of(zero);
  Expr bits;
  if (integers) {
    const Expr sum = cast(is_distance(metric) ? key : -key, float32);
    bits = bitcast(metric == Metric::l2 ? root(sum) : sum, int32);
  } else if (is_distance(metric)) {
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

Scorer::Scorer(const ScoreSpec& spec, bool rereads_base) : spec_(spec) {
  set_workgroup_size(spec.walk.threads);
  queries_ = input("queries", spec.dtype);
  query_count_ = scalar("query_count", int32);
  query_stride_ = scalar("query_stride", int32);
  base_ = input("base", spec.walk.dtype, {.streaming = !rereads_base});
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

/// For each row, its sum with each query and for a cosine its squares. For a cosine, the queries' squares follow.
int Scorer::sum_count(std::size_t queries, std::size_t rows) const {
  return static_cast<int>(spec_.metric == Metric::cosine ? rows * (queries + 1) + queries : rows * queries);
}

Vars Scorer::make_sums(std::size_t queries, std::size_t rows) const {
  return make_vars(sum_count(queries, rows), constant(0, spec_.dtype), "sum");
}

/// The sums with the terms of one vector of columns added.
Exprs Scorer::with_terms(Exprs sums, const Exprs& query_starts, const Exprs& row_starts, const Expr& column) const {
  const RowWalk& walk = spec_.walk;
  const int queries = static_cast<int>(query_starts.size()), row_count = static_cast<int>(row_starts.size());
  const bool with_squares = spec_.metric == Metric::cosine;
  const int per_row = sums_per_row(queries);
  const auto add_terms = [&](int position, const Exprs& a, const Exprs& b) {
    for (int i = 0; i < walk.vector; ++i) sums[position] = add_term(spec_.metric, a[i], b[i], sums[position]);
  };
  std::vector<Exprs> rows;
  for (const Expr& start : row_starts) rows.push_back(walk.load(base_, start + column, spec_.dtype));
  for (int q = 0; q < queries; ++q) {
    const Exprs query = walk.load(queries_, query_starts[q] + column, spec_.dtype);
    if (with_squares) add_terms(row_count * per_row + q, query, query);
    for (int r = 0; r < row_count; ++r) add_terms(r * per_row + q, query, rows[r]);
  }
  for (int r = 0; with_squares && r < row_count; ++r) add_terms(r * per_row + queries, rows[r], rows[r]);
  return sums;
}

/// This thread's, as a member of the walk's team. Its first vectors, which are `certain` to exist, are loaded together.
Exprs Scorer::own_sums(const Exprs& query_starts, const Exprs& row_starts, int certain) const {
  const RowWalk& walk = spec_.walk;
  const Vars sums = make_sums(query_starts.size(), row_starts.size());
  const auto set = [&](const Exprs& values) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = values[i];
  };
  if (certain == 0) {
    for (auto column : walk.columns(dimension_)) set(with_terms(read(sums), query_starts, row_starts, column));
    return read(sums);
  }
  const Expr first = Team{walk.team}.member() * walk.vector;
  const int step = walk.team * walk.vector;
  Exprs started = read(sums);
  for (int i = 0; i < certain; ++i) started = with_terms(started, query_starts, row_starts, first + i * step);
  set(started);
  for (auto column : loop(first + certain * step, dimension_, step, {.unroll = row_starts.size() > 2 ? 1 : 2}))
    set(with_terms(read(sums), query_starts, row_starts, column));
  return read(sums);
}

/// What these members of the walk's team would find, added up as their shuffles would. A few go through the columns
/// together, so that their loads are under way at once.
Exprs Scorer::sums_of_members(const Expr& query_start, const Exprs& row_starts, const Expr& first, int members) const {
  const RowWalk& walk = spec_.walk;
  std::vector<Exprs> parts;
  if (members > (row_starts.size() > 4 ? 1 : 4)) {
    for (const int offset : {0, members / 2})
      parts.push_back(sums_of_members(query_start, row_starts, first + offset, members / 2));
  } else {
    std::vector<Vars> sums;
    for (int m = 0; m < members; ++m) sums.push_back(make_sums(1, row_starts.size()));
    for (auto start : loop(first * walk.vector, dimension_, walk.team * walk.vector, {.unroll = 1})) {
      for (int m = 0; m < members; ++m) {
        const Expr inside = m == 0 ? constant(true, bool_) : start + m * walk.vector < dimension_;
        const Expr column = m == 0 ? start : select(inside, start + m * walk.vector, start);
        const Exprs next = with_terms(read(sums[m]), {query_start}, row_starts, column);
        for (std::size_t i = 0; i < next.size(); ++i)
          sums[m][i] = m == 0 ? next[i] : select(inside, next[i], sums[m][i]);
      }
    }
    for (const Vars& own : sums) parts.push_back(read(own));
  }
  return tree_reduce(parts, [](Exprs a, const Exprs& b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] = add_sums(a[i], b[i]);
    return a;
  });
}

Expr Scorer::is_wanted(const Expr& query, const Expr& row) const {
  const Expr inside = row < row_count_;
  return spec_.masked ? inside & mask_[query * mask_stride_ + min(row, row_count_ - 1)] : inside;
}

/// `sums` has the sum, and for a cosine also the squares of the row and of the query.
Expr Scorer::key(const Exprs& sums, const Expr& query_start, const Expr& row_start) const {
  if (spec_.dtype == int32) return is_distance(spec_.metric) ? sums[0] : -sums[0];
  if (spec_.metric == Metric::dot) return similarity_key(sums[0]);
  if (spec_.metric == Metric::cosine) return cosine(sums, query_start, row_start);
  return distance_key(sums[0], dimension_, [&](const Expr& column) {
    return queries_[query_start + column] - cast(widen(base_[row_start + column]), spec_.dtype);
  });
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
    const Expr wanted = is_wanted(first_query, row);
    rows.push_back(select(wanted, row, -1));
    // The first row stands in for the others, and stays in the cache.
    row_starts.push_back(select(wanted, row, 0) * row_stride_);
  }
  for (int q = 0; q < queries; ++q) query_starts.push_back(min(first_query + q, query_count_ - 1) * query_stride_);
  const Exprs totals = team_reduce_each(team, own_sums(query_starts, row_starts), add_sums);
  const Expr row = walk.own(rows);
  const int per_row = sums_per_row(queries);

  for (int q = 0; q < queries; ++q) {
    Exprs own{walk.own(totals, per_row, q)};
    if (per_row > queries) own.insert(own.end(), {walk.own(totals, per_row, queries), totals[walk.rows * per_row + q]});
    prepare(q);
    when((team.member() < walk.rows) & (row >= 0),
         [&] { take(q, {key(own, query_starts[q], row * row_stride_), row}); });
  }
}

Exprs Scorer::starts_of(const Exprs& rows) const {
  Exprs starts;
  for (const Expr& row : rows) starts.push_back(min(row, row_count_ - 1) * row_stride_);
  return starts;
}

std::vector<Entry> Scorer::entries_of(const Expr& query, const Exprs& rows, const Exprs& totals) const {
  const Exprs row_starts = starts_of(rows);
  const std::size_t per_row = sums_per_row(1);
  const Entry none = no_entry(key_dtype(spec_.dtype), int32);
  std::vector<Entry> entries;
  for (std::size_t r = 0; r < rows.size(); ++r) {
    const Exprs own{totals[r * per_row], totals[r * per_row + per_row - 1], totals.back()};
    const Expr wanted = is_wanted(query, rows[r]);
    entries.push_back({select(wanted, key(own, query * query_stride_, row_starts[r]), none.key),
                       select(wanted, rows[r], none.index)});
  }
  return entries;
}

std::vector<Entry> Scorer::score_each(const Expr& query, const Exprs& rows, int threads) const {
  const Team team{threads};
  const int members = spec_.walk.team / threads;
  const Expr start = query * query_stride_;
  const Exprs partial = members == 1 && threads > 1
                            ? own_sums({start}, starts_of(rows))
                            : sums_of_members(start, starts_of(rows), team.member() * members, members);
  return entries_of(query, rows, team_reduce_each(team, partial, add_sums));
}

std::vector<Entry> Scorer::score_in_turns(const Expr& query, const Exprs& rows) const {
  const Team team{spec_.walk.team};
  if (team.size == 1) return score_each(query, rows, 1);
  const Expr first_member = local_id() & -team.size, own_turn = team.member();
  const Expr start = query * query_stride_;
  const Exprs row_starts = starts_of(rows);
  const int count = sum_count(1, rows.size());
  // Odd, so that the threads' totals start in different banks.
  const int pitch = count | 1;
  const Memory totals = shared_memory(spec_.dtype, workgroup_size() * pitch, {.name = "totals"});
  // A member that gets no turn keeps these. Zeros would send it the slow way that tiny sums take.
  for (int i = 0; i < count; ++i) totals.store(local_id() * pitch + i, 1);
  barrier();
  const auto lesser = [](const Expr& a, const Expr& b) { return min(a, b); };
  // A bit for each member that has rows, in any team.
  const Expr own_bit = cast(tree_reduce(rows, lesser) < row_count_, uint32) << cast(own_turn, uint32);
  const Var waiting(assume_uniform(workgroup_reduce(own_bit, std::bit_or<>())), "waiting");
  loop_while([&] { return waiting != 0; },
             [&] {
               const Expr later = waiting & (waiting - 1);
               const Expr owner = first_member + (bitcast(cast(waiting ^ later, float32), int32) >> 23) - 127;
               waiting = later;
               Exprs their_rows;
               for (const Expr& row_start : row_starts) their_rows.push_back(shuffle(row_start, owner));
               // A team has no more members than half the vectors in a row.
               const Exprs dealt = add_and_deal(team, own_sums({shuffle(start, owner)}, their_rows, 2));
               for (int i = 0; i < std::ssize(dealt); ++i) {
                 const Expr sum = own_turn + i * team.size;
                 when(sum < count, [&] { totals.store(owner * pitch + sum, dealt[i]); });
               }
             });
  barrier();
  Exprs own;
  for (int i = 0; i < count; ++i) own.push_back(totals.load(local_id() * pitch + i));
  return entries_of(query, rows, own);
}

void Scorer::offer(std::span<const Shortlist> lists, const Expr& first_query, const RowAt& row_at) const {
  score(
      first_query, static_cast<int>(lists.size()), row_at,
      [&](int q) { lists[q].make_room(spec_.walk.rows_per_pass()); },
      [&](int q, const Entry& entry) { lists[q].offer(true, entry); });
}

}  // namespace warploom::ops::search
