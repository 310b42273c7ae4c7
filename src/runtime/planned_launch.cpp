#include "runtime/planned_launch.hpp"

#include "core/element.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"

namespace warploom::runtime {

std::uintptr_t buffer_id(const Array& x) {
  return reinterpret_cast<std::uintptr_t>(x.view().storage->allocation().handle);
}

std::vector<PlannedArgument> planned_arguments(const CompiledKernel& kernel, const kernel::Arguments& arguments) {
  using Kind = PlannedArgument::Kind;
  std::vector<PlannedArgument> planned;
  std::size_t taken = 0;
  for (const CompiledKernel::Slot& slot : kernel.slots) {
    if (!slot.is_imaginary_part) ++taken;
    const kernel::Argument& argument = arguments[taken - 1];
    const Array& x = argument.array;
    if (x.defined()) {
      const Kind kind = argument.descriptor != nullptr ? Kind::tensor_map
                        : slot.is_written              ? Kind::output
                                                       : Kind::input;
      planned.push_back(
          {slot.parameter.name, kind, x.dtype(), {}, x.shape(), x.strides(), buffer_id(x), x.view().offset});
      continue;
    }
    // The number as the kernel receives it, rounded to its parameter's dtype.
    const DType dtype = slot.parameter.dtype;
    std::uint64_t bits = 0;
    write_element(&bits, dtype, slot.is_imaginary_part ? Scalar(argument.number.imag()) : argument.number);
    planned.push_back({slot.parameter.name, Kind::number, dtype, read_element(&bits, dtype)});
  }
  return planned;
}

}  // namespace warploom::runtime
