#include <limits>
#include <numbers>

#include "blocks/tiles/boxes.hpp"
#include "ops/attention/flash.hpp"
#include "warploom/kernel/approximate.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::attending {
namespace {

using namespace kernel;
using namespace kernel::tiles;
using matrix::Matrix;

constexpr float infinity = std::numeric_limits<float>::infinity();

/// 2^x for x up to 127, within 3e-6: the weights are about to be rounded to 16 bits. Where a device has no exp2 of its
/// own, this takes a third of the instructions of the exact one.
Expr exp2_of_weight(const Expr& x) {
  if (target().capabilities.accurate_math) return approximate_exp2(x);
  // The sum's low bits are the nearest integer, as a biased exponent. That of -127 makes a zero, and NaN stays.
  constexpr float rounder = 0x1.8p23f + 127;
  const Expr kept = select(x < -127, -127, x), rounded = opaque(kept + rounder);
  const Expr fraction = kept - opaque(rounded - rounder);
  Expr power = constant(0.009582854f, float32);
  for (const float coefficient : {0.05590643f, 0.24024099f, 0.69312418f, 1.0f})
    power = fma(power, fraction, coefficient);
  return power * bitcast(bitcast(rounded, uint32) << 23, float32);
}

/// A row of q, k or their like.
struct Token {
  Expr head, index, exists;
};

/// What the passes share: the parameters, and this workgroup's place.
class Flash {
 public:
  explicit Flash(const FlashSpec& spec)
      : spec_(spec),
        rows_are_keys_(spec.pass == Pass::key_gradients),
        q_(operand("q")),
        k_(operand("k")),
        v_(operand("v")),
        group_("group", int32) {
    key_heads_ = scalar("key_heads", int32);
    const Expr row_tiles = scalar("row_tiles", int32);
    parts_ = scalar("parts", int32);
    scale_ = scalar("scale", float32);
    const Expr before = scalar("before", int32), after = scalar("after", int32);
    const Buffer lengths = spec.has_lengths ? input("lengths", int32) : Buffer();
    if (spec.mask) mask_ = Matrix::input("mask", {.dtype = *spec.mask}, spec.index_dtype);
    if (spec.has_boxes) maps_ = {tensor_map("first_boxes"), tensor_map("second_boxes")};
    sm90::await_earlier_kernels();
    unit_of_scores_ = spec.scales_late ? scale_ * std::numbers::log2e : constant(1, float32);

    // With a causal mask the last queries and the first keys have the most work, so they start first.
    const Expr tile = group_id() % row_tiles, head = group_id() / row_tiles / parts_;
    first_row_ = (rows_are_keys_ ? tile : row_tiles - 1 - tile) * spec.rows;
    part_ = group_id() / row_tiles % parts_;
    batch_ = head / key_heads_;
    key_head_ = head % key_heads_;
    band_ = {q_.rows(), spec.has_lengths ? lengths.load(batch_) : k_.rows(), before, after};
    folded_queries_ = q_.rows() * group_.value();
    if (const int bytes = spec.staging_bytes(target()); bytes > 0)
      staging_ = {shared_memory(float32, bytes / 4, {.name = "staging"}), bytes};
  }

  /// An online softmax: the sums so far are rescaled whenever a row's greatest score rises.
  void forward() const {
    const Matrix out = Matrix::output("out", spec_.results[0], spec_.index_dtype);
    const Buffer lse = spec_.writes_lse ? output("lse", float32) : Buffer();
    const SharedTile q = held_tile(spec_.key_width);
    const Sums sums = zeros(spec_.value_width);
    const int count = spec_.partition(spec_.block).share(target()).rows;
    const Vars peaks = make_vars(count, -infinity, "peak"), totals = make_vars(count, 0.0f, "total");
    const auto prepare = [&] { hold(q, q_); };
    stream(k_, v_, prepare, [&](const Expr& first, Stage& stage) {
      if (!spec_.by_warpgroups) stage.prefetch();
      const Sums products = product(q, stage[0].transposed());
      stage.prefetch();
      Fragment weights = scores(products, first);
      const Exprs greatest = reduce_rows(weights, [](const Expr& a, const Expr& b) { return max(a, b); });
      Exprs origins, fades;
      for (int i = 0; i < count; ++i) {
        const Expr peak = max(peaks[i], greatest[i]);
        origins.push_back(select(peak == -infinity, 0, peak));
        fades.push_back(exp2_of_weight((peaks[i] - origins[i]) * unit_of_scores_));
        peaks[i] = peak;
      }
      origins = scaled_origins(weights, origins);
      for (int i = 0; i < count; ++i) {
        Exprs row;
        for (int j = 0; j < weights.column_count(); ++j)
          row.push_back(weights.at(i, j) = weight(weights.at(i, j), origins[i]));
        totals[i] = fma(totals[i], fades[i], tree_reduce(row, std::plus<>()));
      }
      sums.scale_rows(fades);
      sums.mma(weights, stage[1]);
    });

    // Each part of the keys has results of its own.
    const Expr batch = batch_ * parts_ + part_;
    const Fragment values = sums.values();
    const Exprs whole = team_reduce_each(values.row_team, read(totals), std::plus<>());
    Exprs factors;
    for (int i = 0; i < count; ++i) {
      factors.push_back(select(whole[i] == 0, 0, 1 / whole[i]));
      if (!spec_.writes_lse) continue;
      const Token token = query(first_row_ + values.rows[i]);
      when(token.exists & (values.row_team.member() == 0), [&] {
        lse.store(term_index(batch, token), (peaks[i] * unit_of_scores_ + log2(whole[i])) * std::numbers::ln2);
      });
    }
    store_rows(out, batch, values, factors);
  }

