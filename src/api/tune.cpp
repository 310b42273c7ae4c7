#include "warploom/tune.hpp"

#include <algorithm>
#include <set>

#include "api/measure.hpp"
#include "api/problems.hpp"
#include "core/hash.hpp"
#include "core/require.hpp"
#include "runtime/tuning.hpp"
#include "warploom/copy.hpp"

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

/// Coordinate descent: tries each candidate of one choice with the others held, keeps the best, and goes round again
/// until no choice changes. A new variant brings choices of its own, which join the round.
class Search {
 public:
  Search(const Call& call, Device device, const TuneOptions& options)
      : call_(call),
        timed_call_(api::with_arrays(call, [](const Array& x) { return copy(x); })),
        device_(device),
        options_(options),
        deadline_(api::seconds_now() + options.seconds) {
    result_.call = api::describe(call);
    run_once({});  // fills the op's cached tables, whose launches are no part of a plan
    Outcome outcome = run_once({});
    expected_ = std::move(outcome.results);
    best_plan_ = std::move(outcome.plan);
    seen_.insert(identity_of(best_plan_));
  }

  TuneResult run() {
    for (bool changed = true; changed;) {
      changed = false;
      for (std::size_t i = 0; i < best_plan_.choices.size(); ++i) {
        const PlanChoice choice = best_plan_.choices[i];
        for (const std::string& value : choice.candidates) {
          if (value != choice.value && api::seconds_now() < deadline_)
            changed |= consider(with_choice(best_, choice.name, value));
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

  /// On copies, since an op may work in place.
  Outcome run_once(const Choices& choices) const {
    const Call fresh = api::with_arrays(call_, [](const Array& x) { return copy(x); });
    // The pool hands these buffers out again, and an earlier plan's right answer must not pass for this one's.
    for (const Array& x : expected_) {
      if (x.defined()) fill(empty_like(x), 1);
    }
    const runtime::PreferredChoices preferred(choices);
    Outcome outcome;
    outcome.plan = observe_plan([&] { outcome.results = call_.op()(fresh); });
    return outcome;
  }

  double time(const Choices& choices, double budget = batch_seconds) const {
    const runtime::PreferredChoices preferred(choices);
    const auto work = [&] { call_.op()(timed_call_); };
    return api::time_batch(device_, work, budget);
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

  Call call_;
  Call timed_call_;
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

}  // namespace

TuneResult tune(const registry::Op& op, const registry::Problem& problem, const TuneOptions& options) {
  require<Unsupported>(op.definition().is_function, "tune: {} only stands for its kernels, so it cannot be tuned",
                       op.name());
  require(options.seconds > 0, "tune: seconds must be positive; got {}", options.seconds);
  const Device device = api::device_to_try(problem);
  const Call call = api::call_for_timing(op, problem, device);
  const TuneResult result = Search(call, device, options).run();
  if (options.store) runtime::store_tuned_choices(call, device, result.choices);
  return result;
}

}  // namespace warploom
