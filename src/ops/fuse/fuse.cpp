#include "warploom/fuse.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/require.hpp"
#include "lang/trace.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/elementwise/number_limits.hpp"
#include "ops/fuse/fused_rows.hpp"
#include "ops/reduce/engine.hpp"
#include "runtime/op_entry.hpp"

namespace warploom {
namespace {

using ops::fuse::FusedRows;
using ops::fuse::Reductions;

struct Signature {
  const runtime::Context* device = nullptr;
  std::vector<kernel::ValueType> arguments;
  auto operator<=>(const Signature&) const = default;
};

/// A function that uses no reduction's result runs on the elementwise or the reduction engine, and any other on rows.
struct Trace {
  kernel::Function function;
  /// What is done with the function's result.
  std::optional<Reduced> reduced;
  ops::reduce::Reduction reduction;
  std::vector<ops::NumberLimit> limits;
  /// The same in every process for the same computation, whatever it is named.
  std::string identity;
  /// Beside a function, it is made when a derivative is first wanted.
  mutable std::shared_ptr<const FusedRows> rows;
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

std::string identity_of(const lang::Outline& outline, std::vector<ops::fuse::WrittenAxes> reductions,
                        const std::optional<Reduced>& last) {
  if (last) reductions.push_back({last->op, last->axis});
  std::string text = fmt::format("{:016x}", outline.identity[0]);
  for (const ops::fuse::WrittenAxes& reduction : reductions) {
    text += " " + reduction.op;
    if (!reduction.axis.listed()) continue;
    for (const std::int64_t axis : *reduction.axis.listed()) text += fmt::format(":{}", axis);
  }
  return text;
}

/// What tuned plans know a call by. `direction` is "call", "vjp" or "jvp".
runtime::OpEntry enter(const char* direction, const Trace& traced, std::span<const Operand> operands) {
  return {"fuse", [&] {
            runtime::Values values{std::string(direction), traced.identity};
            for (const Operand& operand : operands) values.push_back(runtime::to_value(operand));
            return values;
          }};
}

Trace trace(const std::string& name, const FusedTraces::Definition& definition, Device device,
            std::span<const Operand> operands, bool any_double = false) {
  const std::vector<kernel::ValueType> types = ops::operand_types(device, operands, any_double);
  for (const kernel::ValueType& type : types) ops::require_arithmetic(name, device, compute_dtype(type.dtype));
  Trace traced;
  std::vector<ops::fuse::WrittenAxes> written;
  bool uses_double = false;
  lang::Outline outline = lang::trace_outline(name, device.info(), types, [&](std::span<const Expr> arguments) {
    const ops::NumberLimits limits(arguments);
    const Reductions reductions;
    FusedTraces::Returned returned = definition(arguments);
    require(returned.elements.empty() == returned.reduction.has_value(),
            "{}: a fused function returns at least one element, or one reduction and nothing else", name);
    if (reductions.written().empty()) traced.reduced = returned.reduction;
    if (returned.reduction) returned.elements = {traced.reduced ? traced.reduced->element : *returned.reduction};
    // Contracted with the subtraction of its own maximum, a large product would leave an error that overflows exp.
    if (traced.reduced && traced.reduced->op == "logsumexp" && is_floating(returned.elements[0].dtype()))
      returned.elements[0] = kernel::opaque(returned.elements[0]);
    traced.limits = limits.found();
    written = reductions.written();
    uses_double = std::ranges::count(lang::Trace::current().kernel().values, float64) > 0;
    return returned.elements;
  });
  ops::fuse::require_compilable(outline, device.info());
  // If the function widens its arrays, its numbers must not have been rounded on the way in.
  if (uses_double && types != ops::operand_types(device, operands, true))
    return trace(name, definition, device, operands, true);

  traced.identity = identity_of(outline, written, traced.reduced);
  if (const std::optional<Reduced>& last = traced.reduced)
    traced.reduction = {ops::fuse::kind_of(*last), last->axis, last->keepdims, last->correction};
  if (written.empty()) {
    traced.function = {device.info(), types, [&](std::span<const Expr> x) { return outline(x); }};
  } else {
    traced.rows = std::make_shared<FusedRows>(device, std::move(outline), written);
  }
  return traced;
}

std::shared_ptr<const FusedRows> as_rows(const std::string& name, const Trace& traced, Device device) {
  std::vector<ops::fuse::WrittenAxes> written;
  const auto whole = [&](std::span<const Expr> arguments) {
    const Reductions reductions;
    kernel::Exprs results = traced.function(arguments);
    if (std::optional<Reduced> last = traced.reduced) {
      last->element = results[0];
      results[0] = *last;
    }
    written = reductions.written();
    return results;
  };
  lang::Outline outline = lang::trace_outline(name, device.info(), traced.function.argument_types(), whole);
  return std::make_shared<FusedRows>(device, std::move(outline), written, true);
}

void check_outputs(const std::string& name, const Trace& traced, std::span<const Operand> operands,
                   std::span<const Array> out) {
  const std::vector<kernel::ValueType>& results = traced.function.result_types();
  require(out.size() == results.size(), "{}: out needs an array for each of the {} results, but has {}", name,
          results.size(), out.size());
  if (traced.reduced) return;
  const Shape shape = ops::operand_shape(name, operands);
  for (std::size_t i = 0; i < out.size(); ++i) {
    require(out[i].shape() == shape && out[i].dtype() == results[i].dtype,
            "{}: result {} is {} {}, but its out is {} {}", name, i, results[i].dtype, shape, out[i].dtype(),
            out[i].shape());
  }
}

}  // namespace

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

