#include "ops/reduce/reducers.hpp"

#include <functional>
#include <limits>

#include "warploom/kernel/approximate.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::reduce {

using namespace kernel;

namespace {

using Fields = std::vector<Field>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Exprs each(Exprs values, const std::function<Expr(const Expr&)>& function) {
  for (Expr& value : values) value = function(value);
  return values;
}

Expr total(const Exprs& terms) { return tree_reduce(terms, std::plus<>()); }
Expr as_inexact(const Expr& x) { return cast(x, inexact_dtype(x.dtype())); }
Expr magnitude(const Expr& x) { return abs(as_inexact(x)); }
Expr real_dot(const Expr& a, const Expr& b) {
  return is_complex(a.dtype()) ? real(a) * real(b) + imag(a) * imag(b) : a * b;
}
Expr divided(const Expr& x, const Expr& divisor) {
  return is_complex(x.dtype()) ? make_complex(real(x) / divisor, imag(x) / divisor) : x / divisor;
}

double greatest_finite(DType dtype) {
  return dtype == float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
}

DType same_dtype(DType dtype) { return dtype; }
DType inexact_result(DType dtype) { return is_inexact(dtype) ? dtype : float32; }
DType real_result(DType dtype) { return real_dtype(inexact_result(dtype)); }
DType real_field(DType dtype) { return real_dtype(inexact_dtype(dtype)); }

Exprs add_states(const Exprs& a, const Exprs& b) { return {a[0] + b[0]}; }
Expr first_field(const Exprs& state, const Expr& /*divisor*/) { return state[0]; }

// Sums. ---------------------------------------------------------------------------------------------------------------

DType sum_dtype(DType dtype) { return is_inexact(dtype) || dtype == uint64 ? dtype : int64; }

constexpr Reducer sum_reducer{
    .name = "sum",
    .result_dtype = sum_dtype,
    .fields = [](DType dtype, DType) { return Fields{{compute_dtype(sum_dtype(dtype)), 0}}; },
    .summarize =
        [](const Chunk& chunk) {
          const DType dtype = chunk.values[0].dtype();
          const DType wide = compute_dtype(sum_dtype(dtype));
          // One chunk of narrow integers cannot overflow int32.
          const DType within = !is_inexact(dtype) && itemsize(dtype) < 4 ? int32 : wide;
          return Exprs{cast(total(chunk.counted(each(chunk.values, [&](auto& x) { return cast(x, within); }))), wide)};
        },
    .merge = add_states,
    .finish = first_field,
    .of_nothing = 0,
};

constexpr Reducer product_reducer{
    .name = "prod",
    .result_dtype = sum_dtype,
    .fields = [](DType dtype, DType) { return Fields{{compute_dtype(sum_dtype(dtype)), 1}}; },
    .summarize =
        [](const Chunk& chunk) {
          const DType wide = compute_dtype(sum_dtype(chunk.values[0].dtype()));
          const Exprs factors = chunk.counted(each(chunk.values, [&](auto& x) { return cast(x, wide); }), 1);
          return Exprs{tree_reduce(factors, std::multiplies<>())};
        },
    .merge = [](const Exprs& a, const Exprs& b) { return Exprs{a[0] * b[0]}; },
    .finish = first_field,
    .of_nothing = 1,
};

// Integers are summed exactly. Wide ones could overflow int64, so their state is a count of 2^32s and a rest below
// that.

constexpr std::int64_t low_word = 0xffffffff;

bool needs_two_words(DType dtype) { return is_integer(dtype) && itemsize(dtype) >= 4; }
Exprs carried(const Expr& high, const Expr& low) { return {high + (low >> 32), low & low_word}; }

Exprs summarize_mean(const Chunk& chunk) {
  const DType dtype = chunk.values[0].dtype();
  if (!needs_two_words(dtype)) return sum_reducer.summarize(chunk);
  if (itemsize(dtype) == 4) return carried(0, sum_reducer.summarize(chunk)[0]);
  const Exprs terms = chunk.counted(chunk.values);
  return carried(total(each(terms, [](const Expr& x) { return cast(x >> 32, int64); })),
                 total(each(terms, [](const Expr& x) { return cast(x & low_word, int64); })));
}

Expr finish_mean(const Exprs& state, const Expr& divisor) {
  if (state.size() == 1) return divided(as_inexact(state[0]), divisor);
  const Expr fits = (state[0] > -(1 << 30)) & (state[0] < (1 << 30));
  return select(fits, as_inexact((state[0] << 32) | state[1]), as_inexact(state[0]) * 0x1p32) / divisor;
}

constexpr Reducer mean_reducer{
    .name = "mean",
    .result_dtype = inexact_result,
    .fields =
        [](DType dtype, DType index) {
          return needs_two_words(dtype) ? Fields{{int64, 0}, {int64, 0}} : sum_reducer.fields(dtype, index);
        },
    .summarize = summarize_mean,
    .merge = [](const Exprs& a,
                const Exprs& b) { return a.size() == 1 ? add_states(a, b) : carried(a[0] + b[0], a[1] + b[1]); },
    .finish = finish_mean,
    .of_nothing = not_a_number,
};

// Extremes, to which a repeated element makes no difference. ----------------------------------------------------------

DType ordered_dtype(DType dtype) { return dtype == bool_ ? int32 : compute_dtype(dtype); }
Expr as_ordered(const Expr& x) { return cast(x, ordered_dtype(x.dtype())); }

Scalar bound(DType dtype, bool upper) {
  if (is_floating(dtype)) return upper ? infinity : -infinity;
  if (dtype == uint32) return upper ? std::numeric_limits<std::uint32_t>::max() : 0;
  if (dtype == uint64) return upper ? std::numeric_limits<std::uint64_t>::max() : 0;
  const std::int64_t greatest =
      dtype == int64 ? std::numeric_limits<std::int64_t>::max() : std::numeric_limits<std::int32_t>::max();
  return upper ? greatest : -greatest - 1;
}

template <bool Greatest>
Field extreme_field(DType dtype) {
  return {ordered_dtype(dtype), bound(ordered_dtype(dtype), !Greatest)};
}

template <bool Greatest>
Expr extreme(const Exprs& values) {
  return tree_reduce(values, [](const Expr& a, const Expr& b) { return Greatest ? maximum(a, b) : minimum(a, b); });
}

template <bool Greatest>
constexpr Reducer extreme_reducer{
    .name = Greatest ? "max" : "min",
    .result_dtype = same_dtype,
    .fields = [](DType dtype, DType) { return Fields{extreme_field<Greatest>(dtype)}; },
    .summarize = [](const Chunk& chunk) { return Exprs{extreme<Greatest>(each(chunk.values, as_ordered))}; },
    .merge = [](const Exprs& a, const Exprs& b) { return Exprs{extreme<Greatest>({a[0], b[0]})}; },
    .finish = first_field,
    .takes_complex = false,
};

template <bool Greatest>
Exprs first_extreme(const Exprs& values, Exprs positions) {
  const Expr best = extreme<Greatest>(values);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Expr matches = is_floating(best.dtype()) ? (values[i] == best) | isnan(values[i]) : values[i] == best;
    positions[i] = select(matches, positions[i], bound(positions[i].dtype(), true));
  }
  return {best, tree_reduce(positions, [](const Expr& a, const Expr& b) { return min(a, b); })};
}

