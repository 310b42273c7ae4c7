#include "ops/elementwise/map.hpp"

#include <algorithm>
#include <mutex>

#include "core/dtype_kind.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/binding.hpp"
#include "ops/elementwise/map_dense.hpp"
#include "ops/elementwise/map_plan.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

namespace warploom {

Operand::Operand(Array array) : array_(std::move(array)) { array_.view(); }

namespace ops {
namespace {

using kernel::Function;
using kernel::ValueType;

/// A number is passed in double precision wherever the device could compute with it so.
ValueType operand_type(const Operand& operand, const DeviceInfo& device, bool any_double) {
  if (operand.is_array())
    return {operand.array().dtype(), operand.array().ndim() == 0 ? Firmness::zero_dim : Firmness::array};
  const DType dtype = operand.number().default_dtype();
  if (!is_inexact(dtype) || !any_double || !device.capabilities.float64) return {dtype, Firmness::number};
  return {is_complex(dtype) ? complex128 : float64, Firmness::number};
}

/// Dense, with axes in the memory order of the first input that is not broadcast.
Strides result_strides(std::span<const Operand> inputs, const Shape& shape) {
  for (const Operand& input : inputs) {
    if (!input.is_array() || input.array().shape() != shape) continue;
    if (input.array().is_contiguous()) break;
    if (runtime::overlaps_itself(input.array())) continue;
    Strides axes;
    for (int axis = 0; axis < shape.size(); ++axis) axes.push_back(axis);
    Layout sorted{shape, {input.array().strides(), axes}};
    sorted.sort_axes_by(0);
    const Strides dense = row_major_strides(sorted.shape);
    Strides strides = dense;
    for (int axis = 0; axis < shape.size(); ++axis) strides[static_cast<int>(sorted.strides[1][axis])] = dense[axis];
    return strides;
  }
  return row_major_strides(shape);
}

bool tiles_pay(const MapProblem& problem, const DeviceInfo& /*device*/) {
  const std::int64_t rows = problem.layout.shape[transposed_axis(problem)];
  const std::int64_t columns = problem.layout.shape.back();
  // Without tiles, short output rows and small matrices are still read through the cache at full speed.
  return rows >= 4 && columns >= 16 && rows * columns >= 512 && !is_long(problem.function);
}

constexpr runtime::Variant<MapProblem> variants[] = {
    {"slabs", fits_slabs, launch_slabs,
     [](const MapProblem& problem, const DeviceInfo&) { return !is_long(problem.function); }},
    {"tiled", fits_tiles, launch_tiled, tiles_pay},
    {"streaming", [](const MapProblem&, const DeviceInfo&) { return true; }, launch_streaming},
};

/// An input is safe beside an output that it overlaps only if each element is read by the thread that rewrites it.
Array shield(const Array& input, std::span<const Array> outputs) {
  for (const Array& output : outputs) {
    if (runtime::may_overlap(input, output) && (outputs.size() > 1 || !runtime::same_elements(input, output)))
      return copy(input);
  }
  return input;
}

void launch(std::string_view op, const Function& function, std::span<const Operand> inputs,
            std::span<const Array> outputs, bool may_overlap);

/// Cuts the problem in two across the axis along which `widest` reaches furthest.
void launch_in_halves(const MapProblem& problem, const Array& widest) {
  const Shape& shape = problem.arrays[0].shape();
  const int axis = widest_axis(shape, broadcast_strides(problem.op, widest.shape(), widest.strides(), shape));
  const std::int64_t middle = middle_of(shape[axis]);

  for (const auto& [start, stop] : {std::pair{std::int64_t{0}, middle}, std::pair{middle, shape[axis]}}) {
    std::vector<Array> outputs;
    std::vector<Operand> inputs;
    auto array = problem.arrays.begin();
    while (std::ssize(outputs) < problem.output_count()) outputs.push_back(array++->slice(axis, start, stop));
    for (const Operand& input : problem.inputs) {
      inputs.push_back(input.is_array() ? Operand(broadcast_to(*array++, shape).slice(axis, start, stop)) : input);
    }
    launch(problem.op, problem.function, inputs, outputs, false);
  }
}

/// Carries out a problem that is beyond what one kernel can bind, and returns whether it was one.
bool launch_past_limits(const MapProblem& problem) {
  const DeviceInfo& device = problem.device.info();
  for (const Array& array : problem.arrays) {
    if (can_bind(array)) continue;
    launch_in_halves(problem, array);
    return true;
  }
  if (std::ssize(problem.arrays) <= device.max_buffers) return false;
  constexpr std::int64_t most_scratch_bytes = 64 << 20;
  if (packed_bytes(problem) > most_scratch_bytes) {
    launch_in_halves(problem, problem.arrays[0]);
  } else {
    launch_packed(problem);
  }
  return true;
}

void launch(std::string_view op, const Function& function, std::span<const Operand> inputs,
            std::span<const Array> outputs, bool may_overlap) {
  const Shape& shape = outputs[0].shape();
  if (outputs[0].size() == 0) return;
  MapProblem problem{op, outputs[0].device(), function, inputs, {}, {shape, {}}};
  problem.arrays.reserve(outputs.size() + inputs.size());
  problem.arrays.assign(outputs.begin(), outputs.end());
  for (const Operand& input : inputs) {
    if (input.is_array()) problem.arrays.push_back(may_overlap ? shield(input.array(), outputs) : input.array());
  }
  if (launch_past_limits(problem)) return;
  problem.layout.strides.reserve(problem.arrays.size());
  for (const Array& array : problem.arrays) {
    problem.layout.strides.push_back(broadcast_strides(op, array.shape(), array.strides(), shape));
    if (index_dtype({array}) == int64) problem.index_dtype = int64;
  }
  problem.layout.sort_axes_by(0);
  problem.layout.merge_axes();
  runtime::dispatch("elementwise", problem.device, variants, problem);
}

}  // namespace

struct ElementFunction::Traces {
  struct Entry {
    Device device;
    Function function;
  };
  std::mutex mutex;
  std::vector<Entry> entries;
  DenseMaps dense;
};

ElementFunction::ElementFunction(std::string name, Function::Definition definition)
    : name_(std::move(name)), definition_(std::move(definition)), traces_(std::make_unique<Traces>()) {}

ElementFunction::~ElementFunction() = default;

std::vector<ValueType> operand_types(Device device, std::span<const Operand> operands, bool any_double) {
  any_double |= std::any_of(operands.begin(), operands.end(), [](const Operand& operand) {
    return operand.is_array() && real_dtype(operand.array().dtype()) == float64;
  });
  std::vector<ValueType> types;
  types.reserve(operands.size());
  for (const Operand& operand : operands) types.push_back(operand_type(operand, device.info(), any_double));
  return types;
}

Function ElementFunction::traced(Device device, std::span<const Operand> operands, bool any_double) const {
  const std::vector<ValueType> types = operand_types(device, operands, any_double);
  {
    const std::lock_guard lock(traces_->mutex);
    for (const Traces::Entry& entry : traces_->entries) {
      if (entry.device == device && entry.function.argument_types() == types) return entry.function;
    }
  }
  for (const ValueType& type : types) require_arithmetic(name_, device, compute_dtype(type.dtype));
  Function function;
  try {
    function = Function(device.info(), types, definition_);
  } catch (const InvalidArgument& error) {
    // The language's own messages cannot know which op was being traced.
    constexpr std::string_view anonymous = "function";
    const std::string_view message = error.what();
    if (!message.starts_with(anonymous)) throw;
    fail("{}{}", name_, message.substr(anonymous.size()));
  }
  require(!function.result_types().empty(), "{}: the function returns nothing", name_);
  const std::lock_guard lock(traces_->mutex);
  traces_->entries.push_back({device, function});
  return function;
}

Device operand_device(std::string_view op, std::span<const Operand> operands, const Array& out) {
  const Array* first = out.defined() ? &out : nullptr;
  for (const Operand& operand : operands) {
    if (!operand.is_array()) continue;
    if (first == nullptr) first = &operand.array();
    if (first->device() != operand.array().device()) common_device(op, {*first, operand.array()});
  }
  return first != nullptr ? first->device() : default_device();
}

Shape operand_shape(std::string_view op, std::span<const Operand> operands) {
  Shape shape;
  for (const Operand& operand : operands) {
    if (operand.is_array()) shape = broadcast_shapes(op, shape, operand.array().shape());
  }
  return shape;
}

Array map(const ElementFunction& function, std::span<const Operand> inputs, const Array& out) {
  if (Array result = function.traces_->dense.try_map(function, inputs, out); result.defined()) return result;
  const std::string& op = function.name();
  const Device device = operand_device(op, inputs, out);
  const Shape shape = operand_shape(op, inputs);
  const Function traced = function.traced(device, inputs);
  ensure(traced.result_types().size() == 1, "map takes a function with one result");
  const DType dtype = traced.result_types()[0].dtype;
  if (!out.defined()) {
    Array result = runtime::empty_strided(shape, result_strides(inputs, shape), dtype, device);
    launch(op, traced, inputs, {&result, 1}, false);
    return result;
  }
  require(out.shape() == shape, "{}: out must have the result's shape {}; got {}", op, shape, out.shape());
  require(kind_of(out.dtype()) >= kind_of(dtype), "{}: a {} result cannot be written to out of {}", op, dtype,
          out.dtype());
  map_into(op, traced, inputs, {&out, 1});
  return out;
}

std::vector<Array> map_all(std::string_view op, const Function& function, std::span<const Operand> inputs) {
  const Device device = operand_device(op, inputs);
  const Shape shape = operand_shape(op, inputs);
  const Strides strides = result_strides(inputs, shape);
  std::vector<Array> results;
  for (const ValueType& type : function.result_types())
    results.push_back(runtime::empty_strided(shape, strides, type.dtype, device));
  launch(op, function, inputs, results, false);
  return results;
}

void map_into(std::string_view op, const Function& function, std::span<const Operand> inputs,
              std::span<const Array> outputs) {
  ensure(outputs.size() == function.result_types().size(), "map_into takes one output for each result");
  for (const Array& output : outputs) {
    require_writable(op, output);
    require_arithmetic(op, operand_device(op, inputs, output), compute_dtype(output.dtype()));
    require(output.shape() == outputs[0].shape(), "{}: the outputs must have one shape; got {} and {}", op,
            outputs[0].shape(), output.shape());
  }
  for (const Operand& input : inputs) {
    if (input.is_array()) broadcast_strides(op, input.array().shape(), input.array().strides(), outputs[0].shape());
  }
  launch(op, function, inputs, outputs, true);
}

}  // namespace ops
}  // namespace warploom
