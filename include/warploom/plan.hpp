#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "warploom/device.hpp"
#include "warploom/dims.hpp"
#include "warploom/scalar.hpp"

// How calls are carried out: seeing the decisions, overriding them, and printing kernels for absent devices.
namespace warploom {

/// A decision that an op took: its variant (named after the op), or a number such as a tile size.
struct PlanChoice {
  std::string name;
  std::string value;
  std::vector<std::string> candidates;
};

/// What one of a kernel's parameters was given.
struct PlannedArgument {
  enum class Kind : std::uint8_t { input, output, number, tensor_map };
  std::string name;
  Kind kind = Kind::number;
  /// The array's, or the one that the number is passed in.
  DType dtype = float32;
  Scalar value{};
  Shape shape{};
  Strides strides{};
  /// Equal for arrays in one buffer.
  std::uintptr_t buffer = 0;
  /// In bytes from the buffer's start to the array's first element.
  std::int64_t offset = 0;
};

struct PlannedLaunch {
  std::string kernel;
  std::int64_t workgroups = 0;
  int workgroup_size = 0;
  int cluster_size = 1;
  int shared_bytes = 0;
  /// In the device's own language; on cpu, the IR.
  std::string source;
  std::vector<PlannedArgument> arguments{};
};

struct Plan {
  std::vector<PlanChoice> choices;
  std::vector<PlannedLaunch> launches;
};

/// Runs `calls` and returns what they chose and launched.
Plan observe_plan(const std::function<void()>& calls);

/// While it lives, this thread's ops take the given choices: {{"matmul", "portable"}, {"softmax.threads", "512"}}.
/// A variant that cannot do the problem, or a value that is no candidate for it, throws Unsupported.
class ForcedPlan {
 public:
  using Choices = std::vector<std::pair<std::string, std::string>>;
  explicit ForcedPlan(Choices choices);
  ~ForcedPlan();
  ForcedPlan(const ForcedPlan&) = delete;
  ForcedPlan& operator=(const ForcedPlan&) = delete;

 private:
  Choices choices_;
  const Choices* previous_;
};

/// A device that needs no hardware: ops plan and print their kernels on it, but nothing runs and nothing can be read.
/// `target` is cuda, hip, metal, vulkan, opencl or wgsl, optionally with an architecture: "cuda:sm_80", "hip:gfx1100".
Device offline_device(std::string_view target);

/// Compiles source for an offline device with the vendor's run-time compiler, and returns its log. Throws CompileError,
/// or Unsupported if that compiler is absent.
std::string compile_offline(Device device, const std::string& source);

}  // namespace warploom
