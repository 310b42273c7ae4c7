#include "warploom/tune.hpp"

#include <algorithm>
#include <memory>
#include <set>

#include "api/measure.hpp"
#include "api/problems.hpp"
#include "core/hash.hpp"
#include "core/require.hpp"
#include "runtime/tuning.hpp"
#include "warploom/copy.hpp"
#include "warploom/optim.hpp"

namespace warploom {
namespace {

using registry::Call;
using registry::Results;
using Choices = ForcedPlan::Choices;

constexpr double batch_seconds = 0.004;
/// The share of the best time that a plan must get under to lead the search, and of the default's to be kept.
constexpr double leading_share = 0.98;
constexpr double winning_share = 0.96;

Choices with_choice(Choices choices, const std::string& name, const std::string& value) {
  std::erase_if(choices, [&](const auto& choice) { return choice.first == name; });
  choices.emplace_back(name, value);
  return choices;
}

std::string describe(const Choices& choices) {
  std::string text;
  for (const auto& [name, value] : choices) text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  return text;
}

/// Equal for choices that come to the same launches. A user's variant may also differ in its work on the host.
Fingerprint identity_of(const Plan& plan) {
  std::string text;
  for (const PlanChoice& choice : plan.choices) text += choice.name.ends_with(".variant") ? choice.value : "";
  for (const PlannedLaunch& launch : plan.launches) {
    text += fmt::format("{} {} {}", launch.kernel, launch.workgroups, launch.source);
    for (const PlannedArgument& argument : launch.arguments) text += " " + api::describe(argument.value);
  }
  return fingerprint(text);
}

/// A call, in the two ways that the search makes it.
struct Subject {
  std::string description;
  /// Makes fresh copies of whatever the call changes, and gives the call on those.
  std::function<std::function<Results()>()> prepare;
  /// Does nothing but the call.
  std::function<void()> timed;
};

/// On copies, since an op may work in place.
Call with_copies(const Call& call) {
  return api::with_arrays(call, [](const Array& x) { return copy(x); });
}

Subject op_subject(const Call& call) {
  return {api::describe(call), [call] { return [own = with_copies(call)] { return own.op()(own); }; },
          [own = with_copies(call)] { own.op()(own); }};
}

/// The registry's op would make a new optimizer at each call, which takes longer than a step.
Subject optimizer_subject(std::string_view method, const Call& call) {
  optim::StepOptions options{.skip_nonfinite = call.boolean("skip_nonfinite")};
  if (call.has("max_grad_norm")) options.max_grad_norm = call.real("max_grad_norm");
  optim::Settings settings{{"lr", call.real("lr")}};
  // As most people use it. Without, SGD has no state to move.
  if (method == "SGD") settings["momentum"] = 0.9;
  const auto steps_on = [=](const Array& param) {
    const auto optimizer = std::make_shared<optim::Optimizer>(optim::Optimizer(method, {{{param}}}, settings));
    return [=] { optimizer->step({call.array("grad")}, options); };
  };
  const auto prepare = [=] {
    const Array param = copy(call.array("param"));
    return [param, step = steps_on(param)] {
      step();
      step();  // which reads the state that the first wrote
      return Results{param};
    };
  };
  return {api::describe(call), prepare, steps_on(copy(call.array("param")))};
}

/// Coordinate descent: tries each candidate of one choice with the others held, keeps the best, and goes round again
/// until no choice changes. A new variant brings choices of its own, which join the round.
class Search {
 public:
  Search(const Subject& subject, Device device, const TuneOptions& options)
      : subject_(subject), device_(device), options_(options), deadline_(api::seconds_now() + options.seconds) {
    result_.call = subject.description;
    run_once({});  // fills the op's cached tables, whose launches are no part of a plan
    Outcome outcome = run_once({});
    // The call may write each time to the same `out`.
    for (const Array& x : outcome.results) expected_.push_back(x.defined() ? copy(x) : x);
    best_plan_ = std::move(outcome.plan);
    seen_.insert(identity_of(best_plan_));
  }

  TuneResult run() {
    for (bool changed = true; changed;) {
      changed = false;
      for (std::size_t i = 0; i < best_plan_.choices.size(); ++i) {
        const PlanChoice choice = best_plan_.choices[i];
        for (const std::string& value : choice.candidates) {
          if (value != choice.value && has_time()) changed |= consider(with_choice(best_, choice.name, value));
        }
      }
    }
    confirm();
    return result_;
  }

 private:
  struct Outcome {
    Results results;
    Plan plan;
  };

  /// Compiling the default plan may have taken it all, and still one other is tried.
  bool has_time() const { return result_.plans_tried == 0 || api::seconds_now() < deadline_; }

  Outcome run_once(const Choices& choices) const {
    const std::function<Results()> call = subject_.prepare();
    // The pool hands these buffers out again, and an earlier plan's right answer must not pass for this one's.
    for (const Array& x : expected_) {
      if (x.defined()) fill(empty_like(x), 1);
    }
    const runtime::PreferredChoices preferred(choices);
    Outcome outcome;
    outcome.plan = observe_plan([&] { outcome.results = call(); });
    return outcome;
  }

