#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "warploom/dist.hpp"
#include "warploom/operand.hpp"
#include "warploom/safetensors.hpp"

// Optimizers that update all of their arrays together, with PyTorch's keywords, defaults and conventions.
//
//     wl::optim::AdamW optimizer({weights, bias}, {.lr = 3e-4});
//     optimizer.step({weights_grad, bias_grad}, {.max_grad_norm = 1.0});
namespace warploom::optim {

/// Hyperparameters by keyword. `betas` is "beta1" and "beta2"; a switch is 0 or 1. Muon's `ns_coefficients` are "ns_a",
/// "ns_b" and "ns_c", and its "adjust_lr_fn" is 0 for "original" and 1 for "match_rms_adamw".
using Settings = std::map<std::string, double, std::less<>>;

/// Parameters whose settings differ from the optimizer's: `{biases, {{"weight_decay", 0}}}`.
struct ParameterGroup {
  std::vector<Array> params;
  Settings settings{};
};

/// The keywords that end every optimizer's options.
struct CommonOptions {
  /// 16-bit parameters are updated in a float32 copy.
  bool master_weights = true;
  /// 16-bit parameters keep no copy, and round up or down at random so that small updates count on average.
  bool stochastic_rounding = false;
  /// Of stochastic rounding.
  std::uint32_t seed = 0;
  /// Gradients are averaged over these processes before each step.
  dist::Group group{};
};

struct StepOptions {
  /// Gradients are divided by this number, or array of one element.
  std::optional<Operand> grad_scale{};
  /// Gradients are scaled down so that their joint 2-norm is at most this.
  std::optional<double> max_grad_norm{};
  /// If any gradient holds an infinity or NaN, nothing changes.
  bool skip_nonfinite = false;
};

/// All that an optimizer has learnt. The arrays are its own, not copies.
struct StateDict {
  std::string optimizer;
  /// For each parameter: "step", "exp_avg" and so on.
  std::vector<NamedArrays> state;
  std::vector<Settings> settings;
  /// How many parameters each group has.
  std::vector<int> group_sizes;
  std::uint32_t seed = 0;
};

/// What the optimizers have in common. One thread at a time may use it.
class Optimizer {
 public:
  /// `name` is "SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB" or "Muon". A setting comes from its group, else
  /// from `defaults`, else is PyTorch's default.
  Optimizer(std::string_view name, const std::vector<ParameterGroup>& groups, const Settings& defaults = {},
            const CommonOptions& options = {});
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  virtual ~Optimizer();

  /// Updates the parameters in place and returns at once. `grads` has an entry for each parameter, group after group,
  /// and is only read. An undefined one skips its parameter and that parameter's step count.
  void step(const std::vector<Array>& grads, const StepOptions& options = {});

  /// Where the parameters and the state are.
  Device device() const;
  /// The first group's learning rate.
  double lr() const;
  /// Sets every group's.
  void set_lr(double lr);
  /// One entry for each group.
  const std::vector<Settings>& settings() const;
  /// Changes some of one group's settings. What decides which state is kept, such as `amsgrad`, cannot change.
  void update_settings(int group, const Settings& changes);

  /// Device scalars, which the next such step overwrites: the gradients' norm before clipping, and whether the step was
  /// skipped (bool). Undefined unless the last step had `max_grad_norm` or `skip_nonfinite`.
  Array grad_norm() const;
  Array skipped() const;

  StateDict state_dict() const;
  /// Copies the state and settings. If they do not fit, throws InvalidArgument and changes nothing.
  void load_state_dict(const StateDict& state);
  /// Writes the parameters, state and settings to one .safetensors file, by rename.
  void save(const std::string& path) const;
  /// Restores them in place. If the file is damaged, newer or for other arrays, throws FileError and changes nothing.
  void load(const std::string& path);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  bool decoupled_weight_decay = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

struct LAMBOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

/// Its parameters are matrices.
struct MuonOptions {
  double lr = 1e-3;
  double weight_decay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  std::array<double, 3> ns_coefficients{3.4445, -4.775, 2.0315};
  double eps = 1e-7;
  int ns_steps = 5;
  /// Or "match_rms_adamw".
  std::string adjust_lr_fn = "original";
  bool maximize = false;
  bool master_weights = true;
  bool stochastic_rounding = false;
  std::uint32_t seed = 0;
  dist::Group group{};
};

/// An optimizer whose kind is given by its options.
template <class Options>
class OptimizerWith final : public Optimizer {
 public:
  explicit OptimizerWith(const std::vector<Array>& params, const Options& options = {})
      : OptimizerWith(std::vector{ParameterGroup{params}}, options) {}
  explicit OptimizerWith(const std::vector<ParameterGroup>& groups, const Options& options = {});
};

using SGD = OptimizerWith<SGDOptions>;
using Adam = OptimizerWith<AdamOptions>;
using AdamW = OptimizerWith<AdamWOptions>;
using RMSprop = OptimizerWith<RMSpropOptions>;
using Adagrad = OptimizerWith<AdagradOptions>;
using LAMB = OptimizerWith<LAMBOptions>;
using Muon = OptimizerWith<MuonOptions>;

}  // namespace warploom::optim
