#include "ops/rows/rows.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/rows/plans.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::rows {
namespace {

bool spans(const Array& x, const Shape& shape) {
  const int missing = shape.size() - x.ndim();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (axis < missing ? 1 : x.shape(axis - missing))) return false;
  }
  return true;
}

Extent argument_extent(const Operand& operand, const RowCall& call) {
  if (!operand.is_array()) return Extent::number;
  if (is_per_line(operand, call.shape, call.axes)) return Extent::line;
  return spans(operand.array(), call.shape) ? Extent::element : Extent::cached;
}

Extent result_extent(const Array& out, const RowCall& call) {
  if (!out.defined()) return Extent::skipped;
  if (spans(out, call.shape)) return Extent::element;
  return spans(out, line_shape(call.shape, call.axes)) ? Extent::line : Extent::summed;
}

}  // namespace

bool is_per_line(const Operand& operand, const Shape& shape, reduce::AxisSet axes) {
  if (!operand.is_array()) return true;
  const int missing = shape.size() - operand.array().ndim();
  bool is_broadcast = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!axes[axis] || shape[axis] == 1) continue;
    if (axis >= missing && operand.array().shape(axis - missing) != 1) return false;
    is_broadcast = true;
  }
  return is_broadcast;
}

Shape line_shape(Shape shape, reduce::AxisSet axes) {
  for (int axis = 0; axis < shape.size(); ++axis) shape[axis] = axes[axis] ? 1 : shape[axis];
  return shape;
}

RowFunction::RowFunction(Device device, lang::Outline outline)
    : device_(device), outline_(std::make_shared<lang::Outline>(std::move(outline))) {
  require<Unsupported>(
      kernel::is_straight(*outline_),
      "{}: Var, when and loop cannot be differentiated, or stand beside a reduction's result; write where",
      outline_->code.name);
}

void RowFunction::run(const RowCall& call) const {
  std::vector<Extent> extents;
  extents.reserve(call.operands.size() + call.outputs.size());
  for (const Operand& operand : call.operands) extents.push_back(argument_extent(operand, call));
  for (const Array& out : call.outputs) extents.push_back(result_extent(out, call));
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Program>& program = programs_[extents];
  if (!program) {
    const auto middle = extents.begin() + std::ssize(call.operands);
    program = std::make_shared<Program>(device_.info(), outline_, std::vector(extents.begin(), middle),
                                        std::vector(middle, extents.end()));
  }
  lock.unlock();
  run_program(device_, program, call);
}

void RowOp::run(const RowCall& call) const {
  const Device device = operand_device(call.op, call.operands);
  const std::pair signature(&device.context(), operand_types(device, call.operands));
  std::unique_lock lock(mutex_);
  auto found = traces_.find(signature);
  if (found == traces_.end()) {
    found =
        traces_
            .try_emplace(signature, device, lang::trace_outline(call.op, device.info(), signature.second, definition_))
            .first;
  }
  lock.unlock();
  found->second.run(call);
}

void require_floating(std::string_view op, std::string_view name, const Array& x) {
  require<Unsupported>(is_floating(x.dtype()), "{}: {} must be real floating point, but is {}; convert it with astype",
                       op, name, x.dtype());
  require_arithmetic(op, x.device(), x.dtype());
}

Array empty_in_order_of(const Array& x, const Shape& shape, DType dtype) {
  Dims axes;
  for (int axis = 0; axis < x.ndim(); ++axis) axes.push_back(axis);
  if (!runtime::overlaps_itself(x)) {
    const auto pitch = [&](std::int64_t axis) { return std::abs(x.stride(static_cast<int>(axis))); };
    std::sort(axes.begin(), axes.end(),
              [&](auto a, auto b) { return pitch(a) != pitch(b) ? pitch(a) > pitch(b) : a < b; });
  }
  Strides strides = Dims::filled(x.ndim(), 1);
  std::int64_t stride = 1;
  for (int i = x.ndim() - 1; i >= 0; --i) {
    const int axis = static_cast<int>(axes[i]);
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return runtime::empty_strided(shape, strides, dtype, x.device());
}

Array empty_beside(Device device, std::span<const Operand> operands, const Shape& whole, const Shape& shape,
                   DType dtype) {
  for (const Operand& x : operands) {
    if (x.is_array() && x.array().shape() == whole) return empty_in_order_of(x.array(), shape, dtype);
  }
  return runtime::empty_strided(shape, row_major_strides(shape), dtype, device);
}

}  // namespace warploom::ops::rows
