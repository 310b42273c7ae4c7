#include <numbers>

#include "blocks/math/coefficients.hpp"
#include "blocks/math/functions.hpp"
#include "blocks/math/promotion.hpp"
#include "core/require.hpp"
#include "warploom/kernel/approximate.hpp"
#include "warploom/math.hpp"

// Every activation is built on an exponential that decays, so nothing overflows, tails keep their relative accuracy,
// and infinite arguments give the limits.
namespace warploom {
namespace {

using namespace math;

constexpr std::string_view activation_names[] = {"none", "relu", "sigmoid", "tanh", "swish", "gelu", "gelu_tanh"};

/// A result that will be stored in 16 bits has half the time for its instructions, and needs none of float32's last
/// bits.
bool may_approximate(const Promoted& type) { return is_half(type.dtype) && target().capabilities.inline_ptx; }

/// NaN may be lost here, so another factor must carry it.
Expr bounded(const Expr& x, double limit) { return min(max(x, -limit), limit); }

struct Logistic {
  Expr value;
  /// 1 - value.
  Expr complement;
};

Logistic logistic(const Expr& x, const Promoted& type) {
  const Expr size = magnitude(x);
  const Expr decay = may_approximate(type) ? intrinsic(Intrinsic::exp2, size * -std::numbers::log2e) : real_exp(-size);
  const Expr larger = may_approximate(type) ? approximate_reciprocal(decay + 1) : 1 / (decay + 1);
  const Expr smaller = opaque(decay * larger);
  return {select(x < 0, smaller, larger), select(x < 0, larger, smaller)};
}

/// 1 / (1 + 2^(x * slope)), where one `may_approximate` and needs no complement: half the instructions of `logistic`.
/// The scale keeps both approximations clear of subnormals, which they flush.
Expr approximate_gate(const Expr& x, const Expr& slope) {
  constexpr double scale = 0x1p-32;
  return opaque(approximate_reciprocal(approximate_exp2(fma(x, slope, -32)) + scale) * scale);
}

Expr logistic_value(const Expr& x, const Promoted& type) {
  if (may_approximate(type)) return approximate_gate(x, -std::numbers::log2e);
  const auto everywhere = [&] { return logistic(x, type).value; };
  if (target().vector_bytes != 0) return everywhere();
  // Where threads are SIMD lanes every operation counts, and a branch that none takes costs little.
  return unless(reaches(x, moderate_limit(x)), 1 / (moderate_exp(-x) + 1), everywhere);
}

/// x * gate, for a gate that vanishes toward minus infinity.
Expr gated(const Expr& x, const Expr& gate) { return max(x, -format_of(x).largest) * gate; }

constexpr double root_half = std::numbers::sqrt2 / 2;
constexpr double peak_density = root_half * std::numbers::inv_sqrtpi;

/// Whether GELU uses `normal_tail` where it can. With the driver's exp the general form has no branch, which is worth
/// more in a matrix product's epilogue.
bool takes_short_path(const Expr& x) { return x.dtype() == float32 && !driver_is_accurate(); }

struct Normal {
  Expr cdf;
  Expr density;
};

Normal standard_normal(const Expr& x, const Promoted& type) {
  const Expr size = select(is_nan(x), x, min(magnitude(x), 42));
  Expr bell;
  Expr ratio;
  if (may_approximate(type)) {
    bell = intrinsic(Intrinsic::exp2, size * size * (-std::numbers::log2e / 2));
    const Expr inverse = approximate_reciprocal(fma(size, root_half, 2.5));
    ratio = polynomial(erfc_terms, fma(inverse, -5, 1)) * inverse;
  } else {
    bell = gaussian(size, 0.5);
    ratio = scaled_erfc(size * root_half);
  }
  const Expr tail = opaque(opaque(ratio * 0.5) * bell);
  return {select(x < 0, tail, 1 - tail), bell * peak_density};
}

Expr exact_form(const Expr& x, const Promoted& type) {
  const auto everywhere = [&] { return gated(x, standard_normal(x, type).cdf); };
  if (!takes_short_path(x)) return everywhere();
  const Expr size = magnitude(x);
  const Expr usual = with_sign_of(fma(-size, normal_tail(size), max(x, 0)), x);
  return unless(reaches(x, 8), usual, everywhere);
}

Expr exact_form_slope(const Expr& x, const Promoted& type) {
  const auto everywhere = [&] {
    const Normal normal = standard_normal(x, type);
    return fma(bounded(x, 1000), normal.density, normal.cdf);
  };
  if (!takes_short_path(x)) return everywhere();
  const Expr size = magnitude(x);
  const Expr bell = moderate_exp2(opaque(size * size * (-std::numbers::log2e / 2)));
  const Expr at_minus_size = opaque(fma(size * -peak_density, bell, normal_tail(size)));
  const Expr usual = select(x < 0, at_minus_size, 1 - at_minus_size);
  return unless(reaches(x, 8), usual, everywhere);
}

// The tanh form of GELU is x * logistic(x * (linear + cubic * x^2)).
constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double cubic = 0.044715 * linear;

Logistic tanh_form_gate(const Expr& x, const Promoted& type) { return logistic(x * fma(x * x, cubic, linear), type); }

Expr tanh_form_value(const Expr& x, const Promoted& type) {
  if (!may_approximate(type)) return tanh_form_gate(x, type).value;
  return approximate_gate(x, fma(x * x, cubic * -std::numbers::log2e, linear * -std::numbers::log2e));
}

Expr tanh_form_slope(const Expr& x, const Promoted& type) {
  const Expr finite = bounded(x, 1000);
  const Logistic gate = tanh_form_gate(x, type);
  const Expr steepness = finite * fma(finite * finite, 3 * cubic, linear);
  return gate.value * fma(steepness, gate.complement, 1);
}

bool is_tanh_form(std::string_view op, GeluForm form) {
  require(form.approximate == "none" || form.approximate == "tanh",
          R"({}: approximate must be "none" or "tanh", not "{}")", op, form.approximate);
  return form.approximate == "tanh";
}

}  // namespace

Expr relu(const Expr& x) {
  const Promoted type = promote(x).real("relu");
  if (!is_floating(type.dtype)) return type.dtype == bool_ ? x : maximum(x, 0);
  return type.apply("relu", {x}, [](const Exprs& v) { return maximum(v[0], 0); });
}

Expr relu_backward(const Expr& grad, const Expr& x) {
  const Promoted type = promote(grad, x).real("relu_backward");
  return type.result(select(promote(x).operand(x) <= 0, constant(0, compute_dtype(type.dtype)), type.operand(grad)));
}

Expr sigmoid(const Expr& x) {
  const Promoted type = promote(x).inexact().real("sigmoid");
  return type.apply("sigmoid", {x}, [type](const Exprs& v) { return logistic_value(v[0], type); });
}

Expr sigmoid_backward(const Expr& grad, const Expr& y) {
  return apply_inexact("sigmoid_backward", grad, y,
                       [](const Expr& g, const Expr& s) { return g * (opaque(1 - s) * s); });
}

Expr tanh_backward(const Expr& grad, const Expr& y) {
  return apply_inexact("tanh_backward", grad, y,
                       [](const Expr& g, const Expr& t) { return g * (opaque(1 - t) * opaque(1 + t)); });
}

Expr swish(const Expr& x) {
  const Promoted type = promote(x).inexact().real("swish");
  return type.apply("swish", {x}, [type](const Exprs& v) { return gated(v[0], logistic_value(v[0], type)); });
}

Expr swish_backward(const Expr& grad, const Expr& x) {
  const Promoted type = promote(grad, x).inexact().real("swish_backward");
  return type.apply("swish_backward", {grad, x}, [type](const Exprs& v) {
    const Logistic gate = logistic(v[1], type);
    return v[0] * (gate.value * fma(bounded(v[1], 1000), gate.complement, 1));
  });
}

Expr softplus(const Expr& x) {
  return apply_inexact("softplus", x, [](const Expr& r) { return max(r, 0) + real_log1p(real_exp(-magnitude(r))); });
}

Expr gelu(const Expr& x, GeluForm form) {
  const Promoted type = promote(x).inexact().real("gelu");
  if (is_tanh_form("gelu", form))
    return type.apply("gelu_tanh", {x}, [type](const Exprs& v) { return gated(v[0], tanh_form_value(v[0], type)); });
  return type.apply("gelu", {x}, [type](const Exprs& v) { return exact_form(v[0], type); });
}

Expr gelu_backward(const Expr& grad, const Expr& x, GeluForm form) {
  const Promoted type = promote(grad, x).inexact().real("gelu_backward");
  const bool is_tanh = is_tanh_form("gelu_backward", form);
  return type.apply(is_tanh ? "gelu_tanh_backward" : "gelu_backward", {grad, x}, [type, is_tanh](const Exprs& v) {
    return v[0] * (is_tanh ? tanh_form_slope(v[1], type) : exact_form_slope(v[1], type));
  });
}

Activation parse_activation(std::string_view op, std::string_view name) {
  if (name.empty()) return Activation::none;
  if (name == "silu") return Activation::swish;
  for (std::size_t i = 0; i < std::size(activation_names); ++i) {
    if (name == activation_names[i]) return static_cast<Activation>(i);
  }
  fail(R"({}: activation must be none, relu, sigmoid, tanh, swish, gelu or gelu_tanh, not "{}")", op, name);
}

std::string_view to_string(Activation activation) { return activation_names[static_cast<int>(activation)]; }

Expr activate(const Expr& x, Activation activation) {
  switch (activation) {
    case Activation::relu:
      return relu(x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::tanh:
      return tanh(x);
    case Activation::swish:
      return swish(x);
    case Activation::gelu:
      return gelu(x);
    case Activation::gelu_tanh:
      return gelu(x, {.approximate = "tanh"});
    case Activation::none:
      break;
  }
  return x;
}

}  // namespace warploom
