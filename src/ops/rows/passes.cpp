#include "ops/rows/passes.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/engine.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::rows {
namespace {

/// An output may lack leading axes of the call's shape, as a gradient does whose argument was broadcast.
Array with_all_axes(Array out, const RowCall& call) {
  while (out.ndim() < call.shape.size()) out = expand_dims(out);
  return out;
}

}  // namespace

const Array& Passes::field(int position) {
  fields_.resize(program_.fields.size());
  Array& array = fields_[position];
  if (array.defined()) return array;
  // In the elements' memory order, their axes still merge.
  array = empty_beside(device_, call_.operands, call_.shape, line_shape(call_.shape, call_.axes),
                       program_.outline->code.values[program_.fields[position]]);
  return array;
}

std::vector<Operand> Passes::operands_of(const Slice& slice) {
  std::vector<Operand> operands;
  for (const int argument : slice.phase.arguments) operands.push_back(call_.operands[argument]);
  for (const int position : slice.phase.fields) operands.emplace_back(field(position));
  std::int64_t length = 1;
  for (int axis = 0; axis < call_.shape.size(); ++axis) length *= call_.axes[axis] ? call_.shape[axis] : 1;
  operands.emplace_back(length);
  return operands;
}

void Passes::reduce(reduce::Kind kind, const Slice& slice, const Shape& shape, reduce::AxisSet axes,
                    std::span<const Array> outputs) {
  const reduce::Reducer& reducer = reduce::reducer(kind);
  const DType dtype = slice.function.result_types()[0].dtype;
  const std::vector<reduce::Field> state = reducer.fields(dtype, int32);
  if (outputs[0].size() == 0) return;
  if (element_count(call_.op, shape) == 0) {
    require(reducer.of_nothing.has_value(), "{}: {} needs at least one element along its axes, but the shape is {}",
            call_.op, reducer.name, shape);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      fill(outputs[i], outputs.size() == 1 ? Scalar(*reducer.of_nothing) : state[i].identity);
    return;
  }
  std::vector<Operand> operands = operands_of(slice);
  const Phase& phase = slice.phase;
  const bool is_an_argument = phase.element_code.size() == 1 && phase.line_code.empty() && phase.fields.empty() &&
                              compute_dtype(operands[0].array().dtype()) == dtype;
  if (is_an_argument) return reduce::reduce_into(kind, {std::span(operands).first(1)}, shape, axes, outputs);
  const auto arrays = std::ranges::count_if(operands, &Operand::is_array);
  if (arrays > 0 && arrays + std::ssize(state) <= device_.info().max_buffers)
    return reduce::reduce_into(kind, {operands, slice.function}, shape, axes, outputs);
  const Array stored = empty(shape, {dtype, device_});
  map_into(call_.op, slice.function, operands, {&stored, 1});
  operands.assign(1, stored);
  reduce::reduce_into(kind, {operands}, shape, axes, outputs);
}

void Passes::find_statistics() {
  int position = 0;
  for (const Stage& stage : program_.stages) {
    for (const Statistic& statistic : stage.statistics) {
      std::vector<Array> outputs;
      while (outputs.size() < statistic.call->results.size()) outputs.push_back(field(position++));
      reduce(statistic.kind, program_.slice(statistic), call_.shape, call_.axes, outputs);
    }
  }
}

void Passes::write(Extent extent) {
  const std::vector<int> results = program_.results_of(extent);
  if (results.empty()) return;
  std::vector<Array> outputs;
  for (const int result : results) outputs.push_back(with_all_axes(call_.outputs[result], call_));
  const Slice& slice = program_.slice(results);
  map_into(call_.op, slice.function, operands_of(slice), outputs);
}

void Passes::write_sums() {
  for (const int result : program_.results_of(Extent::summed)) {
    const Array& out = call_.outputs[result];
    const Shape shape = is_per_line(out, call_.shape, call_.axes) ? line_shape(call_.shape, call_.axes) : call_.shape;
    const Array sums = with_all_axes(out, call_);
    reduce::AxisSet axes;
    for (int axis = 0; axis < shape.size(); ++axis) axes[axis] = sums.shape(axis) != shape[axis];
    reduce(reduce::Kind::sum, program_.slice({result}), shape, axes, {&sums, 1});
  }
}

}  // namespace warploom::ops::rows