  /// With the roles of the two sides exchanged, the keys' pass is the queries' pass and one more product.
  void backward() const {
    const Matrix grad = operand("grad");
    const Buffer terms = input("terms", float32);
    const Expr first_term = cast(batch_ * key_heads_ + key_head_, spec_.index_dtype) * (folded_queries_ + longest_tile);
    const SharedTile own = held_tile(spec_.key_width), own_values = held_tile(spec_.value_width);
    const auto prepare = [&] {
      hold(own, rows_are_keys_ ? k_ : q_);
      hold(own_values, rows_are_keys_ ? v_ : grad);
    };
    const Sums gradients = zeros(spec_.key_width);
    const std::optional<Sums> value_gradients = rows_are_keys_ ? std::optional(zeros(spec_.value_width)) : std::nullopt;
    stream(rows_are_keys_ ? q_ : k_, rows_are_keys_ ? grad : v_, prepare, [&](const Expr& first, Stage& stage) {
      if (!spec_.by_warpgroups) stage.prefetch();
      const Sums products = product(own, stage[0].transposed());
      const Sums value_products = product(own_values, stage[1].transposed());
      stage.prefetch();
      const Fragment places = products.positions();
      Exprs origins, deltas;
      for (const Expr& line : rows_are_keys_ ? places.columns : places.rows) {
        const Exprs pair = terms.load_vector((first_term + (rows_are_keys_ ? first : first_row_) + line) * 2, 2);
        origins.push_back(pair[0]);
        deltas.push_back(pair[1]);
      }
      Fragment weights = scores(products, first), pulls = value_products.values();
      for (int i = 0; i < weights.row_count(); ++i) {
        for (int j = 0; j < weights.column_count(); ++j) {
          const int n = rows_are_keys_ ? j : i;
          weights.at(i, j) = weight(weights.at(i, j), origins[n]);
          pulls.at(i, j) = weights.at(i, j) * (pulls.at(i, j) - deltas[n]);
        }
      }
      if (value_gradients) value_gradients->mma(weights, stage[1]);
      gradients.mma(pulls, stage[0]);
    });
    const auto store = [&](int result, const Sums& sums, const Expr& factor) {
      const Fragment values = sums.values();
      store_rows(Matrix::output("gradient", spec_.results[result], spec_.index_dtype), batch_, values,
                 Exprs(values.rows.size(), factor));
    };
    store(0, gradients, scale_);
    if (value_gradients) store(1, *value_gradients, 1);
  }

 private:
  Matrix operand(std::string_view name) const {
    return Matrix::input(name, {.dtype = uint32, .dense = true}, spec_.index_dtype);
  }
  Sums zeros(int columns) const { return Sums(spec_.partition(columns), staging_); }

  // A token that does not exist has the place of one that does.
  Token query(const Expr& row) const {
    const auto [index, head] = group_.divide(min(row, folded_queries_ - 1));
    return {key_head_ * group_.value() + head, index, row < folded_queries_};
  }
  Token key(const Expr& row) const { return {key_head_, min(row, k_.rows() - 1), row < band_.length}; }

  /// In `lse`.
  Expr term_index(const Expr& batch, const Token& token) const {
    return cast(batch * key_heads_ * group_.value() + token.head, spec_.index_dtype) * q_.rows() + token.index;
  }

