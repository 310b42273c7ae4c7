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

}  // namespace

Rule update_rule(Method method, const Numbers& c, const Expr& step) {
  if (method == Method::sgd) return sgd(c, step);
  if (method == Method::rmsprop) return rmsprop(c);
  return method == Method::adagrad ? adagrad(c, step) : adam(c, step);
}

Lamb::Lamb(const Numbers& c, const Expr& step)
    : c_(c), unbias1_(unbias(c.log_beta1, step)), unbias2_(unbias(c.log_beta2, step)) {}

void Lamb::update_moments(Element& e) const { average_moments(e, e[grad], c_); }

Expr Lamb::direction(const Element& e) const {
  return decayed(e[first_moment] * unbias1_ / (sqrt(e[second_moment] * unbias2_) + c_.eps), e[param], c_);
}

Expr precise_weight(const Element& e, DType stored) {
  if (!e[master].defined()) return e[param];
  const Expr rounded = unpack_half(pack_halves(e[master], e[master], stored), 0, stored);
  return select(rounded == e[param], e[master], e[param]);
}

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

// A Weyl sequence through MurmurHash3's finaliser.
Expr scramble(const Expr& key, const Expr& counter) {
  Expr x = cast(key, uint32) + cast(counter, uint32) * word(0x9e3779b9);
  x = (x ^ (x >> 16)) * word(0x85ebca6b);
  x = (x ^ (x >> 13)) * word(0xc2b2ae35);
  return x ^ (x >> 16);
}

}  // namespace warploom::ops::optim
