#include "ops/fuse/fused_rows.hpp"

#include <algorithm>

#include "blocks/derivatives/derivatives.hpp"
#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::fuse {
namespace {

using kernel::Exprs;
using kernel::ValueType;

bool has_derivative(const Operand& x) { return x.is_array() && is_inexact(x.array().dtype()); }

std::vector<int> with_derivatives(std::span<const Operand> operands) {
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (has_derivative(operands[i])) positions.push_back(i);
  }
  return positions;
}

/// Labelled with the dtypes of what they are changes in, and not rounded.
Exprs as_results(Exprs changes, std::span<const ValueType> types) {
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const DType dtype = types[i].dtype;
    changes[i] = kernel::expect_dtype(cast(changes[i].defined() ? changes[i] : 0, compute_dtype(dtype)), dtype);
  }
  return changes;
}

}  // namespace

void require_compilable(const lang::Outline& outline, const DeviceInfo& device) {
  std::map<std::string_view, std::size_t> sizes;
  std::size_t size = outline.code.values.size();
  ir::for_each_instruction(outline.code, [&](const ir::Instruction& instruction) {
    const lang::Primitive* called = outline.called(instruction);
    if (called == nullptr || !called->definition) return;
    std::size_t& known = sizes[outline.code.snippets[instruction.target].text];
    if (known == 0) {
      std::vector<kernel::ValueType> types;
      for (const DType dtype : called->operands) types.push_back({dtype});
      const ir::Kernel code =
          lang::trace_outline(outline.code.name, device, types, called->definition, lang::Calls::expanded).code;
      known = code.values.size();
      // OpenCL's compilers inline these long routines every time. CUDA and HIP, which have pointers, call them.
      ir::for_each_instruction(code, [&](const ir::Instruction& each) {
        using enum ir::Intrinsic;
        const auto function = static_cast<ir::Intrinsic>(each.bits);
        const bool is_long = each.op == ir::Op::intrinsic && (function == sin || function == cos || function == pow);
        known += is_long && !device.capabilities.pointers ? 200 : 0;
      });
    }
    size += known;
  });
  const std::size_t limit = rows::instruction_limit(device);
  require<Unsupported>(size <= limit,
                       "{}: the function comes to {} instructions, and on {} the limit is {}; split it, or write its "
                       "Python loop as a loop of warploom.kernel",
                       outline.code.name, size, device.name, limit);
}

FusedRows::FusedRows(Device device, lang::Outline outline, const std::vector<WrittenAxes>& written,
                     bool over_everything)
    : device_(device), shapes_(outline, written, over_everything), function_(device, std::move(outline)) {}

std::vector<Array> FusedRows::run(const rows::RowFunction& function, const Arrangement& call,
                                  std::span<const Array> out) const {
  std::vector<Output> results;
  std::vector<Array> outputs;
  for (std::size_t i = 0; i < call.result_shapes.size(); ++i) {
    const Shape& shape = call.result_shapes[i];
    const DType dtype = function.outline().result_types[i].dtype;
    Array array = out.empty() ? Array() : out[i];
    Array hazard;
    for (const Operand& x : call.operands) {
      if (!array.defined() || !x.is_array() || !runtime::may_overlap(x.array(), array)) continue;
      if (shape != call.shape || !runtime::same_elements(x.array(), array)) hazard = x.array();
    }
    if (out.empty() && shape == call.shape) array = rows::empty_beside(device_, call.operands, shape, shape, dtype);
    results.emplace_back(name(), array, shape, dtype, device_, ArrayList{hazard}, Output::Layout::any);
    outputs.push_back(reshape(results.back().array(), call.placed_shapes[i]));
  }
  function.run({"fuse", call.operands, outputs, call.shape, call.axes});
  std::ranges::transform(results, outputs.begin(), &Output::finish);
  return outputs;
}

std::vector<Array> FusedRows::call(std::span<const Operand> operands, std::span<const Array> out) const {
  const std::size_t results = function_.outline().result_types.size();
  require(out.empty() || out.size() == results, "{}: out needs an array for each of the {} results, but has {}", name(),
          results, out.size());
  return run(function_, shapes_.arrange(name(), operands), out);
}

