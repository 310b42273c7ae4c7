#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "warploom/plan.hpp"
#include "warploom/registry.hpp"

// The plans that `tune` has found, and the calls that take them.
namespace warploom::runtime {

struct TunedPlan {
  std::string op;
  /// What a call must have exactly: its arrays' dtypes, ranks and orders, and its parameters but for real numbers.
  std::string form;
  /// What it must come near: its arrays' shapes.
  std::vector<std::vector<std::int64_t>> shapes;
  ForcedPlan::Choices choices{};
};

/// Whether they differ only in letter case and spaces, as they may in a file that was edited by hand.
bool reads_the_same(std::string_view a, std::string_view b);

/// A plan with no choices, which says what this call is.
TunedPlan key_of(const registry::Call& call);
/// The same for an op that is not in the registry. Its lists of integers are shapes.
TunedPlan key_of(std::string_view op, std::span<const registry::Value> arguments);

struct TunableCall {
  TunedPlan key;
  Device device;
};
/// Runs `calls`, and lists the ops that it calls itself, but for those that no tuned plan can reach.
std::vector<TunableCall> list_tunable_calls(const std::function<void()>& calls);

/// While it lives, this thread's ops prefer these choices wherever they are candidates, and take no stored ones.
class PreferredChoices {
 public:
  explicit PreferredChoices(const ForcedPlan::Choices& choices);
  ~PreferredChoices();
  PreferredChoices(const PreferredChoices&) = delete;
  PreferredChoices& operator=(const PreferredChoices&) = delete;

  static bool are_in_force();

 private:
  const ForcedPlan::Choices* previous_;
};

/// Empty if the cache is off.
std::string tuning_directory();
/// Whether any device may have tuned plans.
bool tuning_exists();
/// Whether any device may have one for this op.
bool may_be_tuned(std::string_view op);
/// The choices stored for the nearest problem to this call; null if none is near.
std::shared_ptr<const ForcedPlan::Choices> tuned_choices(const TunableCall& call);
/// Replaces what is stored for this problem. Having no choices says that the default plan is best. Throws FileError.
void store_tuned_choices(const TunableCall& call, const ForcedPlan::Choices& choices);
/// Makes the next call read the files again.
void forget_tuning();

/// The ops for which any file in the folder has choices. Empty, rather than an empty list, if a file is damaged.
std::optional<std::vector<std::string>> read_tuned_ops(const std::string& directory);
/// Warns of a file that is damaged, or is for another format or driver, and gives nothing for it.
std::vector<TunedPlan> read_tuning_file(const std::string& path, const DeviceInfo& device);
void write_tuning_file(const std::string& path, const DeviceInfo& device, const std::vector<TunedPlan>& plans);

}  // namespace warploom::runtime
