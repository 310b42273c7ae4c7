#include "ops/optim/method.hpp"

#include <algorithm>
#include <cmath>

#include "core/require.hpp"

namespace warploom::ops::optim {
namespace {

struct Description {
  std::string_view name;
  std::array<std::string_view, plane_count> planes;
};

constexpr Description descriptions[] = {
    {"SGD", {"momentum_buffer", "", "", "master_weights"}},
    {"Adam", {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "master_weights"}},
    {"AdamW", {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "master_weights"}},
    {"RMSprop", {"momentum_buffer", "square_avg", "grad_avg", "master_weights"}},
    {"Adagrad", {"", "sum", "", "master_weights"}},
    {"LAMB", {"exp_avg", "exp_avg_sq", "", "master_weights"}},
    {"Muon", {"momentum_buffer", "", "", "master_weights"}},
};

/// 0 for a keyword that this optimizer lacks.
double value_of(const Settings& settings, std::string_view keyword) {
  const auto found = settings.find(keyword);
  return found == settings.end() ? 0 : found->second;
}

std::string keyword_list(const Settings& settings) {
  std::string list;
  for (const auto& [keyword, value] : settings) list += (list.empty() ? "" : ", ") + keyword;
  return list;
}

void check_range(std::string_view op, std::string_view keyword, double value, Negatives negatives) {
  const bool is_scheduled = keyword == "lr" || keyword == "weight_decay" || keyword == "momentum";
  require(std::isfinite(value), "{}: {} must be finite, but is {}", op, keyword, value);
  if (keyword.starts_with("beta")) {
    require(value >= 0 && value < 1, "{}: {} must be in [0, 1), but is {}", op, keyword, value);
  } else if (keyword == "ns_steps") {
    require(value >= 1 && value < 100 && value == std::floor(value),
            "{}: ns_steps must be a whole number from 1 to 99, but is {}", op, value);
  } else if (keyword != "dampening" && !keyword.starts_with("ns_") &&
             !(is_scheduled && negatives == Negatives::allowed)) {
    require(value >= 0, "{}: {} must not be negative, but is {}", op, keyword, value);
  }
}

/// Finite for a beta of 0 too, since shaders cannot be trusted with infinities.
double log_of_beta(double beta) { return std::max(std::log(beta), -1000.0); }

}  // namespace

Method parse_method(std::string_view name) {
  const auto* found = std::ranges::find(descriptions, name, &Description::name);
  require(found != std::end(descriptions),
          "optim: there is no optimizer '{}'; there are SGD, Adam, AdamW, RMSprop, Adagrad, LAMB and Muon", name);
  return static_cast<Method>(found - descriptions);
}

std::string_view to_string(Method method) { return descriptions[static_cast<int>(method)].name; }

std::string_view plane_name(Method method, int plane) { return descriptions[static_cast<int>(method)].planes[plane]; }

Streams kept_planes(Method method, const Settings& settings, DType dtype, bool master_weights) {
  Streams planes = 0;
  if (method == Method::muon || settings.contains("beta1") || value_of(settings, "momentum") != 0)
    planes |= streams(first_moment);
  if (method != Method::sgd && method != Method::muon) planes |= streams(second_moment);
  if (value_of(settings, "amsgrad") != 0 || value_of(settings, "centered") != 0) planes |= streams(extra_moment);
  if (master_weights && is_half(dtype)) planes |= streams(master);
  return planes;
}

double initial_value(const Settings& settings, int plane) {
  return plane == second_moment ? value_of(settings, "initial_accumulator_value") : 0;
}

Settings default_settings(Method method) {
  Settings settings{{"lr", 1e-3}, {"weight_decay", 0}, {"maximize", 0}};
  const auto set = [&](const Settings& more) {
    for (const auto& [keyword, value] : more) settings[keyword] = value;
  };
  const Settings adam{{"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}};
  switch (method) {
    case Method::sgd:
      set({{"momentum", 0}, {"dampening", 0}, {"nesterov", 0}});
      break;
    case Method::adam:
      set(adam);
      set({{"amsgrad", 0}, {"decoupled_weight_decay", 0}});
      break;
    case Method::adamw:
      set(adam);
      set({{"amsgrad", 0}, {"weight_decay", 1e-2}});
      break;
    case Method::rmsprop:
      set({{"lr", 1e-2}, {"alpha", 0.99}, {"eps", 1e-8}, {"momentum", 0}, {"centered", 0}});
      break;
    case Method::adagrad:
      set({{"lr", 1e-2}, {"lr_decay", 0}, {"initial_accumulator_value", 0}, {"eps", 1e-10}});
      break;
    case Method::lamb:
      set(adam);
      set({{"eps", 1e-6}});
      break;
    case Method::muon:
      set({{"weight_decay", 0.1}, {"momentum", 0.95}, {"nesterov", 1}, {"eps", 1e-7}, {"adjust_lr_fn", 0}});
      set({{"ns_a", 3.4445}, {"ns_b", -4.775}, {"ns_c", 2.0315}, {"ns_steps", 5}});
      break;
  }
  return settings;
}

Settings changed_settings(Method method, Settings settings, const Settings& changes, Negatives negatives) {
  const std::string_view op = to_string(method);
  for (const auto& [keyword, value] : changes) {
    const auto found = settings.find(keyword);
    if (found == settings.end())
      fail("{}: there is no setting '{}'; there are {}", op, keyword, keyword_list(settings));
    check_range(op, keyword, value, negatives);
    found->second = value;
  }
  if (method == Method::sgd && value_of(settings, "nesterov") != 0) {
    const double momentum = value_of(settings, "momentum");
    const double dampening = value_of(settings, "dampening");
    require(momentum > 0 && dampening == 0,
            "{}: nesterov needs momentum and no dampening, but momentum is {} and dampening is {}", op, momentum,
            dampening);
  }
  return settings;
}

Coefficients<double> coefficients(Method method, const Settings& settings) {
  const auto setting = [&](std::string_view keyword) { return value_of(settings, keyword); };
  const bool decoupled = method == Method::adamw || method == Method::muon || setting("decoupled_weight_decay") != 0;
  Coefficients<double> c{.lr = setting("lr"),
                         .sign = setting("maximize") != 0 ? -1.0 : 1.0,
                         .decay = decoupled ? 0 : setting("weight_decay"),
                         .shrink = decoupled ? 1 - setting("lr") * setting("weight_decay") : 1,
                         .eps = setting("eps"),
                         .nesterov = setting("nesterov"),
                         .lr_decay = setting("lr_decay")};
  if (settings.contains("beta1")) {
    c.beta1 = setting("beta1");
    c.gain1 = 1 - c.beta1;
    c.log_beta1 = log_of_beta(c.beta1);
    c.beta2 = setting("beta2");
    c.log_beta2 = log_of_beta(c.beta2);
  } else {
    c.beta1 = setting("momentum");
    c.gain1 = 1 - setting(method == Method::muon ? "momentum" : "dampening");
    c.beta2 = setting("alpha");
  }
  c.gain2 = 1 - c.beta2;
  return c;
}

}  // namespace warploom::ops::optim