  /// Zeros past the head's size, and for tokens that do not exist.
  Chunk chunk(const Matrix& x, const Token& token, const Expr& column) const {
    const Expr inside = column < x.columns();
    return {
        x.batch_offset({batch_, token.head}) + x.row_offset(token.index) + x.column_offset(select(inside, column, 0)),
        select(inside & token.exists, constant(8, int32), 0)};
  }

  SharedTile held_tile(int width) const {
    return SharedTile::allocate(spec_.partition(width).operand_layout(target(), spec_.rows, width), "held");
  }

  void hold(const SharedTile& tile, const Matrix& x) const {
    const auto chunks = [&](const Expr& row) {
      return
          [&, token = rows_are_keys_ ? key(row) : query(row)](const Expr& column) { return chunk(x, token, column); };
    };
    copy(tile, {{.chunks = {x.buffer(), spec_.unit.dtype, Along::k, chunks}}, first_row_});
  }

  /// The stretch of the other side that this workgroup's rows may see, or be seen by.
  std::pair<Expr, Expr> reach() const {
    const Expr last_row = first_row_ + (spec_.rows - 1);
    if (!rows_are_keys_) return {band_.first_key(query(first_row_).index), band_.key_limit(query(last_row).index)};
    const Expr shift = band_.queries - band_.length;
    const auto folded = [&](const Expr& index) { return min(max(index, 0), band_.queries) * group_.value(); };
    return {folded(first_row_ + shift - band_.after),
            select(first_row_ < band_.length, folded(last_row + shift + band_.before + 1), 0)};
  }

  /// Runs `consume` on each block of that stretch, in this workgroup's part. A stage's tiles are [size, tokens].
  void stream(const Matrix& x, const Matrix& values, const Body& prepare,
              const std::function<void(const Expr& first, Stage&)>& consume) const {
    const auto [start, limit] = reach();
    const Expr all_steps = max(limit - start + (spec_.block - 1), 0) / spec_.block;
    const Expr steps_per_part = (all_steps + parts_ - 1) / parts_;
    const Expr first = start + part_ * steps_per_part * spec_.block;
    const auto layout = [&](int width) {
      return spec_.partition(width).operand_layout(target(), width, spec_.block, Along::lines);
    };
    const auto source = [&](const Matrix& operand, int width, const Expr& map) {
      const auto chunks = [this, operand](const Expr& column) {
        return [this, operand, column](const Expr& row) {
          return chunk(operand, rows_are_keys_ ? query(row) : key(row), column);
        };
      };
      TileSource made{{.chunks = {operand.buffer(), spec_.unit.dtype, Along::lines, chunks}}, 0, first};
      const Boxes boxes{layout(width).bytes(), std::bind_front(&Flash::load_boxes, this, map)};
      if (spec_.has_boxes) made.operand.boxes = [boxes](const Expr& /*first_line*/) { return boxes; };
      return made;
    };
    Pipeline({layout(spec_.key_width), layout(spec_.value_width)}, spec_.stages)
        .run(min(steps_per_part, all_steps - part_ * steps_per_part),
             {source(x, spec_.key_width, maps_[0]), source(values, spec_.value_width, maps_[1])},
             [&](const Expr& step, Stage& stage) { consume(first + step * spec_.block, stage); }, {prepare});
  }

  /// A box holds all the heads of its tokens that share a key head.
  void load_boxes(const Expr& map, const SharedTile& tile, const Expr& first, const Expr& mbarrier) const {
    for (int column = 0; column < tile.layout.lines; column += box_side) {
      for (int row = 0; row < tile.layout.depth; row += box_side) {
        const Exprs place = rows_are_keys_
                                ? Exprs{batch_, group_.divide(first + row).quotient, key_head_ * group_.value(), column}
                                : Exprs{batch_, first + row, key_head_, column};
        sm90::tma_load(address_of(tile, column, row), map, place, mbarrier);
      }
    }
  }

  Sums product(const SharedTile& a, const SharedTile& b) const {
    Sums sums = zeros(spec_.block);
    sums.mma(a, b);
    return sums;
  }

  Expr weight(const Expr& score, const Expr& origin) const {
    return exp2_of_weight(spec_.scales_late ? fma(score, unit_of_scores_, -origin) : score - origin);
  }

