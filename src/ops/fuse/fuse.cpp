#include "warploom/fuse.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/require.hpp"
#include "lang/trace.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/number_limits.hpp"
#include "ops/reduce/engine.hpp"
#include "runtime/op_entry.hpp"

namespace warploom {
namespace {

using ops::reduce::Kind;
using ops::reduce::Reduction;

struct Signature {
  const runtime::Context* device = nullptr;
  std::vector<kernel::ValueType> arguments;
  auto operator<=>(const Signature&) const = default;
};

struct Trace {
  kernel::Function function;
  std::optional<Reduction> reduction;
  std::vector<ops::NumberLimit> limits;
};

Signature signature_of(Device device, std::span<const Operand> operands) {
  Signature signature{&device.context(), {}};
  signature.arguments.reserve(operands.size());
  for (const Operand& operand : operands) {
    if (operand.is_array()) {
      const Array& x = operand.array();
      signature.arguments.push_back({x.dtype(), x.ndim() == 0 ? Firmness::zero_dim : Firmness::array});
    } else {
      signature.arguments.push_back({operand.number().default_dtype(), Firmness::number});
    }
  }
  return signature;
}

Kind kind_of(const Reduced& reduced) {
  if (reduced.op == "norm") return ops::reduce::norm_kind(reduced.ord);
  for (int i = 0; i < static_cast<int>(Kind::norm_1); ++i) {
    if (ops::reduce::reducer(static_cast<Kind>(i)).name == reduced.op) return static_cast<Kind>(i);
  }
  fail("fuse: there is no reduction named '{}'", reduced.op);
}

Trace trace(const std::string& name, const FusedTraces::Definition& definition, Device device,
            std::span<const Operand> operands) {
  Trace traced;
  bool uses_double = false;
  const ops::ElementFunction elements(name, [&](std::span<const Expr> arguments) -> kernel::Exprs {
    const ops::NumberLimits limits(arguments);
    const FusedTraces::Returned returned = definition(arguments);
    traced.limits = limits.found();
    const std::vector<DType>& values = lang::Trace::current().kernel().values;
    uses_double = std::find(values.begin(), values.end(), float64) != values.end();
    require(returned.elements.empty() == returned.reduction.has_value(),
            "{}: a fused function returns at least one element, or one reduction and nothing else", name);
    if (!returned.reduction) return returned.elements;
    const Reduced& reduced = *returned.reduction;
    traced.reduction = {kind_of(reduced), reduced.axis, reduced.keepdims, reduced.correction};
    return {reduced.element};
  });
  traced.function = elements.traced(device, operands);
  // If the function widens its arrays, its numbers must not have been rounded on the way in.
  if (uses_double) traced.function = elements.traced(device, operands, true);
  return traced;
}

void check_outputs(const std::string& name, const Trace& traced, std::span<const Operand> operands,
                   std::span<const Array> out) {
  const std::vector<kernel::ValueType>& results = traced.function.result_types();
  require(out.size() == results.size(), "{}: out needs an array for each of the {} results, but has {}", name,
          results.size(), out.size());
  if (traced.reduction) return;
  const Shape shape = ops::operand_shape(name, operands);
  for (std::size_t i = 0; i < out.size(); ++i) {
    require(out[i].shape() == shape && out[i].dtype() == results[i].dtype,
            "{}: result {} is {} {}, but its out is {} {}", name, i, results[i].dtype, shape, out[i].dtype(),
            out[i].shape());
  }
}

template <class Options>
Reduced reduced(const char* op, const Expr& x, const Options& options) {
  require(!options.out.defined(), "{}: takes no out inside a fused function; give it to the fused call", op);
  Reduced result{x, op, options.axis, options.keepdims};
  if constexpr (std::is_same_v<Options, VarianceOptions>) result.correction = options.correction;
  if constexpr (std::is_same_v<Options, NormOptions>) result.ord = options.ord;
  return result;
}

}  // namespace

Reduced sum(const Expr& x, const ReduceOptions& options) { return reduced("sum", x, options); }
Reduced mean(const Expr& x, const ReduceOptions& options) { return reduced("mean", x, options); }
Reduced min(const Expr& x, const ReduceOptions& options) { return reduced("min", x, options); }
Reduced max(const Expr& x, const ReduceOptions& options) { return reduced("max", x, options); }
Reduced argmin(const Expr& x, const ReduceOptions& options) { return reduced("argmin", x, options); }
Reduced argmax(const Expr& x, const ReduceOptions& options) { return reduced("argmax", x, options); }
Reduced any(const Expr& x, const ReduceOptions& options) { return reduced("any", x, options); }
Reduced all(const Expr& x, const ReduceOptions& options) { return reduced("all", x, options); }
Reduced logsumexp(const Expr& x, const ReduceOptions& options) { return reduced("logsumexp", x, options); }
Reduced var(const Expr& x, const VarianceOptions& options) { return reduced("var", x, options); }
Reduced std(const Expr& x, const VarianceOptions& options) { return reduced("std", x, options); }
Reduced norm(const Expr& x, const NormOptions& options) { return reduced("norm", x, options); }

struct FusedTraces::State {
  std::string name;
  std::mutex mutex;
  /// Only grows, so its entries stay where they are.
  std::map<Signature, Trace> traces;

  // No lock is held while tracing, which runs the user's code and may wait for Python's own lock.
  const Trace& find_or_trace(const Definition& definition, Device device, std::span<const Operand> operands) {
    Signature signature = signature_of(device, operands);
    {
      const std::lock_guard lock(mutex);
      if (const auto found = traces.find(signature); found != traces.end()) return found->second;
    }
    Trace traced = trace(name, definition, device, operands);
    const std::lock_guard lock(mutex);
    return traces.try_emplace(std::move(signature), std::move(traced)).first->second;
  }
};

FusedTraces::FusedTraces(std::string name) : state_(std::make_shared<State>()) { state_->name = std::move(name); }

std::vector<Array> FusedTraces::call(const Definition& definition, std::span<const Operand> operands,
                                     std::span<const Array> out) const {
  const runtime::OpEntry entry("fuse");
  const std::string& name = state_->name;
  const Array first_out = out.empty() ? Array() : out[0];
  const Trace& traced = state_->find_or_trace(definition, ops::operand_device(name, operands, first_out), operands);
  ops::require_within(traced.limits, operands);
  if (!out.empty()) check_outputs(name, traced, operands, out);
  if (traced.reduction) return {ops::reduce::reduce(*traced.reduction, {operands, traced.function}, first_out)};
  if (out.empty()) return ops::map_all(name, traced.function, operands);
  ops::map_into(name, traced.function, operands, out);
  return {out.begin(), out.end()};
}

}  // namespace warploom
