// Python's operators, as type slots that call the registry's ops with no method look-up between.
#include "calls.hpp"
#include "core/require.hpp"
#include "host_numbers.hpp"
#include "warploom/registry.hpp"

namespace warploom::python {
namespace {

/// An op's name, as a template argument.
struct Name {
  constexpr Name(const char* name) {
    for (int i = 0; name[i] != '\0'; ++i) text[i] = name[i];
  }
  char text[24] = {};
};

template <class Work>
PyObject* guarded(const Work& work) noexcept {
  try {
    return work().release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

template <Name name>
const registry::Op& op() {
  static const registry::Op& found = registry::get(name.text);
  return found;
}

template <Name name>
PyObject* unary(PyObject* x) noexcept {
  return guarded([&] {
    if (nb::object number = HostNumbers::operate(name.text, x)) return number;
    return call_op(op<name>(), &x, 1, nullptr);
  });
}

template <Name name>
PyObject* binary(PyObject* a, PyObject* b) noexcept {
  if (!is_operand(a) || !is_operand(b)) Py_RETURN_NOTIMPLEMENTED;
  PyObject* const arguments[] = {a, b};
  return guarded([&] {
    if (nb::object number = HostNumbers::operate(name.text, a, b)) return number;
    return call_op(op<name>(), arguments, 2, nullptr);
  });
}

template <Name name>
PyObject* in_place(PyObject* a, PyObject* b) noexcept {
  if (!is_operand(b)) Py_RETURN_NOTIMPLEMENTED;
  static PyObject* const keywords = Py_BuildValue("(s)", "out");
  PyObject* const arguments[] = {a, b, a};
  return guarded([&] { return call_op(op<name>(), arguments, 2, keywords); });
}

template <binaryfunc power>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) noexcept {
  if (modulus != Py_None) Py_RETURN_NOTIMPLEMENTED;
  return power(a, b);
}

PyObject* compare(PyObject* a, PyObject* b, int comparison) noexcept {
  static_assert(Py_LT == 0 && Py_LE == 1 && Py_EQ == 2 && Py_NE == 3 && Py_GT == 4 && Py_GE == 5);
  constexpr binaryfunc comparisons[] = {binary<"less">,      binary<"less_equal">, binary<"equal">,
                                        binary<"not_equal">, binary<"greater">,    binary<"greater_equal">};
  return comparisons[comparison](a, b);
}

PyObject* subscript(PyObject* x, PyObject* key) noexcept {
  return guarded([&] { return get_item(nb::cast<const Array&>(nb::handle(x)), key); });
}

int assign_subscript(PyObject* x, PyObject* key, PyObject* value) noexcept {
  try {
    require<ArgumentTypeError>(value != nullptr, "del: an array's elements cannot be deleted");
    set_item(nb::cast<const Array&>(nb::handle(x)), key, value);
    return 0;
  } catch (...) {
    raise_current_exception();
    return -1;
  }
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

std::vector<PyType_Slot> with_operators(std::vector<PyType_Slot> slots) {
  slots.insert(slots.end(), {
                                slot(Py_nb_add, binary<"add">),
                                slot(Py_nb_subtract, binary<"subtract">),
                                slot(Py_nb_multiply, binary<"multiply">),
                                slot(Py_nb_true_divide, binary<"divide">),
                                slot(Py_nb_floor_divide, binary<"floor_divide">),
                                slot(Py_nb_remainder, binary<"remainder">),
                                slot(Py_nb_power, without_modulus<binary<"pow">>),
                                slot(Py_nb_and, binary<"bitwise_and">),
                                slot(Py_nb_or, binary<"bitwise_or">),
                                slot(Py_nb_xor, binary<"bitwise_xor">),
                                slot(Py_nb_lshift, binary<"bitwise_left_shift">),
                                slot(Py_nb_rshift, binary<"bitwise_right_shift">),
                                slot(Py_nb_invert, unary<"bitwise_invert">),
                                slot(Py_nb_negative, unary<"negative">),
                                slot(Py_nb_positive, unary<"positive">),
                                slot(Py_nb_absolute, unary<"abs">),
                                slot(Py_tp_richcompare, compare),
                                {0, nullptr},
                            });
  return slots;
}

}  // namespace

const PyType_Slot* operator_slots() {
  static const std::vector<PyType_Slot> slots = with_operators({});
  return slots.data();
}

const PyType_Slot* array_slots() {
  static const std::vector<PyType_Slot> slots = with_operators({
      slot(Py_nb_matrix_multiply, binary<"matmul">),
      slot(Py_nb_inplace_matrix_multiply, in_place<"matmul">),
      slot(Py_nb_inplace_add, in_place<"add">),
      slot(Py_nb_inplace_subtract, in_place<"subtract">),
      slot(Py_nb_inplace_multiply, in_place<"multiply">),
      slot(Py_nb_inplace_true_divide, in_place<"divide">),
      slot(Py_nb_inplace_floor_divide, in_place<"floor_divide">),
      slot(Py_nb_inplace_remainder, in_place<"remainder">),
      slot(Py_nb_inplace_power, without_modulus<in_place<"pow">>),
      slot(Py_nb_inplace_and, in_place<"bitwise_and">),
      slot(Py_nb_inplace_or, in_place<"bitwise_or">),
      slot(Py_nb_inplace_xor, in_place<"bitwise_xor">),
      slot(Py_nb_inplace_lshift, in_place<"bitwise_left_shift">),
      slot(Py_nb_inplace_rshift, in_place<"bitwise_right_shift">),
      slot(Py_mp_subscript, subscript),
      slot(Py_mp_ass_subscript, assign_subscript),
  });
  return slots.data();
}

}  // namespace warploom::python
