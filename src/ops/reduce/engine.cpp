#include "ops/reduce/engine.hpp"

#include <algorithm>
#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/kernel.hpp"
#include "ops/reduce/plan.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"

namespace warploom::ops::reduce {
namespace {

DType element_dtype(const Elements& elements) {
  return elements.function.defined() ? elements.function.result_types()[0].dtype : elements.operands[0].array().dtype();
}

/// The walk over the partial states that a pass leaves, into the same outputs.
Walk walk_over_partials(Walk walk, int old_inputs, const std::vector<Array>& partials, std::int64_t splits) {
  const std::size_t outputs = walk.arrays.size() - old_inputs;
  const auto replace_inputs = [&](auto& list, const auto& first, const auto& last) {
    list.insert(list.erase(list.begin(), list.begin() + old_inputs), first, last);
  };
  const auto set_input_strides = [&](Layout& layout, const Strides& strides) {
    const std::vector<Strides> repeated(partials.size(), strides);
    replace_inputs(layout.strides, repeated.begin(), repeated.end());
  };
  Strides outer_strides = row_major_strides(walk.outer.shape);
  for (std::int64_t& stride : outer_strides) stride *= splits * walk.column_count();
  replace_inputs(walk.arrays, partials.begin(), partials.end());
  set_input_strides(walk.outer, outer_strides);
  set_input_strides(walk.columns, {1});
  walk.reduced = {{splits}, std::vector<Strides>(partials.size(), {walk.column_count()})};
  walk.reduced.strides.resize(partials.size() + outputs, {0});
  walk.lead = 0;
  return walk;
}

/// A view of the result with the reduced axes in place.
Array with_reduced_axes(const Array& result, AxisSet axes, int ndim) {
  if (result.ndim() == ndim) return result;
  Shape shape = result.shape();
  Strides strides = result.strides();
  for (int axis = 0; axis < ndim; ++axis) {
    if (!axes[axis]) continue;
    shape.insert(axis, 1);
    strides.insert(axis, 0);
  }
  return runtime::as_strided(result, shape, strides);
}

Array overlapping_input(const Elements& elements, const Array& out) {
  for (const Operand& operand : elements.operands) {
    if (out.defined() && operand.is_array() && runtime::may_overlap(operand.array(), out)) return operand.array();
  }
  return {};
}

}  // namespace

AxisSet axis_set(std::string_view op, const ReducedAxes& axes, int ndim) {
  if (!axes.listed()) return AxisSet().set();
  AxisSet set;
  for (const std::int64_t axis : normalize_axes(op, *axes.listed(), ndim)) set.set(axis);
  return set;
}

void require_reducible(Kind kind, DType dtype, double correction) {
  const std::string_view op = reducer(kind).name;
  require<Unsupported>(reducer(kind).takes_complex || !is_complex(dtype),
                       "{}: needs real elements, but they are {}; take their abs or real part first", op, dtype);
  require(correction >= 0, "{}: correction must not be negative, but is {}", op, correction);
}

Kind norm_kind(double ord) {
  if (ord == 1) return Kind::norm_1;
  if (ord == 2) return Kind::norm_2;
  require(ord == std::numeric_limits<double>::infinity(), "norm: ord must be 1, 2 or inf, but is {}", ord);
  return Kind::norm_inf;
}

void reduce_into(Kind kind, const Elements& elements, const Shape& shape, AxisSet axes, std::span<const Array> outputs,
                 double correction) {
  const Reducer& definition = reducer(kind);
  const Device device = outputs[0].device();
  PassSpec spec{.kind = kind, .element_dtype = element_dtype(elements), .function = elements.function};
  std::vector<Array> arrays;
  std::vector<Scalar> numbers;
  for (const Operand& operand : elements.operands) {
    operand.is_array() ? arrays.push_back(operand.array()) : numbers.push_back(operand.number());
    if (spec.function.defined()) spec.numbers.push_back(!operand.is_array());
  }
  spec.inputs = static_cast<int>(arrays.size());
  arrays.insert(arrays.end(), outputs.begin(), outputs.end());
  Walk walk = make_walk(std::move(arrays), spec.inputs, shape, axes, definition.uses_positions);

  const double divisor = std::max(static_cast<double>(walk.length()) - correction, 0.0);
  spec.position_dtype = walk_index_dtype(walk);
  const std::vector<Field> fields = definition.fields(spec.element_dtype, spec.position_dtype);
  PassCost cost{.state_bytes = 0, .instructions = spec.function.defined() ? 1 + spec.function.instruction_count() : 0};
  for (const Field& field : fields) cost.state_bytes += itemsize(field.dtype);

  while (true) {
    const PassOver over = spec.source == PassSpec::Source::elements ? PassOver::elements : PassOver::partials;
    PassPlan plan = plan_pass(walk, device.info(), cost, over);
    const std::int64_t workgroups = workgroup_count(walk, plan.tiling) * plan.splits;
    spec.tiling = std::move(plan.tiling);
    spec.unroll = plan.unroll;
    spec.one_chunk = plan.one_chunk;
    spec.target = outputs.size() == 1 ? PassSpec::Target::result : PassSpec::Target::state;
    std::vector<Array> partials;
    if (plan.splits > 1) {
      spec.target = PassSpec::Target::partials;
      const std::int64_t count = walk.outer_count() * plan.splits * walk.column_count();
      for (const Field& field : fields) partials.push_back(empty({count}, {.dtype = field.dtype, .device = device}));
      if (index_dtype({partials[0]}) == int64) spec.tiling.index = int64;
    }

    kernel::Arguments arguments;
    arguments.reserve(24);
    Walker::append(arguments, walk, spec.tiling, plan.splits);
    arguments.insert(arguments.end(), walk.arrays.begin(), walk.arrays.begin() + spec.inputs);
    arguments.insert(arguments.end(), numbers.begin(), numbers.end());
    for (const Array& written : partials.empty() ? outputs : partials) arguments.emplace_back(written);
    arguments.insert(arguments.end(), {plan.stretch, divisor});
    kernel::Kernel(definition.name, pass_kernel).launch(device, spec, workgroups, arguments);
    if (partials.empty()) return;

    walk = walk_over_partials(std::move(walk), spec.inputs, partials, plan.splits);
    spec.source = PassSpec::Source::partials;
    spec.inputs = static_cast<int>(partials.size());
    spec.function = {};
    spec.numbers.clear();
    numbers.clear();
    cost.instructions = 0;
  }
}

Array reduce(const Reduction& reduction, const Elements& elements, const Array& out) {
  const Reducer& definition = reducer(reduction.kind);
  const std::string_view op = definition.name;
  const Device device = operand_device(op, elements.operands, out);
  const Shape shape = operand_shape(op, elements.operands);
  element_count(op, shape);  // Broadcasting may have made it too large to count.
  const DType dtype = element_dtype(elements);
  require_reducible(reduction.kind, dtype, reduction.correction);
  require_arithmetic(op, device, dtype);

  const AxisSet axes = axis_set(op, reduction.axis, shape.size());
  Shape result_shape;
  bool has_nothing = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    has_nothing |= axes[axis] && shape[axis] == 0;
    if (!axes[axis] || reduction.keepdims) result_shape.push_back(axes[axis] ? 1 : shape[axis]);
  }
  require(!has_nothing || definition.of_nothing.has_value(),
          "{}: needs at least one element along the reduced axes, but the shape is {}", op, shape);

  const Output result(op, out, result_shape, definition.result_dtype(dtype), device, {overlapping_input(elements, out)},
                      Output::Layout::any);
  if (has_nothing) {
    fill(result.array(), *definition.of_nothing);
  } else if (result.array().size() > 0) {
    const Array outputs[] = {with_reduced_axes(result.array(), axes, shape.size())};
    const auto arrays =
        std::count_if(elements.operands.begin(), elements.operands.end(), std::mem_fn(&Operand::is_array));
    const bool fits = arrays > 0 && arrays + std::ssize(definition.fields(dtype, int32)) <= device.info().max_buffers;
    // A function that leaves its kernel no buffers to spare is worked out first.
    const Operand stored[] = {fits ? Operand(0) : map_all(op, elements.function, elements.operands)[0].to(device)};
    reduce_into(reduction.kind, fits ? elements : Elements{stored}, shape, axes, outputs, reduction.correction);
  }
  return result.finish();
}

}  // namespace warploom::ops::reduce