template <bool Greatest>
constexpr Reducer position_reducer{
    .name = Greatest ? "argmax" : "argmin",
    .result_dtype = [](DType) { return int64; },
    .fields = [](DType dtype,
                 DType index) { return Fields{extreme_field<Greatest>(dtype), {index, bound(index, true)}}; },
    .summarize =
        [](const Chunk& chunk) { return first_extreme<Greatest>(each(chunk.values, as_ordered), chunk.positions); },
    .merge = [](const Exprs& a, const Exprs& b) { return first_extreme<Greatest>({a[0], b[0]}, {a[1], b[1]}); },
    .finish = [](const Exprs& state, const Expr&) { return state[1]; },
    .takes_complex = false,
    .uses_positions = true,
};

template <bool All>
Expr both_or_either(const Expr& a, const Expr& b) {
  return All ? a & b : a | b;
}

template <bool All>
constexpr Reducer truth_reducer{
    .name = All ? "all" : "any",
    .result_dtype = [](DType) { return bool_; },
    .fields = [](DType, DType) { return Fields{{int32, All ? 1 : 0}}; },
    .summarize =
        [](const Chunk& chunk) {
          const Exprs truths = each(chunk.values, [](const Expr& x) { return cast(x, bool_); });
          return Exprs{cast(tree_reduce(truths, both_or_either<All>), int32)};
        },
    .merge = [](const Exprs& a, const Exprs& b) { return Exprs{both_or_either<All>(a[0], b[0])}; },
    .finish = first_field,
    .of_nothing = All ? 1 : 0,
};

// The state is a finite reference near the greatest element, and the sum of exp(x - reference).
// ------------------------

