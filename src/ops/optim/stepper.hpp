#pragma once

#include <memory>
#include <span>

#include "ops/optim/array_set.hpp"
#include "ops/optim/checks.hpp"
#include "ops/optim/kernels.hpp"
#include "ops/optim/lamb_holding.hpp"
#include "runtime/access.hpp"

namespace warploom::ops::optim {

struct StepRequest : warploom::optim::StepOptions {
  /// One float32 that is not 0 if the step must be skipped, as PyTorch's GradScaler gives.
  Array veto{};
  /// Where the members are shards of larger arrays: replaces each of these 2-norms by that over all the shards.
  std::function<void(const Array& norms)> join_shards{};
};

/// Takes steps on parameters and state that others own. optim::Optimizer and warploom.torch are both built on it.
class Stepper {
 public:
  /// The members have passed `check_parameters`.
  Stepper(Method method, std::vector<Member> members, const std::vector<Settings>& settings, std::uint32_t seed,
          dist::Group group);

  void step(std::span<const Array> grads, const StepRequest& request);
  /// For gradients that have their parameters' dtypes, lie as the state does, and overlap no parameter. Not for Muon.
  void step(std::span<const std::int64_t> grad_addresses, const StepRequest& request);

  /// For groups from `first_group` on. The settings are valid, and keep the planes that the members have.
  void set_settings(std::span<const Settings> settings, int first_group = 0);
  void set_seed(std::uint32_t seed) { seed_ = seed; }
  std::uint32_t seed() const { return seed_; }
  Method method() const { return method_; }
  const std::vector<Member>& members() const { return arrays_->members(); }

  bool had_gradient(std::size_t member) const { return arrays_->presence()[member] == '1'; }
  /// int32, one for each member.
  Array step_counts() const;
  Array grad_norm() const;
  Array skipped() const;

 private:
  /// A guard and its arguments.
  struct Scaling {
    GuardSpec spec{};
    kernel::Arguments arguments{1.0};
  };

  void prepare_averaging();
  /// A short cut for the usual step, which looks at each gradient once. False, with nothing done, for any other.
  bool give_plain_gradients(ArraySet& arrays, std::span<const Array> grads);
  /// Only Muon needs `grads`.
  void run(const StepRequest& request, std::span<const Array> grads,
           const std::function<void(ArraySet&)>& give_gradients);
  Scaling given_scaling(const StepRequest& request);
  /// Returns the means.
  std::vector<Array> average(const Scaling& scaling);
  Scaling measure(const Scaling& scaling, const StepRequest& request, bool skip_nonfinite);
  /// Returns the ratios.
  Array update_lamb_moments(const Scaling& scaling, const StepRequest& request);
  void update(const Scaling& scaling, const StepRequest& request);
  void update_muon(std::span<const Array> grads, const Scaling& scaling);

  kernel::Arguments judge_arguments(int tiles, const Scaling& scaling, double max_norm, bool skip_nonfinite) const;
  void judge(const Array& norms, const Scaling& scaling, const kernel::Arguments& arguments) const;
  Array scratch(std::int64_t length) const;
  void warn_if_ranks_differ() const;

  Method method_;
  Device device_;
  DType real_ = float32;
  std::uint32_t seed_;
  ParameterChecks parameters_;
  std::unique_ptr<ArraySet> arrays_;
  Array counts_;
  Array arrivals_;
  Array numbers_;
  Array skipped_;
  bool measured_ = false;
  std::map<int, Array> tile_starts_;
  std::optional<HoldingLamb> holding_;
  std::vector<Settings> settings_;
  /// Muon's members once more, with their directions for gradients.
  std::unique_ptr<ArraySet> directed_;

  // Only with several ranks: the first plane of `packer_` takes the gradients, and lies in `buckets_`.
  dist::Group group_;
  std::unique_ptr<ArraySet> packer_;
  std::vector<Array> buckets_;
  std::string description_;
  bool compared_values_ = false;
  /// For each member, outside a capture.
  std::vector<bool> has_stepped_;
  /// For each member, its parameter's storage if the owner has to hear of writes; otherwise null.
  std::vector<runtime::Storage*> lent_;
};

}  // namespace warploom::ops::optim
