#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "module.hpp"
#include "warploom/expr.hpp"
#include "warploom/operand.hpp"

// Unfused, `2**-bits` or `1 - beta` is Python's own arithmetic, whose integers never overflow and whose reals are
// doubles. So a fused function leaves operators between numbers to Python too: each is a step that every call repeats
// on the host, and whose result is one more argument of the kernel. Call all of this with the GIL held.
namespace warploom::python {

/// `number`, which `if_scalar` made of `object`; but an integer from 2^63 to 2^64 - 1, which that rounds to a real,
/// with all its bits. For a number that is to meet uint64.
Scalar with_64_bits(nb::handle object, Scalar number);

struct HostStep {
  /// The second operand is None for a unary step.
  using Apply = std::function<nb::object(nb::handle, nb::handle)>;
  /// An argument or an earlier step's result, by its place among them all; else a constant.
  struct Source {
    int place = -1;
    nb::object constant{};
  };
  /// Equal for two steps that compute the same.
  std::string key;
  Apply apply;
  Source left;
  Source right;
};

/// Those that tracing has found so far. They only grow.
using HostSteps = std::deque<HostStep>;

/// The numbers of one call.
class HostNumbers {
 public:
  HostNumbers(HostSteps& steps, nb::handle arguments) : steps_(steps), arguments_(arguments) {}

  /// Appends the steps' results to `operands` and runs `call`; once more, if its trace found new steps.
  void run(std::vector<Operand>& operands, const std::function<void()>& call);
  /// Calls the function on the traced arguments. `elements` has one for each of `run`'s operands.
  nb::object trace(nb::handle function, std::span<const Expr> elements);

  /// The traced result of a step, if this thread is in `trace` and both operands are numbers that the host knows; else
  /// a null object. `name` tells `apply` from others.
  static nb::object step(std::string_view name, const HostStep::Apply& apply, nb::handle left, nb::handle right);
  /// Likewise for the Python operator that stands for this op.
  static nb::object operate(std::string_view op, nb::handle left, nb::handle right = nb::none());

 private:
  /// Brings `results_` up to date with the steps.
  void evaluate();
  Scalar to_scalar(nb::handle result) const;
  nb::object value(const HostStep::Source& source) const;
  std::optional<HostStep::Source> source_of(nb::handle object) const;

  HostSteps& steps_;
  nb::handle arguments_;
  std::vector<nb::object> results_;
  /// While tracing: the `wl.Expr` of each argument and step.
  std::vector<nb::object> traced_;
  bool may_add_steps_ = true;
  bool has_uint64_ = false;
};

/// Python's `operator`. It is first called when the module loads, since nothing can be imported while Python exits.
nb::handle operator_module();

}  // namespace warploom::python
