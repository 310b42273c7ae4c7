#include "ops/rows/traced.hpp"

#include <limits>

#include "core/require.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::rows {
namespace {

using namespace kernel;
using lang::Primitive;
using reduce::Kind;

/// The others are made of these. Two stages give a variance with no cancellation.
constexpr Kind primitive_kinds[] = {Kind::sum,    Kind::min,       Kind::max,    Kind::argmin,
                                    Kind::argmax, Kind::logsumexp, Kind::norm_2, Kind::prod};

Expr as_inexact(const Expr& x) { return cast(x, reduce::inexact_dtype(x.dtype())); }

Expr primitive(Kind kind, const Expr& x, int tag) {
  const bool is_position = kind == Kind::argmin || kind == Kind::argmax;
  if (x.dtype() == uint64) {
    // An outline has no uint64. With the top bit flipped, they are in order as int64.
    constexpr std::int64_t top_bit = std::numeric_limits<std::int64_t>::min();
    const Expr found = primitive(kind, cast(x, int64) ^ top_bit, tag);
    return is_position ? found : cast(found ^ top_bit, uint64);
  }
  const Expr value = x.dtype() == bool_ ? cast(x, int32) : widen(x);
  return reduce_line(reduce::reducer(kind).name, value, {is_position ? int64 : value.dtype()}, tag)[0];
}

Expr total(const Expr& x, int tag) {
  if (is_complex(x.dtype())) return make_complex(total(real(x), tag), total(imag(x), tag));
  return line_sum(is_floating(x.dtype()) ? widen(x) : cast(x, int64), tag);
}

Expr average(const Expr& x, int tag) {
  // Narrower integers add up exactly.
  const Expr sum = as_inexact(total(x.dtype() == int64 || x.dtype() == uint64 ? as_inexact(x) : x, tag));
  return sum / line_length(real_dtype(sum.dtype()));
}

Expr squared(const Expr& x) { return real(x * conj(x)); }

Expr variance(const Expr& x, double correction, int tag, int centre_tag) {
  const Expr near =
      is_integer(x.dtype()) ? reduce::difference(widen(x), primitive(Kind::max, x, centre_tag)) : as_inexact(x);
  const Expr deviation = reduce::in_order(near - average(near, centre_tag));
  // The second term makes up for the rounding of the mean.
  const Expr drift = average(deviation, tag);
  const Expr length = line_length(real_dtype(drift.dtype()));
  const Expr squares = total(squared(deviation), tag) - squared(drift) * length;
  return select(squares < 0, 0, squares) / max(length - correction, 0);
}

Exprs exponent_sums(const Expr& x, int tag) { return reduce_line("logsumexp", x, {x.dtype(), x.dtype()}, tag); }

Expr in_compute_dtype(Kind kind, const Expr& x, double correction, int tag, int centre_tag) {
  switch (kind) {
    case Kind::sum:
      return total(x, tag);
    case Kind::mean:
      return average(x, tag);
    case Kind::prod:
      require<Unsupported>(!is_complex(x.dtype()),
                           "prod: of complex values it can only end a fused function, and has no derivative");
      return primitive(kind, is_floating(x.dtype()) ? x : cast(x, int64), tag);
    case Kind::any:
    case Kind::all:
      return primitive(kind == Kind::any ? Kind::max : Kind::min, cast(x, bool_), tag);
    case Kind::logsumexp: {
      const Exprs state = exponent_sums(as_inexact(x), tag);
      return state[0] + log(state[1]);
    }
    case Kind::var:
      return variance(x, correction, tag, centre_tag);
    case Kind::std: {
      // As in PyTorch, a constant line has gradient 0.
      const Expr square = variance(x, correction, tag, centre_tag);
      return select(square == 0, 0, sqrt(select(square == 0, 1, square)));
    }
    case Kind::norm_1:
      return total(abs(as_inexact(x)), tag);
    case Kind::norm_2:
      return primitive(kind, is_complex(x.dtype()) ? abs(x) : as_inexact(x), tag);
    case Kind::norm_inf:
      return primitive(Kind::max, abs(as_inexact(x)), tag);
    default:
      return primitive(kind, x, tag);
  }
}

}  // namespace

Expr line_length(DType dtype) {
  return lang::call({.name = "length", .scope = Primitive::Scope::line, .results = {dtype}}, {})[0];
}

Expr reduced(Kind kind, const Expr& x, double correction, int tag, int centre_tag) {
  const DType dtype = reduce::reducer(kind).result_dtype(x.dtype());
  return expect_dtype(cast(in_compute_dtype(kind, x, correction, tag, centre_tag), compute_dtype(dtype)), dtype);
}

Distribution::Distribution(const Expr& x, int tag) : logits(as_inexact(x)) {
  const Exprs state = exponent_sums(logits, tag);
  reference = state[0];
  total = select((state[1] > 0) & isfinite(state[1]), state[1], std::numeric_limits<double>::quiet_NaN());
}

Expr Distribution::probability(const Expr& scale) const {
  return reduce::relative_exp(logits, reference) * (scale / total);
}

Expr Distribution::log_probability(const Expr& logit) const { return reduce::in_order(logit - reference) - log(total); }

Expr only_at(const Expr& position, const Expr& value) {
  return lang::call({.name = "only_at", .scope = Primitive::Scope::element, .results = {value.dtype()}},
                    Exprs{position, value})[0];
}

Expr element_at(const Expr& position, int argument, DType dtype) {
  return lang::call({.name = "element_at", .variant = argument, .results = {compute_dtype(dtype)}}, {&position, 1})[0];
}

std::optional<Kind> reducer_of(const Primitive& primitive) {
  for (const Kind kind : primitive_kinds) {
    if (primitive.name == std::string("line_").append(reduce::reducer(kind).name)) return kind;
  }
  return std::nullopt;
}

}  // namespace warploom::ops::rows
