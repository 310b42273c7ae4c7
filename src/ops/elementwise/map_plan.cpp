#include "ops/elementwise/map_plan.hpp"

#include <algorithm>

#include "runtime/view.hpp"

namespace warploom::ops {

using namespace kernel;

std::vector<DType> MapProblem::dtypes() const {
  std::vector<DType> dtypes(arrays.size());
  std::transform(arrays.begin(), arrays.end(), dtypes.begin(), [](const Array& array) { return array.dtype(); });
  return dtypes;
}

MapOperands::MapOperands(const Function& function, const std::vector<DType>& dtypes) : function_(function) {
  for (const DType dtype : dtypes) {
    buffers_.push_back(std::ssize(buffers_) < output_count() ? output("out", dtype) : input("x", dtype));
  }
  for (const ValueType& type : function.argument_types()) {
    numbers_.push_back(type.firmness == Firmness::number ? scalar("number", type.dtype) : Expr());
  }
}

Arguments MapOperands::arguments(const MapProblem& problem) {
  Arguments arguments;
  arguments.reserve(problem.arrays.size() + 8);
  arguments.assign(problem.arrays.begin(), problem.arrays.end());
  for (const Operand& operand : problem.inputs) {
    if (!operand.is_array()) arguments.emplace_back(operand.number());
  }
  return arguments;
}

void MapOperands::compute(std::vector<Exprs>& elements, int count) const {
  for (int i = 0; i < count; ++i) {
    Exprs arguments = numbers_;
    int array = output_count();
    for (Expr& argument : arguments) {
      if (!argument.defined()) argument = elements[array++][i];
    }
    const Exprs results = function_(arguments);
    for (int result = 0; result < output_count(); ++result) elements[result].push_back(results[result]);
  }
}

int preferred_width(const DeviceInfo& device, std::span<const DType> dtypes) {
  if (device.vector_bytes == 0) return 1;
  int widest = 1;
  for (const DType dtype : dtypes) widest = std::max(widest, itemsize(dtype));
  // At least a whole word of the output, since WGSL can write less only with atomics.
  return std::max({1, device.vector_bytes / widest, 4 / itemsize(dtypes[0])});
}

bool is_still(const Strides& strides) {
  return std::all_of(strides.begin(), strides.end(), [](std::int64_t stride) { return stride == 0; });
}

bool allows_vectors(const MapProblem& problem, int array, int axis, int width) {
  const Array& x = problem.arrays[array];
  const Strides& strides = problem.layout.strides[array];
  if (strides[axis] != 1 || runtime::alignment(x) < std::min(16, width * itemsize(x.dtype()))) return false;
  for (int other = 0; other < strides.size(); ++other) {
    if (other != axis && strides[other] % width != 0) return false;
  }
  return true;
}

}  // namespace warploom::ops
