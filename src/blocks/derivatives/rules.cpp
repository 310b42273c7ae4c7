#include "blocks/derivatives/rules.hpp"

#include <algorithm>
#include <numbers>

#include "blocks/lines.hpp"
#include "core/require.hpp"
#include "lang/access.hpp"
#include "warploom/math.hpp"

// The derivative of every instruction and primitive. At kinks and ties they follow PyTorch. They are written with the
// same primitives, so they have derivatives too.
namespace warploom::kernel::derivatives {
namespace {

using ir::Id;
using ir::Op;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::sqrt2;

/// y = f(x) or f(a, b), and a change t in one operand.
struct At {
  Expr x, a, b;
  /// The last result. The first is `reference`, which only logsumexp has apart from it.
  Expr y, reference;
  bool by_first;
  Expr t;

  const Expr& own() const { return by_first ? a : b; }
  const Expr& other() const { return by_first ? b : a; }
  /// Many directions then share one division.
  Expr over(const Expr& divisor) const { return t * (1 / divisor); }
  Expr only(const Expr& condition) const { return select(condition, t, 0); }
  Expr one() const { return constant(1, y.dtype()); }
};

/// Gives the change in y.
using Rule = Expr (*)(const At&);

Expr flat(const At& /*at*/) { return {}; }

/// A tie is shared evenly, and NaN passes the change on.
Expr of_extreme(const At& at, const Expr& loses) { return select(loses, 0, select(at.a == at.b, at.t * 0.5, at.t)); }
Expr of_greater(const At& at) { return of_extreme(at, at.own() < at.other()); }
Expr of_lesser(const At& at) { return of_extreme(at, at.own() > at.other()); }

/// The row engine rounds x alike wherever it works it out, so at least one element has a share.
Expr of_line_extreme(const At& at) {
  const Expr shares = (at.x == at.y) | isnan(at.x);
  return select(shares, at.over(line_sum(cast(shares, at.y.dtype()))), 0);
}

/// The product of the other elements, which a division would lose at a zero.
Expr of_line_product(const At& at) {
  const Expr is_zero = cast(at.x == 0, at.y.dtype());
  const Expr factor = select(at.x == 0, 1, at.x);
  const Expr others = reduce_line("prod", factor, {at.y.dtype()})[0] / factor;
  return at.t * select(line_sum(is_zero) > is_zero, 0, others);
}

/// A constant as a literal, for which pow has short forms.
Expr as_literal(const Expr& x) {
  if (is_complex(x.dtype())) return x;
  const std::optional<Scalar> number = lang::Trace::current().constant_value(lang::lower(x));
  return number ? Expr(*number) : x;
}

Expr of_pow(const At& at) {
  if (at.by_first) return select(at.b == 0, 0, at.t * (at.b * pow(at.a, as_literal(at.b - 1))));
  return select((at.a == 0) & (real(at.b) >= 0), 0, at.t * (at.y * log(at.a)));
}

Expr of_sign(const At& at) {
  if (!is_complex(at.x.dtype())) return {};
  return select(at.x == 0, 0, (at.t - at.y * real(conj(at.y) * at.t)) / abs(at.x));
}

Expr of_length(const At& at) { return select(at.y == 0, 0, at.t * (at.own() / at.y)); }

Expr of_atan2(const At& at) {
  const Expr length = hypot(at.a, at.b);
  return select(length == 0, 0, at.t * ((at.by_first ? at.b : -at.a) / length / length));
}

Expr of_erf(const At& at) { return at.t * (2 * inv_sqrtpi * exp(-(at.x * at.x))); }
Expr of_asin(const At& at) { return at.t * rsqrt((1 - at.x) * (1 + at.x)); }

Expr of_swish_backward(const At& at) {
  if (at.by_first) return at.t * swish_backward(at.one(), at.b);
  const Expr gate = sigmoid(at.b);
  const Expr rest = sigmoid(-at.b);
  return at.t * (at.a * gate * rest * (2 + at.b * (rest - gate)));
}

Expr of_gelu_backward(const At& at) {
  if (at.by_first) return at.t * gelu_backward(at.one(), at.b);
  const Expr square = at.b * at.b;
  return at.t * (at.a * (inv_sqrtpi / sqrt2) * exp(square * -0.5) * (2 - square));
}

/// The tanh form is x * sigmoid(u), for u = x * (linear + cubic * x^2).
Expr of_gelu_tanh_backward(const At& at) {
  if (at.by_first) return at.t * gelu_backward(at.one(), at.b, {"tanh"});
  constexpr double linear = 2 * sqrt2 * inv_sqrtpi;
  constexpr double cubic = 0.044715 * linear;
  const Expr& x = at.b;
  const Expr u = x * (linear + cubic * x * x);
  const Expr slope = linear + 3 * cubic * x * x;
  const Expr gate = sigmoid(u);
  const Expr rest = sigmoid(-u);
  return at.t * (at.a * gate * rest * (2 * slope + x * (slope * slope * (rest - gate) + 6 * cubic * x)));
}

/// By the name of an instruction, an intrinsic or a primitive.
constexpr std::pair<std::string_view, Rule> rules[] = {
    {"add", [](const At& at) { return at.t; }},
    {"subtract", [](const At& at) { return at.by_first ? at.t : -at.t; }},
    {"multiply", [](const At& at) { return at.t * at.other(); }},
    {"divide", [](const At& at) { return at.by_first ? at.over(at.b) : at.t * -(at.y * (1 / at.b)); }},
    {"negate", [](const At& at) { return -at.t; }},
    {"reciprocal", [](const At& at) { return at.t * -(at.y * at.y); }},
    {"floor_divide", flat},
    {"remainder", [](const At& at) { return at.by_first ? at.t : at.t * -floor_divide(at.a, at.b); }},
    {"fmod", [](const At& at) { return at.by_first ? at.t : at.t * -round((at.a - at.y) / at.b); }},
    {"pow", of_pow},
    {"pow_by_number", of_pow},

    {"abs", [](const At& at) { return select(at.x == 0, 0, select(at.x < 0, -at.t, at.t)); }},
    {"sign", of_sign},
    {"copysign",
     [](const At& at) { return at.by_first ? select(at.a == 0, 0, select(at.a == at.y, at.t, -at.t)) : Expr(); }},
    {"nextafter", [](const At& at) { return at.by_first ? at.t : Expr(); }},
    {"angle", flat},
    {"floor", flat},
    {"ceil", flat},
    {"trunc", flat},
    {"round", flat},
    {"max", of_greater},
    {"maximum", of_greater},
    {"min", of_lesser},
    {"minimum", of_lesser},
    {"clip_below", [](const At& at) { return at.only(at.by_first ? at.a >= at.b : at.a < at.b); }},
    {"clip_above", [](const At& at) { return at.only(at.by_first ? at.a <= at.b : at.a > at.b); }},

    {"sqrt", [](const At& at) { return at.over(2 * at.y); }},
    {"rsqrt", [](const At& at) { return at.t * (-0.5 * at.y * at.y * at.y); }},
    {"hypot", of_length},
    {"exp", [](const At& at) { return at.t * at.y; }},
    {"exp2", [](const At& at) { return at.t * (at.y * ln2); }},
    {"expm1", [](const At& at) { return at.t * exp(at.x); }},
    {"log", [](const At& at) { return at.over(at.x); }},
    {"log2", [](const At& at) { return at.over(at.x * ln2); }},
    {"log10", [](const At& at) { return at.over(at.x * ln10); }},
    {"log1p", [](const At& at) { return at.over(at.x + 1); }},
    {"logaddexp", [](const At& at) { return at.t * sigmoid(at.own() - at.other()); }},
    {"sin", [](const At& at) { return at.t * cos(at.x); }},
    {"cos", [](const At& at) { return at.t * -sin(at.x); }},
    {"tan", [](const At& at) { return at.t * (1 + at.y * at.y); }},
    {"asin", of_asin},
    {"acos", [](const At& at) { return -of_asin(at); }},
    {"atan", [](const At& at) { return at.over(1 + at.x * at.x); }},
    {"atan2", of_atan2},
    {"sinh", [](const At& at) { return at.t * cosh(at.x); }},
    {"cosh", [](const At& at) { return at.t * sinh(at.x); }},
    {"tanh", [](const At& at) { return at.t * ((1 - at.y) * (1 + at.y)); }},
    {"asinh", [](const At& at) { return at.over(cosh(at.y)); }},
    {"acosh", [](const At& at) { return at.over(sqrt(at.x - 1) * sqrt(at.x + 1)); }},
    {"atanh", [](const At& at) { return at.over((1 - at.x) * (1 + at.x)); }},
    {"erf", of_erf},
    {"erfc", [](const At& at) { return -of_erf(at); }},

    {"relu", [](const At& at) { return select(at.x <= 0, 0, at.t); }},
    {"sigmoid", [](const At& at) { return at.t * ((1 - at.y) * at.y); }},
    {"swish", [](const At& at) { return at.t * swish_backward(at.one(), at.x); }},
    {"softplus", [](const At& at) { return at.t * sigmoid(at.x); }},
    {"gelu", [](const At& at) { return at.t * gelu_backward(at.one(), at.x); }},
    {"gelu_tanh", [](const At& at) { return at.t * gelu_backward(at.one(), at.x, {"tanh"}); }},
    {"sigmoid_backward", [](const At& at) { return at.t * (at.by_first ? (1 - at.b) * at.b : at.a * (1 - 2 * at.b)); }},
    {"tanh_backward", [](const At& at) { return at.t * (at.by_first ? (1 - at.b) * (1 + at.b) : -2 * at.a * at.b); }},
    {"swish_backward", of_swish_backward},
    {"gelu_backward", of_gelu_backward},
    {"gelu_tanh_backward", of_gelu_tanh_backward},

    // Rounding to float8.
    {"astype", [](const At& at) { return at.t; }},

    {"line_sum", [](const At& at) { return at.t; }},
    {"line_max", of_line_extreme},
    {"line_min", of_line_extreme},
    {"line_prod", of_line_product},
    {"line_norm", of_length},
    // The sum of exp(x - reference). Whatever is made of both does not depend on the reference, so that is held fixed.
    {"line_logsumexp", [](const At& at) { return at.t * exp(at.x - at.reference); }},
};

Rule find_rule(std::string_view name) {
  const auto found = std::ranges::find(rules, name, [](const auto& rule) { return rule.first; });
  require<Unsupported>(found != std::end(rules), "{}: {} has no derivative", lang::Trace::current().kernel().name,
                       name);
  return found->second;
}

/// A complex function has a term for each part of each operand and each part of its result.
std::vector<Term> terms_by_rule(std::string_view name, const ir::Instruction& instruction, const Exprs& operands,
                                const Exprs& results) {
  std::vector<Term> terms;
  if (operands.empty() || !is_inexact(results.back().dtype())) return terms;
  const bool has_pairs = is_complex(results.back().dtype());
  const int parts = has_pairs ? 2 : 1;
  const auto result_ids = std::span(instruction.results).last(parts);
  for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
    const At at{operands[0], operands[0], operands.back(), results.back(), results[0], i / parts == 0, {}};
    for (int part = 0; part < parts; ++part) {
      const auto scale = [=](const Expr& t) {
        At probe = at;
        probe.t = has_pairs ? constant(Scalar::complex(i % 2 == 0, i % 2), at.y.dtype()) : t;
        const Expr change = find_rule(name)(probe);
        return has_pairs ? t * (part == 0 ? real(change) : imag(change)) : change;
      };
      terms.push_back({result_ids[part], instruction.operands[i], scale});
    }
  }
  return terms;
}

}  // namespace

