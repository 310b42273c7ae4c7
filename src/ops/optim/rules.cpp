#include "ops/optim/rules.hpp"

#include "warploom/math.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;
using Numbers = Coefficients<Expr>;

/// x + decay * weight, where no decay also means that an infinite weight, as in a mask, adds nothing.
Expr decayed(const Expr& x, const Expr& weight, const Numbers& c) {
  return select(c.decay != 0, x + c.decay * weight, x);
}

/// 1 / (1 - beta^step). Through expm1, since the subtraction would lose most digits in the first steps.
Expr unbias(const Expr& log_beta, const Expr& step) { return -1 / expm1(step * log_beta); }

void average_moments(Element& e, const Expr& g, const Numbers& c) {
  e[first_moment] = e[first_moment] + c.gain1 * (g - e[first_moment]);
  e[second_moment] = c.beta2 * e[second_moment] + c.gain2 * g * g;
}

Rule sgd(const Numbers& c, const Expr& step) {
  return [=](Element& e) {
    Expr g = decayed(e[grad], e[param], c);
    if (e[first_moment].defined()) {
      e[first_moment] = select(step == 1, g, c.beta1 * e[first_moment] + c.gain1 * g);
      g = select(c.nesterov != 0, g + c.beta1 * e[first_moment], e[first_moment]);
    }
    e[param] = e[param] - c.lr * g;
  };
}

Rule adam(const Numbers& c, const Expr& step) {
  const Expr rate = c.lr * unbias(c.log_beta1, step);
  const Expr unbias_root = sqrt(unbias(c.log_beta2, step));
  return [=](Element& e) {
    average_moments(e, decayed(e[grad], e[param], c), c);
    Expr variance = e[second_moment];
    if (e[extra_moment].defined()) variance = e[extra_moment] = maximum(e[extra_moment], variance);
    e[param] = e[param] * c.shrink - rate * (e[first_moment] / (sqrt(variance) * unbias_root + c.eps));
  };
}

Rule rmsprop(const Numbers& c) {
  return [=](Element& e) {
    const Expr g = decayed(e[grad], e[param], c);
    Expr variance = e[second_moment] = c.beta2 * e[second_moment] + c.gain2 * g * g;
    if (e[extra_moment].defined()) {
      const Expr mean = e[extra_moment] = e[extra_moment] + c.gain2 * (g - e[extra_moment]);
      variance = maximum(variance - mean * mean, 0);
    }
    Expr update = g / (sqrt(variance) + c.eps);
    if (e[first_moment].defined()) update = e[first_moment] = c.beta1 * e[first_moment] + update;
    e[param] = e[param] - c.lr * update;
  };
}

Rule adagrad(const Numbers& c, const Expr& step) {
  const Expr rate = c.lr / (1 + (step - 1) * c.lr_decay);
  return [=](Element& e) {
    const Expr g = decayed(e[grad], e[param], c);
    e[second_moment] = e[second_moment] + g * g;
    e[param] = e[param] - rate * (g / (sqrt(e[second_moment]) + c.eps));
  };
}

Expr word(std::uint32_t bits) { return constant(bits, uint32); }

/// The float32 x, moved to one of its two neighbours in `dtype` with probabilities that keep its mean.
Expr round_stochastically(const Expr& x, const Expr& noise, DType dtype) {
  const std::uint32_t dropped = dtype == bfloat16 ? 0xffff : 0x1fff;
  const auto dither = [&](const Expr& value) {
    return bitcast((bitcast(value, uint32) + (noise & word(dropped))) & word(~dropped), float32);
  };
  if (dtype == bfloat16) return select(isfinite(x), dither(x), x);
  // float16's subnormals are spaced like its first binade, so they are moved there and back.
  const float least_normal = 0x1p-14f;
  const Expr lift = select(abs(x) < least_normal, constant(least_normal, float32), constant(0, float32));
  return select(isfinite(x), copysign(dither(abs(x) + lift) - lift, x), x);
}

/// Each bit depends on every bit of `key` and `counter`: a Weyl sequence through MurmurHash3's finaliser.
Expr scramble(const Expr& key, const Expr& counter) {
  Expr x = cast(key, uint32) + cast(counter, uint32) * word(0x9e3779b9);
  x = (x ^ (x >> 16)) * word(0x85ebca6b);
  x = (x ^ (x >> 13)) * word(0xc2b2ae35);
  return x ^ (x >> 16);
}

}  // namespace

Rule update_rule(Method method, const Numbers& c, const Expr& step) {
  if (method == Method::sgd) return sgd(c, step);
  if (method == Method::muon) return [=](Element& e) { e[param] = e[param] * c.shrink - c.lr * e[grad]; };
  if (method == Method::rmsprop) return rmsprop(c);
  return method == Method::adagrad ? adagrad(c, step) : adam(c, step);
}

Lamb::Lamb(const Numbers& numbers, const Expr& step)
    : Lamb(numbers, unbias(numbers.log_beta1, step), unbias(numbers.log_beta2, step)) {}

Expr Lamb::advance(Element& e, const Form& form, const Expr& factor) const {
  e[param] = precise_weight(e, form.param_dtype);
  average_moments(e, e[grad] * (cast(factor, form.state_dtype()) * c.sign), c);
  return direction(e);
}

Expr Lamb::direction(const Element& e) const {
  const Expr quotient = e[first_moment] * unbias1 / (sqrt(e[second_moment] * unbias2) + c.eps);
  return select(c.decay != 0, kernel::fma(c.decay, e[param], quotient), quotient);
}

Expr Lamb::ratio(const Expr& weight_norm, const Expr& direction_norm) {
  return select((weight_norm == 0) | (direction_norm == 0), 1, weight_norm / direction_norm);
}

Expr Lamb::moved(const Expr& weight, const Expr& direction, const Expr& rate) {
  return kernel::fma(-rate, direction, weight);
}

Expr precise_weight(const Element& e, DType stored) {
  if (!e[master].defined()) return e[param];
  const Expr rounded = unpack_half(pack_halves(e[master], e[master], stored), 0, stored);
  return select(rounded == e[param], e[master], e[param]);
}

Expr rounding_key(const Expr& seed, const Expr& array, const Expr& step) {
  return scramble(scramble(scramble(seed, 0), array), step);
}

void settle_weight(Element& e, const Form& form, const Expr& key) {
  e[master] = e[param];
  if (form.stochastic) e[param] = round_stochastically(e[param], scramble(key, e.position), form.param_dtype);
}

}  // namespace warploom::ops::optim