const rows::RowFunction& FusedRows::derivative(const Form& form) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = derivatives_.find(form); found != derivatives_.end()) return found->second;
  const lang::Outline& f = function_.outline();
  const std::size_t count = f.argument_types.size();
  // Every value waits for its cotangent, and NVRTC's time grows with the square of their number: 2 s for 2,048.
  const std::size_t limit = rows::instruction_limit(device_.info()) / 16;
  require<Unsupported>(!form.is_reverse || f.code.values.size() <= limit,
                       "{}: the function has {} operations, and on {} the limit for vjp is {}; split it", name(),
                       f.code.values.size(), device_.info().name, limit);
  const auto definition = [&](std::span<const Expr> x) {
    Exprs changes(form.is_reverse ? f.result_types.size() : count);
    for (std::size_t i = 0; i < form.changed.size(); ++i) changes[form.changed[i]] = x[count + i];
    if (!form.is_reverse) return as_results(kernel::jvp(f, x.first(count), {&changes, 1}).tangents[0], f.result_types);
    kernel::PerLine per_line;
    if (!form.per_line.empty()) {
      const auto middle = form.per_line.begin() + std::ssize(f.argument_types);
      per_line = {{form.per_line.begin(), middle}, {middle, form.per_line.end()}};
    }
    return as_results(kernel::vjp(f, x.first(count), changes, per_line), f.argument_types);
  };
  lang::Outline outline = lang::trace_outline(name(), device_.info(), form.types, definition);
  require_compilable(outline, device_.info());
  return derivatives_.try_emplace(form, device_, std::move(outline)).first->second;
}

std::vector<ValueType> FusedRows::types_of(const Arrangement& call) const {
  const lang::Outline& f = function_.outline();
  std::vector<ValueType> types = operand_types(device_, call.operands, std::ranges::count(f.code.values, float64) > 0);
  std::ranges::copy(f.argument_types, types.begin());
  return types;
}

void FusedRows::add_change(Arrangement& call, const Operand& change, const Shape& shape, const Shape& placed,
                           std::string_view role) const {
  if (!change.is_array()) return call.operands.push_back(change);
  const Array& x = change.array();
  require(x.shape() == shape, "{}: a {} must be a number or have the shape {} of what it belongs to; got {}", name(),
          role, shape, x.shape());
  require(x.device() == device_, "{}: arrays must be on one device; got {} and a {} on {}", name(), device_, role,
          x.device());
  require_arithmetic(name(), device_, x.dtype());
  call.operands.emplace_back(reshape(x, placed));
}

std::vector<Array> FusedRows::vjp(Changes cotangents, std::span<const Operand> operands,
                                  std::span<const int> wanted) const {
  Arrangement call = shapes_.arrange(name(), operands);
  require(cotangents.size() == call.result_shapes.size(),
          "{}: vjp needs a cotangent for each of the {} results; got {}", name(), call.result_shapes.size(),
          cotangents.size());
  Form form{.is_reverse = true};
  if (call.axes.any()) {
    for (const Operand& x : call.operands) form.per_line.push_back(rows::is_per_line(x, call.shape, call.axes));
    for (const Shape& placed : call.placed_shapes) form.per_line.push_back(placed != call.shape);
  }
  for (int i = 0; i < std::ssize(cotangents); ++i) {
    if (!cotangents[i] || !is_inexact(function_.outline().result_types[i].dtype)) continue;
    add_change(call, *cotangents[i], call.result_shapes[i], call.placed_shapes[i], "cotangent");
    form.changed.push_back(i);
  }
  form.types = types_of(call);

  std::vector<Array> outputs(operands.size());
  std::vector<Array> gradients;
  for (const int i : wanted.empty() ? with_derivatives(operands) : std::vector(wanted.begin(), wanted.end())) {
    require(i >= 0 && i < std::ssize(operands) && has_derivative(operands[i]) && !outputs[i].defined(),
            "{}: argnums must name floating-point array arguments, once each; got {}", name(), i);
    const Array& x = operands[i].array();
    gradients.push_back(rows::empty_in_order_of(x, x.shape(), x.dtype()));
    outputs[i] = reshape(gradients.back(), call.operands[i].array().shape());
  }
  derivative(form).run({"fuse", call.operands, outputs, call.shape, call.axes});
  return gradients;
}

std::vector<Array> FusedRows::jvp(Changes tangents, std::span<const Operand> operands) const {
  Arrangement call = shapes_.arrange(name(), operands);
  const std::vector<int> positions = with_derivatives(operands);
  require(tangents.size() == positions.size(),
          "{}: jvp needs a tangent for each of the {} floating-point array arguments; got {}", name(), positions.size(),
          tangents.size());
  Form form;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (!tangents[i]) continue;
    const Shape placed = call.operands[positions[i]].array().shape();
    add_change(call, *tangents[i], operands[positions[i]].array().shape(), placed, "tangent");
    form.changed.push_back(positions[i]);
  }
  form.types = types_of(call);
  return run(derivative(form), call, {});
}

}  // namespace warploom::ops::fuse