std::vector<Term> terms_of(const lang::Outline& outline, const ir::Instruction& instruction,
                           const lang::Inliner& values) {
  if (instruction.results.empty()) return {};
  const Exprs x = values.values(instruction.operands);
  const Exprs y = values.values(instruction.results);
  if (const lang::Primitive* primitive = outline.called(instruction)) {
    return terms_by_rule(primitive->name, instruction, lang::join_parts(x, primitive->operands),
                         lang::join_parts(y, primitive->results));
  }
  const auto term = [&](int operand, std::function<Expr(const Expr&)> scale) {
    return Term{instruction.results[0], instruction.operands[operand], std::move(scale)};
  };
  const auto unchanged = [](const Expr& t) { return t; };
  // Rounding to a half dtype packs and unpacks, so the packed word carries its low half's change.
  if (instruction.op == Op::pack_halves || instruction.op == Op::unpack_half) return {term(0, unchanged)};
  if (std::ranges::none_of(y, [](const Expr& result) { return is_floating(result.dtype()); })) return {};
  switch (instruction.op) {
    case Op::load:
    case Op::bitcast:
      return {};
    case Op::convert:
      if (!is_floating(x[0].dtype())) return {};
      [[fallthrough]];
    case Op::opaque:
    case Op::assume_uniform:
      return {term(0, unchanged)};
    case Op::fma:
      return {term(0, [=](const Expr& t) { return t * x[1]; }), term(1, [=](const Expr& t) { return t * x[0]; }),
              term(2, unchanged)};
    case Op::select:
      return {term(1, [=](const Expr& t) { return select(x[0], t, 0); }),
              term(2, [=](const Expr& t) { return select(x[0], 0, t); })};
    case Op::intrinsic:
      return terms_by_rule(ir::to_string(static_cast<Intrinsic>(instruction.bits)), instruction, x, y);
    default:
      return terms_by_rule(ir::to_string(instruction.op), instruction, x, y);
  }
}

}  // namespace warploom::kernel::derivatives
