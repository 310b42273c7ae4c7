#pragma once

#include <functional>
#include <vector>

#include "module.hpp"

// Calling the registry's ops with Python's arguments.
namespace warploom::registry {
class Call;
}

namespace warploom::python {

/// Takes its arguments as vectorcall does: the positional ones, then a value for each name in `keywords`, a tuple
/// or null. `instead`, if given, does the call in the op's place, with the GIL held.
nb::object call_op(const registry::Op& op, PyObject* const* arguments, std::size_t positional, PyObject* keywords,
                   const std::function<std::vector<Array>(const registry::Call&)>& instead = {});

/// The named tuple of an op with several results, as in PyTorch: `topk(x, 3).indices`.
nb::handle result_class(const registry::Op& op);
nb::handle result_class(const std::string& op, const std::vector<std::string>& field_names);

/// Whether an operator should try this as its other operand, rather than leave it to that object's own type.
bool is_operand(nb::handle object);

/// `operator_slots()`, with the in-place operators and subscripts.
const PyType_Slot* array_slots();

nb::object get_item(const Array& x, nb::handle key);
void set_item(const Array& x, nb::handle key, nb::handle value);

}  // namespace warploom::python
