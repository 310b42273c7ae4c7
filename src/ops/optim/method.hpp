#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "warploom/optim.hpp"

// What the host knows of each optimizer: its keywords, the state that it keeps, and the numbers that its kernel reads.
namespace warploom::ops::optim {

using warploom::optim::Settings;

enum class Method : std::uint8_t { sgd, adam, adamw, rmsprop, adagrad, lamb, muon };

Method parse_method(std::string_view name);
std::string_view to_string(Method method);

/// The arrays that a kernel walks side by side for one parameter. The first four are the planes of its state.
enum Stream : std::uint8_t { first_moment, second_moment, extra_moment, master, param, grad };
inline constexpr int plane_count = 4;
inline constexpr int stream_count = 6;

/// A set of streams, one bit each.
using Streams = std::uint8_t;
template <class... Which>
constexpr Streams streams(Which... which) {
  return static_cast<Streams>((0 | ... | (1 << which)));
}
constexpr bool has(Streams set, int stream) { return (set >> stream & 1) != 0; }

/// PyTorch's name for a plane, such as "exp_avg".
std::string_view plane_name(Method method, int plane);
Streams kept_planes(Method method, const Settings& settings, DType dtype, bool master_weights);
/// What a plane of moments holds before the first step.
double initial_value(const Settings& settings, int plane);

Settings default_settings(Method method);
/// Whether the settings that schedules drive may be below 0: lr, weight_decay and momentum.
enum class Negatives : std::uint8_t { refused, allowed };
/// `settings` with `changes` applied. Refuses unknown keywords and values out of range.
Settings changed_settings(Method method, Settings settings, const Settings& changes,
                          Negatives negatives = Negatives::refused);

/// A group's settings as kernels use them. The host works them out in float64, where 1 - beta loses nothing.
template <class Number>
struct Coefficients {
  Number lr{};
  /// -1 to maximize.
  Number sign{};
  /// Weight decay that joins the gradient, or in LAMB the update.
  Number decay{};
  /// Decoupled weight decay: 1 - lr * weight_decay.
  Number shrink{};
  // Each moment becomes beta * moment + gain * sample.
  Number beta1{};
  Number gain1{};
  Number log_beta1{};
  Number beta2{};
  Number gain2{};
  Number log_beta2{};
  Number eps{};
  Number nesterov{};
  Number lr_decay{};

  static constexpr int count = 13;
  /// In the order in which they lie in device memory.
  std::array<Number*, count> fields() {
    return {&lr,    &sign,  &decay,     &shrink, &beta1,    &gain1,   &log_beta1,
            &beta2, &gain2, &log_beta2, &eps,    &nesterov, &lr_decay};
  }
};
Coefficients<double> coefficients(Method method, const Settings& settings);

}  // namespace warploom::ops::optim
