#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "ops/reduce/walk.hpp"
#include "ops/rows/traced.hpp"
#include "warploom/operand.hpp"

// The row engine: runs a traced function whose reductions share their axes, in one kernel where a line fits on the
// chip. Softmax, the norms, their gradients and fused functions are its callers.
//
// traced.hpp has what such a function is written with, program.hpp splits it into stages, kernel.cpp is the kernel,
// and plans.cpp chooses where lines wait between stages.
namespace warploom::ops::rows {

struct Program;
enum class Extent : std::uint8_t;

/// The names under which a plan's numbers can be forced.
struct ChoiceNames {
  std::string_view threads = "rows.threads";
  std::string_view height = "rows.height";
  std::string_view unroll = "rows.unroll";
  std::string_view cluster = "rows.cluster";
};

struct RowCall {
  /// Also chooses the variant in a forced plan.
  std::string_view op;
  /// Numbers, and arrays that broadcast to `shape`.
  std::span<const Operand> operands;
  /// One for each result, or undefined to skip it. One of `shape` gets a value for each element, and one with length 1
  /// along `axes` a value for each line. Along any other axis that it lacks, the values are summed. An output overlaps
  /// no operand, unless both have `shape` and the same elements and nothing is summed.
  std::span<const Array> outputs;
  Shape shape;
  reduce::AxisSet axes;
  ChoiceNames choices{};
  /// If given, it does all of the call in host code, as the variant "host".
  std::function<void()> on_host{};
};

/// Whether an operand is one value all along each line. Where lines have one element, only a number is.
bool is_per_line(const Operand& operand, const Shape& shape, reduce::AxisSet axes);
/// `shape` with length 1 along `axes`.
Shape line_shape(Shape shape, reduce::AxisSet axes);

/// A function traced for one device and list of argument types.
class RowFunction {
 public:
  /// Refuses variables and control flow.
  RowFunction(Device device, lang::Outline outline);

  const lang::Outline& outline() const { return *outline_; }
  void run(const RowCall& call) const;

 private:
  Device device_;
  std::shared_ptr<const lang::Outline> outline_;
  mutable std::mutex mutex_;
  /// By the extents of the arguments and then of the results.
  mutable std::map<std::vector<Extent>, std::shared_ptr<const Program>> programs_;
};

/// An op's definition, and its traces so far.
class RowOp {
 public:
  explicit RowOp(kernel::Function::Definition definition) : definition_(std::move(definition)) {}
  void run(const RowCall& call) const;

 private:
  kernel::Function::Definition definition_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<const runtime::Context*, std::vector<kernel::ValueType>>, RowFunction> traces_;
};

/// Refuses an argument that is not real floating point on a device that can compute with it.
void require_floating(std::string_view op, std::string_view name, const Array& x);

/// A fresh array of as many axes as x, which lie in memory in the same order.
Array empty_in_order_of(const Array& x, const Shape& shape, DType dtype);
/// Likewise for the first operand whose shape is `whole`; row-major if there is none.
Array empty_beside(Device device, std::span<const Operand> operands, const Shape& whole, const Shape& shape,
                   DType dtype);

}  // namespace warploom::ops::rows
