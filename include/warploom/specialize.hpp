#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "warploom/plan.hpp"
#include "warploom/registry.hpp"

// An op's kernels for one problem, with no data and no device.
//
//     wl::registry::get("sum").specialize({.dtype = wl::float16, .shapes = {{512, 512}}}).source("wgsl");
namespace warploom::registry {

/// A row-major array, without its elements.
struct ArrayForm {
  ArrayForm(std::initializer_list<std::int64_t> lengths) : shape(lengths) {}
  ArrayForm(const Shape& lengths, std::optional<DType> own_dtype = {}) : shape(lengths), dtype(own_dtype) {}

  Shape shape;
  /// Left out, it is the example's if that names one, else the problem's.
  std::optional<DType> dtype;
  /// Left empty, it is for the op's next array.
  std::string parameter;
};

/// A call, with forms in place of its arrays. What is left out comes from the op's example.
struct Problem {
  /// Of the arrays, or of the result if the op takes none. float32 by default.
  std::optional<DType> dtype{};
  std::vector<ArrayForm> shapes{};
  std::vector<std::pair<std::string, Value>> parameters{};
  /// For `specialize` it may be an offline device, and is by default the offline cuda one; a real one runs the op once.
  /// For `tune`, `check` and `bench` it is by default the default device.
  OptionalDevice device{};
};

/// Reads "512x512" or "64:int32".
ArrayForm parse_form(std::string_view text);
/// Reads assignments such as "x=512x512" and "axis=0". A number for an operand needs a point or a sign: "b=2.0".
Problem parse_problem(const Op& op, const std::vector<std::string>& assignments);

/// What an op launches on one device. The sizes are the greatest among its launches.
struct TargetMetadata {
  std::string target;
  /// Why the target cannot do the problem; empty if it can.
  std::string unsupported{};
  std::vector<std::string> kernels{};
  int workgroup_size = 0;
  int shared_bytes = 0;
  bool uses_tensor_cores = false;
  std::vector<PlanChoice> choices{};
};

/// Its own fields are for the problem's device.
struct Metadata : TargetMetadata {
  Bound bound = Bound::memory;
  /// For cuda, hip, opencl, wgsl, metal and vulkan.
  std::vector<TargetMetadata> targets{};
};

class Specialization {
 public:
  const Op& op() const { return *op_; }
  /// With the example's parts filled in.
  const Problem& problem() const { return problem_; }
  Metadata metadata() const;

  // `target` is as for `offline_device`; left empty, it means the problem's device.

  /// Each launch's source compiles alone, and starts with the grid, the arguments' values and the buffers' sizes.
  Plan plan(std::string_view target = {}) const;
  /// Those sources, one after another.
  std::string source(std::string_view target = {}) const;

 private:
  friend class Op;
  Specialization(const Op& op, Problem problem) : op_(&op), problem_(std::move(problem)) {}

  const Op* op_;
  Problem problem_;
};

/// "memory", "compute" or "balanced".
std::string_view to_string(Bound bound);

}  // namespace warploom::registry

namespace warploom {

/// What `calls` would choose and launch. Nothing runs, so as under `capture` it cannot read an array.
Plan explain(const std::function<void()>& calls);
/// A line for each choice and each launch.
std::string to_string(const Plan& plan);

}  // namespace warploom
