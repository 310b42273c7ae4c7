#include "epilogue.hpp"

#include "calls.hpp"
#include "core/require.hpp"

namespace warploom::python {

std::string_view epilogue_keywords(const registry::Op& op) {
  if (op.name() == "gemm") return ", epilogue=None, extra=()";
  return op.name() == "conv1d" || op.name() == "conv2d" ? ", activation=None, epilogue=None, extra=()" : "";
}

nb::object call_with_epilogue(const registry::Op& op, PyObject* const* arguments, std::size_t positional,
                              PyObject* keywords) {
  if (keywords == nullptr) return call_op(op, arguments, positional, keywords);
  const bool is_gemm = op.name() == "gemm";
  std::vector<PyObject*> others(arguments, arguments + positional);
  nb::list other_names;
  nb::handle function = Py_None, extra = Py_None, activation = Py_None;
  PyObject* const* value = arguments + positional;
  for (const nb::handle keyword : nb::borrow<nb::tuple>(keywords)) {
    const std::string_view name = nb::borrow<nb::str>(keyword).c_str();
    nb::handle* const own = name == "epilogue"                 ? &function
                            : name == "extra"                  ? &extra
                            : name == "activation" && !is_gemm ? &activation
                                                               : nullptr;
    if (own != nullptr) {
      *own = *value++;
    } else {
      others.push_back(*value++);
      other_names.append(keyword);
    }
  }
  const nb::tuple names(other_names);
  const bool no_extra = extra.is_none() || (nb::isinstance<nb::tuple>(extra) && nb::len(extra) == 0);
  require(no_extra || !function.is_none(), "{}: extra is for an epilogue, but there is none", op.name());
  if (function.is_none() && activation.is_none()) return call_op(op, others.data(), positional, names.ptr());
  require<ArgumentTypeError>(function.is_none() || PyCallable_Check(function.ptr()) != 0,
                             "{}: epilogue must be a function of the sum and of extra, not {}", op.name(),
                             nb::inst_name(function).c_str());
  const Activation parsed =
      activation.is_none() ? Activation::none : parse_activation(op.name(), nb::str(activation).c_str());

  return call_op(op, others.data(), positional, names.ptr(), [&](const registry::Call& call) {
    const auto run = [&](TracedEpilogue epilogue, std::vector<Operand> operands) {
      return (is_gemm ? ops::call_gemm : ops::call_convolution)(call,
                                                                {parsed, std::move(epilogue), std::move(operands)});
    };
    if (function.is_none()) return without_gil([&] { return run({}, {}); });
    return with_epilogue(function, no_extra ? nb::tuple() : nb::borrow(extra), call.array(is_gemm ? "a" : "x"), run);
  });
}

}  // namespace warploom::python
