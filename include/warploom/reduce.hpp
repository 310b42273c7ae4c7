#pragma once

#include <optional>

#include "warploom/array.hpp"

// Reductions over any axes. They finish on the device, repeat bit for bit, and propagate NaN.
namespace warploom {

/// One axis, a list of them, or if left out all. A negative axis counts from the end.
class ReducedAxes {
 public:
  ReducedAxes() = default;
  ReducedAxes(std::int64_t axis) : axes_(Dims{axis}) {}
  ReducedAxes(std::initializer_list<std::int64_t> axes) : axes_(Dims(axes)) {}
  ReducedAxes(const Dims& axes) : axes_(axes) {}

  const std::optional<Dims>& listed() const { return axes_; }

 private:
  std::optional<Dims> axes_;
};

struct ReduceOptions {
  ReducedAxes axis{};
  bool keepdims = false;
  Array out{};
};

struct VarianceOptions {
  ReducedAxes axis{};
  bool keepdims = false;
  /// The divisor is the count less this.
  double correction = 0;
  Array out{};
};

struct NormOptions {
  ReducedAxes axis{};
  bool keepdims = false;
  /// 1, 2 or infinity.
  double ord = 2;
  Array out{};
};

/// Bools and integers add up in int64.
Array sum(const Array& x, const ReduceOptions& options = {});
/// Here and in `logsumexp`, `var`, `std` and `norm`, bools and integers give float32.
Array mean(const Array& x, const ReduceOptions& options = {});
Array min(const Array& x, const ReduceOptions& options = {});
Array max(const Array& x, const ReduceOptions& options = {});
/// The int64 row-major position, among the reduced axes, of the first NaN or else the first extreme.
Array argmin(const Array& x, const ReduceOptions& options = {});
Array argmax(const Array& x, const ReduceOptions& options = {});
Array any(const Array& x, const ReduceOptions& options = {});
Array all(const Array& x, const ReduceOptions& options = {});
Array logsumexp(const Array& x, const ReduceOptions& options = {});
Array var(const Array& x, const VarianceOptions& options = {});
Array std(const Array& x, const VarianceOptions& options = {});
/// The reduced axes are taken as one vector. Overflows or underflows only if the norm itself does.
Array norm(const Array& x, const NormOptions& options = {});

}  // namespace warploom