constexpr Reducer logsumexp_reducer{
    .name = "logsumexp",
    .result_dtype = inexact_result,
    .fields =
        [](DType dtype, DType) {
          const DType real = inexact_dtype(dtype);
          return Fields{{real, -greatest_finite(real)}, {real, 0}};
        },
    .summarize =
        [](const Chunk& chunk) {
          const Exprs values = each(chunk.values, as_inexact);
          const Expr reference = exponent_reference(values);
          return Exprs{reference,
                       total(chunk.counted(each(values, [&](const Expr& x) { return relative_exp(x, reference); })))};
        },
    .merge =
        [](const Exprs& a, const Exprs& b) {
          const Expr reference = max(a[0], b[0]);
          const Expr shrink = relative_exp(min(a[0], b[0]), reference);
          return Exprs{reference, select(a[0] < b[0], a[1] * shrink + b[1], b[1] * shrink + a[1])};
        },
    .finish = [](const Exprs& state, const Expr&) { return state[0] + log(state[1]); },
    .of_nothing = -infinity,
    .takes_complex = false,
};

// The state is a count, a mean, and the sum of squared deviations from it. Chunks take two passes, and merge by the
// update of Chan, Golub and LeVeque. ----------------------------------------------------------------------------------

Exprs summarize_moments(const Chunk& chunk) {
  const DType real = real_field(chunk.values[0].dtype());
  const bool whole = !chunk.present.back().defined();
  const Expr count = whole ? constant(std::ssize(chunk.values), real)
                           : total(chunk.counted(Exprs(chunk.values.size(), constant(1, real))));
  const Expr weight = whole ? Expr(1.0 / std::ssize(chunk.values)) : approximate_reciprocal(max(count, 1));
  const Expr mean = total(chunk.counted(chunk.values)) * weight;
  const Exprs deviations = chunk.counted(each(chunk.values, [&](const Expr& x) { return x - mean; }));
  return {count, mean, total(each(deviations, [](const Expr& d) { return real_dot(d, d); }))};
}

Exprs merge_moments(const Exprs& a, const Exprs& b) {
  const Expr count = a[0] + b[0];
  const Expr gap = b[1] - a[1];
  const Expr shift = gap * (b[0] * approximate_reciprocal(max(count, 1)));
  return {count, a[1] + shift, a[2] + b[2] + real_dot(shift, gap * a[0])};
}

template <bool Root>
constexpr Reducer moments_reducer{
    .name = Root ? "std" : "var",
    .result_dtype = real_result,
    .fields = [](DType dtype,
                 DType) { return Fields{{real_field(dtype), 0}, {inexact_dtype(dtype), 0}, {real_field(dtype), 0}}; },
    .summarize = summarize_moments,
    .merge = merge_moments,
    .finish = [](const Exprs& state,
                 const Expr& divisor) { return Root ? sqrt(state[2] / divisor) : state[2] / divisor; },
    .of_nothing = not_a_number,
    .shifted = true,
};

// Norms. The Euclidean one's state is a power of two near the greatest magnitude, and the sum of squares in its units.

Fields one_real_field(DType dtype, DType /*index*/) { return {{real_field(dtype), 0}}; }

constexpr Reducer norm_1_reducer{
    .name = "norm",
    .result_dtype = real_result,
    .fields = one_real_field,
    .summarize = [](const Chunk& chunk) { return Exprs{total(chunk.counted(each(chunk.values, magnitude)))}; },
    .merge = add_states,
    .finish = first_field,
    .of_nothing = 0,
};

constexpr Reducer norm_inf_reducer{
    .name = "norm",
    .result_dtype = real_result,
    .fields = one_real_field,
    .summarize = [](const Chunk& chunk) { return Exprs{extreme<true>(each(chunk.values, magnitude))}; },
    .merge = extreme_reducer<true>.merge,
    .finish = first_field,
    .of_nothing = 0,
};

Expr bits_of(const Expr& x) { return bitcast(x, x.dtype() == float32 ? int32 : int64); }
/// The exponent field, in place.
Expr exponent_bits(std::int64_t field, DType dtype) { return field << (dtype == float32 ? 23 : 52); }
std::int64_t infinite_exponent(DType dtype) { return dtype == float32 ? 255 : 2047; }

/// A power of two near x, which is not negative. It and its reciprocal are normal numbers.
Expr scale_near(const Expr& x) {
  const DType dtype = x.dtype();
  const Expr exponent = bits_of(x) & exponent_bits(infinite_exponent(dtype), dtype);
  return bitcast(min(max(exponent, exponent_bits(1, dtype)), exponent_bits(infinite_exponent(dtype) - 2, dtype)),
                 dtype);
}

Expr in_units_of(const Expr& x, const Expr& scale) {
  const DType dtype = x.dtype();
  return in_order(x * bitcast(exponent_bits(infinite_exponent(dtype) - 1, dtype) - bits_of(scale), dtype));
}

