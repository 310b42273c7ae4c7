#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>

#include "warploom/device.hpp"

// Every decision that affects only speed goes through here, so that it can be explained, and forced by tests and
// benchmarks (warploom/plan.hpp). With nothing forced or observed, a choice costs one thread-local load.
namespace warploom::runtime {

/// Returns `preferred` unless another is forced. Each candidate must give a right result for the problem at hand.
/// Names start with the op's: "softmax.threads".
int choose(std::string_view name, int preferred, std::span<const int> candidates);
inline int choose(std::string_view name, int preferred, std::initializer_list<int> candidates) {
  return choose(name, preferred, std::span(candidates.begin(), candidates.size()));
}

/// One way to do an op.
template <class Problem>
struct Variant {
  std::string_view name;
  /// Whether it gives a right result for this problem on this device.
  bool (*accepts)(const Problem&, const DeviceInfo&);
  void (*run)(const Problem&);
  /// Whether it is also a good choice; null for always. A variant that accepts but does not suit runs only if forced,
  /// or if no other suits.
  bool (*suits)(const Problem&, const DeviceInfo&) = nullptr;
};

struct Candidate {
  std::string_view name;
  bool accepts = false;
  bool suits = false;
};
/// The position of the variant to run. Throws Unsupported if none accepts.
std::size_t choose_variant(std::string_view op, Device device, std::span<const Candidate> candidates);

/// Runs the first variant that accepts and suits the problem: list the most specialised first and the portable one
/// last.
template <class Problem, std::size_t Count>
void dispatch(std::string_view op, Device device, const Variant<Problem> (&variants)[Count], const Problem& problem) {
  const DeviceInfo& info = device.info();
  Candidate candidates[Count];
  for (std::size_t i = 0; i < Count; ++i) {
    const Variant<Problem>& variant = variants[i];
    const bool accepts = variant.accepts(problem, info);
    candidates[i] = {variant.name, accepts, accepts && (variant.suits == nullptr || variant.suits(problem, info))};
  }
  variants[choose_variant(op, device, candidates)].run(problem);
}

/// Runs host code in a kernel's place, on a device with `host_memory`. `work` owns the arrays that it uses.
void launch_on_host(std::string_view name, const std::function<void()>& work);

}  // namespace warploom::runtime