  /// The origins of the rows' weights, in units of log 2. That product's rounding error goes into an exponent, so where
  /// a peak is huge, it is taken from the scores beforehand.
  Exprs scaled_origins(Fragment& scores, const Exprs& origins) const {
    if (!spec_.scales_late) return origins;
    Vars scaled, values;
    Expr is_huge = constant(false, bool_);
    for (const Expr& origin : origins) {
      scaled.emplace_back(origin * unit_of_scores_, "origin");
      is_huge = is_huge | (abs(scaled.back().get()) > 0x1p20f);
    }
    for (const Expr& value : scores.values) values.emplace_back(value, "score");
    when(is_huge, [&] {
      for (std::size_t n = 0; n < values.size(); ++n) values[n] -= origins[n / scores.columns.size()];
      for (const Var<>& origin : scaled) origin = 0.0f;
    });
    scores.values = read(values);
    return read(scaled);
  }

  /// Masked, and in `unit_of_scores_`, for the block that starts at `first`.
  Fragment scores(const Sums& products, const Expr& first) const {
    Fragment tile = products.values();
    Vars values;
    for (const Expr& value : tile.values)
      values.emplace_back(spec_.scales_late ? value : value * (scale_ * std::numbers::log2e), "score");
    const Expr first_query = rows_are_keys_ ? first : first_row_, first_key = rows_are_keys_ ? first_row_ : first;
    const auto hide = [&] {
      for (int i = 0; i < tile.row_count(); ++i) {
        for (int j = 0; j < tile.column_count(); ++j) {
          const Var<>& value = values[i * tile.column_count() + j];
          value = masked(value, query(first_query + (rows_are_keys_ ? tile.columns[j] : tile.rows[i])),
                         first_key + (rows_are_keys_ ? tile.rows[i] : tile.columns[j]));
        }
      }
    };
    // Most blocks lie wholly inside the band.
    const Token last_query = query(first_query + (rows_are_keys_ ? spec_.block : spec_.rows) - 1);
    const Expr inside =
        (first_key >= band_.first_key(last_query.index)) &
        (first_key + (rows_are_keys_ ? spec_.rows : spec_.block) <= band_.key_limit(query(first_query).index));
    if (spec_.mask) {
      hide();
    } else {
      when(!(rows_are_keys_ ? inside & last_query.exists : inside), hide);
    }
    tile.values = read(values);
    return tile;
  }

  Expr masked(const Expr& score, const Token& token, const Expr& key) const {
    const Expr seen = token.exists & band_.sees(token.index, key);
    if (!spec_.mask) return select(seen, score, -infinity);
    const Expr entry = mask_.buffer()[mask_.batch_offset({batch_, token.head}) + mask_.row_offset(token.index) +
                                      mask_.column_offset(min(key, k_.rows() - 1))];
    if (entry.dtype() == bool_) return select(seen & entry, score, -infinity);
    // A dtype's least number is a common mask, and must stay finite in units of log 2.
    const Expr added = cast(entry, float32);
    return select(seen & (added != -infinity), score + select(added < -1e38f, -1e38f, added) * std::numbers::log2e,
                  -infinity);
  }

  void store_rows(const Matrix& result, const Expr& batch, const Fragment& values, const Exprs& factors) const {
    for (int i = 0; i < values.row_count(); ++i) {
      const Expr row = first_row_ + values.rows[i];
      const Token token = rows_are_keys_ ? Token{key_head_, row, row < k_.rows()} : query(row);
      matrix::Accumulators one_row{{0}, values.columns, values.run};
      for (int j = 0; j < values.column_count(); ++j) one_row.values.push_back(values.at(i, j) * factors[i]);
      result.store({{batch, token.head}, select(token.exists, token.index, result.rows()), 0}, one_row);
    }
  }

  const FlashSpec& spec_;
  bool rows_are_keys_;
  Matrix q_, k_, v_, mask_;
  Divisor group_;
  std::array<Expr, 2> maps_;
  Expr key_heads_, parts_, scale_;
  /// What a score must still be multiplied by, to be in units of log 2.
  Expr unit_of_scores_;
  Expr batch_, key_head_, part_, first_row_, folded_queries_;
  Band band_;
  std::optional<Sums::Staging> staging_;
};

}  // namespace

void flash_kernel(const FlashSpec& spec) {
  set_workgroup_size(spec.partition(spec.block).threads(target()));
  if (spec.resident > 0) set_resident_workgroups(spec.resident);
  const Flash flash(spec);
  spec.pass == Pass::forward ? flash.forward() : flash.backward();
}

}  // namespace warploom::ops::attending