  /// A trace that has its rows.
  const Trace& with_rows(const Definition& definition, std::span<const Operand> operands) {
    const Device device = ops::operand_device(name, operands);
    const Trace& traced = find_or_trace(definition, device, operands);
    ops::require_within(traced.limits, operands);
    const std::lock_guard lock(mutex);
    if (!traced.rows) traced.rows = as_rows(name, traced, device);
    return traced;
  }
};

FusedTraces::FusedTraces(std::string name) : state_(std::make_shared<State>()) { state_->name = std::move(name); }

std::vector<Array> FusedTraces::call(const Definition& definition, std::span<const Operand> operands,
                                     std::span<const Array> out) const {
  const std::string& name = state_->name;
  const Array first_out = out.empty() ? Array() : out[0];
  const Trace& traced = state_->find_or_trace(definition, ops::operand_device(name, operands, first_out), operands);
  const runtime::OpEntry entry = enter("call", traced, operands);
  ops::require_within(traced.limits, operands);
  if (!traced.function.defined()) return traced.rows->call(operands, out);
  if (!out.empty()) check_outputs(name, traced, operands, out);
  if (traced.reduced) return {ops::reduce::reduce(traced.reduction, {operands, traced.function}, first_out)};
  if (out.empty()) return ops::map_all(name, traced.function, operands);
  ops::map_into(name, traced.function, operands, out);
  return {out.begin(), out.end()};
}

std::vector<Array> FusedTraces::vjp(const Definition& definition, Changes cotangents, std::span<const Operand> operands,
                                    std::span<const int> argnums) const {
  const Trace& traced = state_->with_rows(definition, operands);
  const runtime::OpEntry entry = enter("vjp", traced, operands);
  return traced.rows->vjp(cotangents, operands, argnums);
}

std::vector<Array> FusedTraces::jvp(const Definition& definition, Changes tangents,
                                    std::span<const Operand> operands) const {
  const Trace& traced = state_->with_rows(definition, operands);
  const runtime::OpEntry entry = enter("jvp", traced, operands);
  return traced.rows->jvp(tangents, operands);
}

}  // namespace warploom
