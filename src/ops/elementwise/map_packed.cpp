// The elementwise kernel for more arrays than a device binds at once. They are copied to and from the rows of a few
// tables, one for each computed dtype.
#include <algorithm>
#include <map>

#include "core/shape.hpp"
#include "ops/elementwise/map_plan.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/views.hpp"

namespace warploom::ops {
namespace {

using namespace kernel;

constexpr int threads = 256;

DType table_dtype(DType dtype) { return dtype == bool_ ? int32 : compute_dtype(dtype); }

/// Where each of a function's results, and then each of its array arguments, lies.
struct Packing {
  struct Place {
    DType table;
    int row;
  };

  explicit Packing(const Function& function) {
    const auto add = [&](DType dtype) { places.push_back({table_dtype(dtype), row_counts[table_dtype(dtype)]++}); };
    for (const ValueType& type : function.result_types()) add(type.dtype);
    for (const ValueType& type : function.argument_types()) {
      if (type.firmness != Firmness::number) add(type.dtype);
    }
  }

  std::vector<Place> places;
  std::map<DType, int> row_counts;
};

void packed_kernel(const Function& function) {
  set_workgroup_size(threads);
  const Packing packing(function);
  std::map<DType, Buffer> tables;
  for (const auto& [dtype, rows] : packing.row_counts) tables[dtype] = output("table", dtype);
  Exprs arguments;
  for (const ValueType& type : function.argument_types()) {
    arguments.push_back(type.firmness == Firmness::number ? scalar("number", type.dtype) : Expr());
  }
  const Expr length = scalar("length", int32);

  const Expr column = global_id();
  when(column < length, [&] {
    auto place = packing.places.begin() + std::ssize(function.result_types());
    for (Expr& argument : arguments) {
      if (argument.defined()) continue;
      argument = tables[place->table].load(place->row * length + column);
      ++place;
    }
    place = packing.places.begin();
    for (const Expr& result : function(arguments)) {
      tables[place->table].store(place->row * length + column, result);
      ++place;
    }
  });
}

}  // namespace

std::int64_t packed_bytes(const MapProblem& problem) {
  std::int64_t bytes = 0;
  for (const auto& [dtype, rows] : Packing(problem.function).row_counts)
    bytes += rows * problem.arrays[0].size() * itemsize(dtype);
  return bytes;
}

void launch_packed(const MapProblem& problem) {
  const Packing packing(problem.function);
  const std::int64_t length = problem.arrays[0].size();
  std::map<DType, Array> tables;
  Arguments arguments;
  for (const auto& [dtype, rows] : packing.row_counts) {
    arguments.emplace_back(tables[dtype] = empty({rows, length}, {.dtype = dtype, .device = problem.device}));
  }
  for (const Operand& operand : problem.inputs) {
    if (!operand.is_array()) arguments.emplace_back(operand.number());
  }
  arguments.emplace_back(length);

  const auto row = [&](int array) {
    const Packing::Place& place = packing.places[array];
    return reshape(tables[place.table].select(0, place.row), problem.arrays[0].shape());
  };
  for (int array = problem.output_count(); array < std::ssize(problem.arrays); ++array)
    row(array).assign(problem.arrays[array]);
  Kernel(problem.op, packed_kernel).launch(problem.device, problem.function, ceil_div(length, threads), arguments);
  for (int array = 0; array < problem.output_count(); ++array) problem.arrays[array].assign(row(array));
}

}  // namespace warploom::ops
