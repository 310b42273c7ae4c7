#include "core/require.hpp"
#include "ops/optim/checkpoint.hpp"
#include "ops/optim/stepper.hpp"
#include "runtime/recording.hpp"
#include "warploom/copy.hpp"
#include "warploom/optim.hpp"

namespace warploom::optim {

using namespace ops::optim;

namespace {

/// Refuses settings under which other planes would be kept.
void require_same_planes(Method method, int group, const Settings& before, const Settings& after) {
  const Streams changed = kept_planes(method, before, float32, false) ^ kept_planes(method, after, float32, false);
  for (int plane = 0; plane < plane_count; ++plane) {
    require(!has(changed, plane),
            "{}: these settings would change whether group {} keeps '{}', which is fixed when the optimizer is made",
            to_string(method), group, plane_name(method, plane));
  }
}

void require_fitting_state(std::string_view op, std::size_t index, const NamedArrays& own, const NamedArrays& given) {
  for (const auto& [name, array] : given) {
    require(own.contains(name), "{}: the state has '{}' for parameter {}, which this optimizer does not keep", op, name,
            index);
  }
  for (const auto& [name, array] : own) {
    const auto found = given.find(name);
    require(found != given.end() && found->second.defined(), "{}: the state lacks '{}' for parameter {}", op, name,
            index);
    const Array& x = found->second;
    require(x.shape() == array.shape() && x.dtype() == array.dtype(),
            "{}: '{}' of parameter {} must be {} {}, but is {} {}", op, name, index, array.dtype(), array.shape(),
            x.dtype(), x.shape());
  }
}

}  // namespace

struct Optimizer::Parts {
  Stepper stepper;
  std::vector<Settings> settings;
  std::vector<int> group_sizes;

  Method method() const { return stepper.method(); }

  /// The settings of `state`, once it is known to be for an optimizer like this one.
  std::vector<Settings> fitting_settings(const StateDict& state) const {
    const std::string_view op = to_string(method());
    require(state.optimizer == op, "{}: the state is that of {}", op, state.optimizer);
    require(state.settings.size() == settings.size() && state.group_sizes.size() == settings.size(),
            "{}: the optimizer has {} parameter groups, but the state has {}", op, settings.size(),
            state.settings.size());
    std::vector<Settings> result;
    for (std::size_t group = 0; group < settings.size(); ++group) {
      require(state.group_sizes[group] == group_sizes[group],
              "{}: group {} has {} parameters, but in the state it has {}", op, group, group_sizes[group],
              state.group_sizes[group]);
      result.push_back(changed_settings(method(), settings[group], state.settings[group]));
      require_same_planes(method(), static_cast<int>(group), settings[group], result.back());
    }
    return result;
  }

  void set_settings(std::vector<Settings> all) {
    stepper.set_settings(all);
    settings = std::move(all);
  }

