#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "warploom/kernel/function.hpp"
#include "warploom/operand.hpp"

// The one engine behind every elementwise op, cast, copy and fused function.
namespace warploom::ops {

/// A function of elements, and its traces so far: one for each device and list of argument types.
class ElementFunction {
 public:
  ElementFunction(std::string name, kernel::Function::Definition definition);
  ~ElementFunction();

  const std::string& name() const { return name_; }
  /// Numbers among the operands become arguments too, so their values compile nothing. They keep double precision
  /// beside an array that has it, or with `any_double`.
  kernel::Function traced(Device device, std::span<const Operand> operands, bool any_double = false) const;

 private:
  friend Array map(const ElementFunction& function, std::span<const Operand> inputs, const Array& out);
  struct Traces;
  std::string name_;
  kernel::Function::Definition definition_;
  std::unique_ptr<Traces> traces_;
};

/// The types that `traced` gives its arguments.
std::vector<kernel::ValueType> operand_types(Device device, std::span<const Operand> operands, bool any_double = false);
/// The device of the arrays among the operands, else that of `out`, else the default.
Device operand_device(std::string_view op, std::span<const Operand> operands, const Array& out = {});
/// The shape to which the arrays among the operands broadcast.
Shape operand_shape(std::string_view op, std::span<const Operand> operands);

/// Applies a function with one result. `out` may overlap the inputs in any way. It has the broadcast shape, and any
/// dtype of the result's kind or a wider kind. A fresh result follows its inputs' memory order.
Array map(const ElementFunction& function, std::span<const Operand> inputs, const Array& out = {});
inline Array map(const ElementFunction& function, std::initializer_list<Operand> inputs, const Array& out = {}) {
  return map(function, std::span(inputs.begin(), inputs.size()), out);
}

/// Applies a traced function with any number of results.
std::vector<Array> map_all(std::string_view op, const kernel::Function& function, std::span<const Operand> inputs);

/// Writes the results, cast, into arrays of one shape to which the inputs broadcast. They may overlap the inputs.
void map_into(std::string_view op, const kernel::Function& function, std::span<const Operand> inputs,
              std::span<const Array> outputs);

}  // namespace warploom::ops