  double time(const Choices& choices, double budget = batch_seconds) const {
    const runtime::PreferredChoices preferred(choices);
    return api::time_batch(device_, subject_.timed, budget);
  }

  /// Returns whether the plan is right, and has become the best.
  bool consider(const Choices& choices) {
    if (!proposed_.insert(std::set(choices.begin(), choices.end())).second) return false;
    if (options_.progress) options_.progress(describe(choices));
    try {
      Outcome outcome = run_once(choices);
      if (!seen_.insert(identity_of(outcome.plan)).second) return false;
      ++result_.plans_tried;
      const CheckResult comparison = api::compare(outcome.results, expected_);
      require(comparison.passed(), "its result differs by {:.2g}, where {:.2g} is allowed", comparison.error,
              comparison.tolerance);
      outcome.results.clear();
      if (!is_faster(choices)) return false;
      best_ = choices;
      best_plan_ = std::move(outcome.plan);
      return true;
    } catch (const Error& error) {
      result_.dropped.push_back(describe(choices) + ": " + error.what());
      return false;
    }
  }

  /// The two take turns, since a device's clock drifts, and the plan must win each turn.
  bool is_faster(const Choices& choices) const {
    constexpr int turns = 2;
    for (int turn = 0; turn < turns; ++turn) {
      if (time(choices) >= leading_share * time(best_)) return false;
    }
    return true;
  }

  /// The fastest of many plans is partly the luckiest, so it is timed afresh against the default.
  void confirm() {
    constexpr int turns = 7;
    std::vector<double> defaults, tuned;
    int wins = 0;
    for (int turn = 0; turn < turns; ++turn) {
      defaults.push_back(time({}, 2 * batch_seconds));
      tuned.push_back(best_.empty() ? defaults.back() : time(best_, 2 * batch_seconds));
      wins += tuned.back() < defaults.back() ? 1 : 0;
    }
    result_.default_seconds = result_.tuned_seconds = api::median(defaults);
    if (wins < turns - 1 || api::median(tuned) > winning_share * result_.default_seconds) return;
    result_.tuned_seconds = api::median(tuned);
    result_.choices = best_;
  }

  const Subject& subject_;
  Device device_;
  const TuneOptions& options_;
  double deadline_;
  Results expected_;
  Choices best_;
  Plan best_plan_;
  std::set<std::set<Choices::value_type>> proposed_;
  std::set<Fingerprint> seen_;
  TuneResult result_;
};

TuneResult search(const Subject& subject, const runtime::TunableCall& call, const TuneOptions& options) {
  const TuneResult result = Search(subject, call.device, options).run();
  if (options.store) runtime::store_tuned_choices(call, result.choices);
  return result;
}

void require_time(const TuneOptions& options) {
  require(options.seconds > 0, "tune: seconds must be positive; got {}", options.seconds);
}

}  // namespace

TuneResult tune(const registry::Op& op, const registry::Problem& problem, const TuneOptions& options) {
  constexpr std::string_view optimizers = "optim.";
  const std::string_view name = op.name();
  const bool is_function = op.definition().is_function;
  require<Unsupported>(is_function || name.starts_with(optimizers),
                       "tune: {} only stands for its kernels, so it cannot be tuned", name);
  require<Unsupported>(name != "optim.Muon", "tune: Muon's time goes into its products, so tune matmul and gemm");
  require_time(options);
  const Device device = api::device_to_try(problem);
  const Call call = api::call_for_timing(op, problem, device);
  if (is_function) return search(op_subject(call), {runtime::key_of(call), device}, options);
  const Subject subject = optimizer_subject(name.substr(optimizers.size()), call);
  return search(subject, runtime::list_tunable_calls(subject.timed).at(0), options);
}

TuneResult added::tune_call(const std::function<Results()>& call, const TuneOptions& options) {
  require_time(options);
  std::vector<runtime::TunableCall> calls;
  bool has_results = false;
  explain([&] { calls = runtime::list_tunable_calls([&] { has_results = !call().empty(); }); });
  require(has_results, "tune: the function must return its arrays; tune an optimizer by name, as \"optim.AdamW\"");
  std::string names;
  for (const runtime::TunableCall& each : calls) names += (names.empty() ? "" : ", ") + each.key.op;
  require(calls.size() == 1, "tune: the function must call one op or fused function that can be tuned, but calls {}",
          calls.empty() ? "none" : names);
  const runtime::TunedPlan& key = calls[0].key;
  api::device_to_try({.device = calls[0].device});
  std::string description = fmt::format("{}({}) on", key.op, key.form);
  for (const std::vector<std::int64_t>& shape : key.shapes) description += fmt::format(" {}", Shape(shape));
  return search({description, [&] { return call; }, call}, calls[0], options);
}

}  // namespace warploom
