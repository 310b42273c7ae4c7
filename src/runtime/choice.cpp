#include "runtime/choice.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"
#include "runtime/choice_names.hpp"
#include "runtime/observer.hpp"
#include "runtime/tuning.hpp"

namespace warploom {
namespace {

struct Overseers {
  const ForcedPlan::Choices* forced = nullptr;
  const ForcedPlan::Choices* preferred = nullptr;
  Plan* observed = nullptr;
};
thread_local Overseers overseers;

bool is_overseen() { return overseers.forced != nullptr || overseers.observed != nullptr || logging(); }

/// What tuning prefers for this choice, or null.
const std::string* tuned_value(std::string_view name) {
  if (overseers.preferred == nullptr) return nullptr;
  for (const auto& [tuned_name, value] : *overseers.preferred) {
    if (runtime::reads_the_same(tuned_name, name)) return &value;
  }
  return nullptr;
}

/// Applies what is forced and reports the outcome; returns its position among the candidates.
std::size_t settle(PlanChoice choice) {
  std::string listed;
  for (const std::string& candidate : choice.candidates) listed.append(listed.empty() ? "" : ", ").append(candidate);
  if (overseers.forced != nullptr) {
    for (const auto& [name, value] : *overseers.forced) {
      if (name == choice.name) choice.value = value;
    }
  }
  const auto found = std::find(choice.candidates.begin(), choice.candidates.end(), choice.value);
  require<Unsupported>(found != choice.candidates.end(),
                       "{}: {} was forced, but for this problem and device the candidates are {}", choice.name,
                       choice.value, listed);
  const auto position = static_cast<std::size_t>(found - choice.candidates.begin());
  if (logging()) log_line(fmt::format("{} = {} (of {})", choice.name, choice.value, listed));
  if (overseers.observed != nullptr) overseers.observed->choices.push_back(std::move(choice));
  return position;
}

void warn_if_unknown(std::string_view name) {
  const auto distance = [&](std::string_view known) { return edit_distance(name, known); };
  const std::vector<std::string_view>& known = runtime::choice_names();
  if (name.starts_with("user.") || name.ends_with(".variant") || std::ranges::find(known, name) != known.end()) return;
  const auto nearest = std::ranges::min_element(known, {}, distance);
  // Users' own kernels make these choices too, under names of their own.
  const bool may_be_users = name.ends_with(".tile") || name.ends_with(".pipeline") || name.ends_with(".tma") ||
                            name.ends_with(".portable_tile");
  if (may_be_users && distance(*nearest) > 1) return;
  warn(fmt::format("forced_plan: no op makes a choice named '{}', so it has no effect; did you mean '{}'?", name,
                   *nearest));
}

}  // namespace

ForcedPlan::ForcedPlan(Choices choices) : previous_(overseers.forced) {
  for (const auto& [name, value] : choices) warn_if_unknown(name);
  if (previous_ != nullptr) choices_ = *previous_;
  choices_.insert(choices_.end(), choices.begin(), choices.end());
  overseers.forced = &choices_;
}

ForcedPlan::~ForcedPlan() { overseers.forced = previous_; }

Plan observe_plan(const std::function<void()>& calls) {
  struct Restore {
    Plan* outer;
    ~Restore() { overseers.observed = outer; }
  };
  Plan plan;
  const Restore restore{std::exchange(overseers.observed, &plan)};
  calls();
  return plan;
}

namespace runtime {

PreferredChoices::PreferredChoices(const ForcedPlan::Choices& choices)
    : previous_(std::exchange(overseers.preferred, &choices)) {}
PreferredChoices::~PreferredChoices() { overseers.preferred = previous_; }
bool PreferredChoices::are_in_force() { return overseers.preferred != nullptr; }

Plan* observed_plan() { return overseers.observed; }
bool choices_are_free() { return !is_overseen() && overseers.preferred == nullptr; }

int choose(std::string_view name, int preferred, std::span<const int> candidates) {
  if (const std::string* tuned = tuned_value(name)) {
    const auto found = std::find_if(candidates.begin(), candidates.end(),
                                    [&](int n) { return reads_the_same(std::to_string(n), *tuned); });
    if (found != candidates.end()) preferred = *found;
  }
  if (!is_overseen()) return preferred;
  std::vector<int> values;
  const auto add_once = [&](int value) {
    if (std::find(values.begin(), values.end(), value) == values.end()) values.push_back(value);
  };
  std::for_each(candidates.begin(), candidates.end(), add_once);
  add_once(preferred);
  PlanChoice choice{std::string(name), std::to_string(preferred), {}};
  for (const int value : values) choice.candidates.push_back(std::to_string(value));
  return values[settle(std::move(choice))];
}

std::size_t choose_variant(std::string_view op, Device device, std::span<const Candidate> candidates) {
  auto best = std::find_if(candidates.begin(), candidates.end(), [](const Candidate& c) { return c.suits; });
  if (best == candidates.end())
    best = std::find_if(candidates.begin(), candidates.end(), [](const Candidate& c) { return c.accepts; });
  require<Unsupported>(best != candidates.end(), "{}: no variant can do this problem on {}", op, device);
  if (const std::string* tuned = tuned_value(op)) {
    const auto found = std::find_if(candidates.begin(), candidates.end(),
                                    [&](const Candidate& c) { return c.accepts && reads_the_same(c.name, *tuned); });
    if (found != candidates.end()) best = found;
  }
  if (!is_overseen()) return best - candidates.begin();

  PlanChoice choice{std::string(op), std::string(best->name), {}};
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (!candidates[i].accepts) continue;
    choice.candidates.emplace_back(candidates[i].name);
    positions.push_back(i);
  }
  return positions[settle(std::move(choice))];
}

}  // namespace runtime
}  // namespace warploom
