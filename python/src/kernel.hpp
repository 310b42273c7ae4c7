#pragma once

#include <functional>

#include "expr.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/launch.hpp"
#include "warploom/kernel/memory.hpp"

// `warploom.kernel`: the kernel language in Python. Call all of this with the GIL held.
namespace warploom::python {

void bind_kernel(nb::module_& module);
// Its parts.
void bind_kernel_values(nb::module_& kernel);
void bind_kernel_control(nb::module_& kernel);
void bind_kernel_memory(nb::module_& kernel);
void bind_kernel_tiles(nb::module_& kernel);

// These two are in expr.cpp.
/// The line of Python that is running.
kernel::Location caller();
/// Gives a Var the methods of an Expr, and lets it stand for one in every op.
void serve_as_expr(nb::class_<kernel::Variable>& variable);

/// An array argument, or shared or local memory. It is row-major.
struct KernelMemory {
  kernel::Memory memory;
  int ndim = 1;
  /// A number, or a parameter of the kernel, which is declared when first asked for.
  std::function<Expr(int axis)> length;
};

/// One argument in Python that stands for many of the kernel's.
struct PlannedArguments {
  Device device;
  kernel::Arguments arguments{};
  std::int64_t workgroups = 0;
  /// Equal, and above 0, for those that trace the same.
  std::size_t identity = 0;
  /// Declares the parameters, and gives what the traced function gets.
  std::function<nb::object()> declare{};
};

/// For bound functions: a traced value or a number.
class Traced : public nb::object {
  NB_OBJECT_DEFAULT(Traced, object, "typing.Any", [](PyObject*) { return true; })
  operator Expr() const { return to_expr("kernel", *this); }
};

kernel::Exprs to_exprs(nb::handle sequence);

}  // namespace warploom::python