Exprs real_parts(const Chunk& chunk) {
  Exprs parts;
  for (const Expr& x : chunk.counted(each(chunk.values, as_inexact))) {
    parts.push_back(real(x));
    if (is_complex(x.dtype())) parts.push_back(imag(x));
  }
  return parts;
}

Exprs summarize_squares(const Chunk& chunk) {
  const Exprs parts = real_parts(chunk);
  const Expr scale = scale_near(tree_reduce(each(parts, magnitude), [](auto& a, auto& b) { return max(a, b); }));
  return {scale, total(each(parts, [&](const Expr& x) { return square(in_units_of(x, scale)); }))};
}

constexpr Reducer plain_squares_reducer{
    .name = "norm",
    .result_dtype = real_result,
    .fields = one_real_field,
    .summarize =
        [](const Chunk& chunk) {
          Expr sum;
          for (const Expr& x : real_parts(chunk)) sum = sum.defined() ? fma(x, x, sum) : square(x);
          return Exprs{sum};
        },
    .merge = add_states,
    .finish = first_field,
};

/// A sum far from both ends of the range has lost nothing, and can merge with sums in any units.
constexpr Shortcut in_units_of_one{
    .reducer = &plain_squares_reducer,
    .fails =
        [](const Exprs& state) {
          const double margin = state[0].dtype() == float32 ? 0x1p60 : 0x1p500;
          return (state[0] < 1 / margin) | (state[0] > margin);
        },
    .full_state = [](const Exprs& state) { return Exprs{constant(1, state[0].dtype()), state[0]}; },
};

constexpr Reducer norm_2_reducer{
    .name = "norm",
    .result_dtype = real_result,
    .fields =
        [](DType dtype, DType) {
          const DType real = real_field(dtype);
          const double least = real == float32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
          return Fields{{real, least}, {real, 0}};
        },
    .summarize = summarize_squares,
    .merge =
        [](const Exprs& a, const Exprs& b) {
          const Expr scale = max(a[0], b[0]);
          return Exprs{scale, a[1] * square(in_units_of(a[0], scale)) + b[1] * square(in_units_of(b[0], scale))};
        },
    .finish = [](const Exprs& state, const Expr&) { return state[0] * sqrt(state[1]); },
    .of_nothing = 0,
    .shortcut = in_units_of_one,
};

}  // namespace

Exprs Chunk::counted(Exprs terms, int filler) const {
  for (std::size_t i = 0; i < present.size(); ++i) {
    if (present[i].defined()) terms[i] = select(present[i], terms[i], filler);
  }
  return terms;
}

const Reducer& reducer(Kind kind) {
  static constexpr const Reducer* in_order_of_kinds[] = {
      &sum_reducer,
      &mean_reducer,
      &extreme_reducer<false>,
      &extreme_reducer<true>,
      &position_reducer<false>,
      &position_reducer<true>,
      &truth_reducer<false>,
      &truth_reducer<true>,
      &logsumexp_reducer,
      &moments_reducer<false>,
      &moments_reducer<true>,
      &norm_1_reducer,
      &norm_2_reducer,
      &norm_inf_reducer,
      &product_reducer,
  };
  return *in_order_of_kinds[static_cast<int>(kind)];
}

DType inexact_dtype(DType dtype) { return compute_dtype(inexact_result(dtype)); }

Expr in_order(const Expr& x) {
  if (target().capabilities.exact_fma) return x;
  return is_complex(x.dtype()) ? make_complex(opaque(real(x)), opaque(imag(x))) : opaque(x);
}

Expr difference(const Expr& x, const Expr& origin) {
  const Expr rounded = in_order(as_inexact(x) - as_inexact(origin));
  if (!needs_two_words(x.dtype())) return rounded;
  // Integers of one sign subtract without overflow, and those of two without cancellation.
  const Expr distance = as_inexact(max(x, origin) - min(x, origin));
  return select((x < 0) != (origin < 0), rounded, select(x < origin, -distance, distance));
}

Expr exponent_reference(const Exprs& values) {
  const Expr greatest = tree_reduce(values, [](const Expr& a, const Expr& b) { return max(a, b); });
  const double limit = greatest_finite(greatest.dtype());
  return min(max(greatest, -limit), limit);
}

Expr relative_exp(const Expr& x, const Expr& reference) {
  constexpr double log2_e = 1.4426950408889634;
  const Expr gap = in_order(x - reference);
  return gap.dtype() == float32 && target().capabilities.inline_ptx ? approximate_exp2(gap * log2_e) : exp(gap);
}

}  // namespace warploom::ops::reduce