  std::vector<Array> params() const {
    std::vector<Array> result;
    for (const Member& member : stepper.members()) result.push_back(member.param);
    return result;
  }
};

Optimizer::Optimizer(std::string_view name, const std::vector<ParameterGroup>& groups, const Settings& defaults,
                     const CommonOptions& options) {
  const Method method = parse_method(name);
  const Settings common = changed_settings(method, default_settings(method), defaults);
  std::vector<Settings> settings;
  std::vector<int> sizes;
  std::vector<Member> members;
  for (const ParameterGroup& group : groups) {
    for (const Array& x : group.params) members.push_back({.param = x, .group = static_cast<int>(settings.size())});
    settings.push_back(changed_settings(method, common, group.settings));
    sizes.push_back(static_cast<int>(group.params.size()));
  }
  check_parameters(method, members);

  std::vector<Streams> planes;
  for (Member& member : members) {
    const DType dtype = member.param.dtype();
    member.stochastic = options.stochastic_rounding && is_half(dtype);
    planes.push_back(kept_planes(method, settings[member.group], dtype, options.master_weights && !member.stochastic));
  }
  allocate_planes(members, planes);
  for (const Member& member : members) {
    const double initial = initial_value(settings[member.group], second_moment);
    if (initial != 0) fill(member.planes[second_moment], initial);
    if (member.planes[master].defined()) member.planes[master].assign(member.param);
  }
  parts_ = std::make_unique<Parts>(
      Parts{Stepper(method, std::move(members), settings, options.seed, options.group), settings, sizes});
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::step(const std::vector<Array>& grads, const StepOptions& options) {
  parts_->stepper.step(grads, {options});
}

Device Optimizer::device() const { return parts_->stepper.members().front().param.device(); }

double Optimizer::lr() const { return parts_->settings.front().at("lr"); }

void Optimizer::set_lr(double lr) {
  runtime::refuse_while_recording("change an optimizer's settings");
  std::vector<Settings> all = parts_->settings;
  for (Settings& settings : all) settings = changed_settings(parts_->method(), std::move(settings), {{"lr", lr}});
  parts_->set_settings(std::move(all));
}

const std::vector<Settings>& Optimizer::settings() const { return parts_->settings; }

void Optimizer::update_settings(int group, const Settings& changes) {
  runtime::refuse_while_recording("change an optimizer's settings");
  std::vector<Settings>& all = parts_->settings;
  const Method method = parts_->method();
  require(group >= 0 && group < std::ssize(all), "{}: there is no group {} among {}", to_string(method), group,
          all.size());
  Settings changed = changed_settings(method, all[group], changes);
  require_same_planes(method, group, all[group], changed);
  parts_->stepper.set_settings({&changed, 1}, group);
  all[group] = std::move(changed);
}

Array Optimizer::grad_norm() const { return parts_->stepper.grad_norm(); }
Array Optimizer::skipped() const { return parts_->stepper.skipped(); }

StateDict Optimizer::state_dict() const {
  const Stepper& stepper = parts_->stepper;
  StateDict result{std::string(to_string(stepper.method())), {}, parts_->settings, parts_->group_sizes, stepper.seed()};
  const Array counts = stepper.step_counts();
  for (const Member& member : stepper.members()) {
    NamedArrays state{{"step", counts.select(0, std::ssize(result.state))}};
    for (int plane = 0; plane < plane_count; ++plane) {
      if (member.planes[plane].defined()) state.emplace(plane_name(stepper.method(), plane), member.planes[plane]);
    }
    result.state.push_back(std::move(state));
  }
  return result;
}

void Optimizer::load_state_dict(const StateDict& state) {
  runtime::refuse_while_recording("load an optimizer's state");
  std::vector<Settings> settings = parts_->fitting_settings(state);
  const StateDict own = state_dict();
  require(state.state.size() == own.state.size(), "{}: the optimizer has {} parameters, but the state has {}",
          own.optimizer, own.state.size(), state.state.size());
  for (std::size_t i = 0; i < own.state.size(); ++i)
    require_fitting_state(own.optimizer, i, own.state[i], state.state[i]);
  for (std::size_t i = 0; i < own.state.size(); ++i) {
    for (const auto& [name, array] : own.state[i]) array.assign(state.state[i].at(name).to(array.device()));
  }
  parts_->set_settings(std::move(settings));
  parts_->stepper.set_seed(state.seed);
}

void Optimizer::save(const std::string& path) const { write_checkpoint(path, parts_->params(), state_dict()); }

void Optimizer::load(const std::string& path) {
  runtime::refuse_while_recording("load an optimizer's state");
  const Checkpoint checkpoint(path);
  std::vector<Settings> settings;
  try {
    settings = parts_->fitting_settings(checkpoint.header());
  } catch (const InvalidArgument& error) {
    fail<FileError>("load: {} is for another optimizer. {}", path, error.what());
  }
  checkpoint.read_into(parts_->params(), state_dict());
  parts_->set_settings(std::move(settings));
  parts_->stepper.set_seed(checkpoint.header().seed);
}

namespace {

struct Choice {
  std::string_view name;
  Settings settings;
};

Choice choice_of(const SGDOptions& o) {
  return {"SGD", {{"momentum", o.momentum}, {"dampening", o.dampening}, {"nesterov", o.nesterov}}};
}

Choice choice_of(const AdamOptions& o) {
  return {"Adam",
          {{"beta1", o.betas[0]},
           {"beta2", o.betas[1]},
           {"eps", o.eps},
           {"amsgrad", o.amsgrad},
           {"decoupled_weight_decay", o.decoupled_weight_decay}}};
}

Choice choice_of(const AdamWOptions& o) {
  return {"AdamW", {{"beta1", o.betas[0]}, {"beta2", o.betas[1]}, {"eps", o.eps}, {"amsgrad", o.amsgrad}}};
}

Choice choice_of(const RMSpropOptions& o) {
  return {"RMSprop", {{"alpha", o.alpha}, {"eps", o.eps}, {"momentum", o.momentum}, {"centered", o.centered}}};
}

Choice choice_of(const AdagradOptions& o) {
  return {"Adagrad",
          {{"lr_decay", o.lr_decay}, {"initial_accumulator_value", o.initial_accumulator_value}, {"eps", o.eps}}};
}

Choice choice_of(const LAMBOptions& o) {
  return {"LAMB", {{"beta1", o.betas[0]}, {"beta2", o.betas[1]}, {"eps", o.eps}}};
}

Choice choice_of(const MuonOptions& o) {
  require(o.adjust_lr_fn == "original" || o.adjust_lr_fn == "match_rms_adamw",
          "Muon: adjust_lr_fn must be 'original' or 'match_rms_adamw', but is '{}'", o.adjust_lr_fn);
  const auto [a, b, c] = o.ns_coefficients;
  return {"Muon",
          {{"momentum", o.momentum},
           {"nesterov", o.nesterov},
           {"ns_a", a},
           {"ns_b", b},
           {"ns_c", c},
           {"eps", o.eps},
           {"ns_steps", o.ns_steps},
           {"adjust_lr_fn", o.adjust_lr_fn != "original"}}};
}

template <class Options>
Optimizer make_optimizer(const std::vector<ParameterGroup>& groups, const Options& o) {
  Choice choice = choice_of(o);
  choice.settings.insert({{"lr", o.lr}, {"weight_decay", o.weight_decay}, {"maximize", o.maximize}});
  return {choice.name, groups, choice.settings, {o.master_weights, o.stochastic_rounding, o.seed, o.group}};
}

}  // namespace

template <class Options>
OptimizerWith<Options>::OptimizerWith(const std::vector<ParameterGroup>& groups, const Options& options)
    : Optimizer(make_optimizer(groups, options)) {}

template class OptimizerWith<SGDOptions>;
template class OptimizerWith<AdamOptions>;
template class OptimizerWith<AdamWOptions>;
template class OptimizerWith<RMSpropOptions>;
template class OptimizerWith<AdagradOptions>;
template class OptimizerWith<LAMBOptions>;
template class OptimizerWith<MuonOptions>;

}  // namespace warploom::optim
