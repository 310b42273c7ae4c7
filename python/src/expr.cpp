#include "expr.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <set>

#include "core/require.hpp"
#include "host_numbers.hpp"
#include "kernel.hpp"
#include "ops/elementwise/number_limits.hpp"
#include "warploom/math.hpp"
#include "warploom/registry.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using registry::Op;
using registry::Parameter;

constexpr const char* reductions[] = {"sum", "mean",      "min", "max", "argmin", "argmax", "any",
                                      "all", "logsumexp", "var", "std", "norm",   "prod"};

/// The ufuncs through which NumPy's scalars do `number * expr` and its like.
constexpr const char* operator_ufuncs[] = {
    "add",         "subtract",   "multiply",    "divide", "floor_divide", "remainder", "power",         "less",
    "bitwise_and", "bitwise_or", "bitwise_xor", "equal",  "not_equal",    "greater",   "greater_equal", "less_equal"};

nb::handle expr_class;
nb::handle reduced_class;
nb::handle variable_class;

template <class T>
const T* if_instance(nb::handle object, nb::handle type) noexcept {
  return object.type().is(type) && nb::inst_ready(object) ? nb::inst_ptr<T>(object) : nullptr;
}

[[noreturn]] void refuse_at_caller(std::string_view advice) {
  const kernel::Location where = caller();
  fail<ArgumentTypeError>("{}:{}: {}", where.file, where.line, advice);
}

bool is_among(std::span<const char* const> names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

nb::object our_function(const char* name) {
  return nb::getattr(nb::module_::import_("warploom._core"), name, nb::none());
}

bool is_given(nb::handle argument) { return argument.is_valid() && !argument.is_none(); }

nb::object trace_elementwise_call(const Op& op, std::span<const nb::handle> arguments) {
  std::vector<Expr> operands;
  std::string mode;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = op.parameters()[i];
    if (parameter.kind == Parameter::Kind::operand) {
      operands.push_back(parameter.required || is_given(arguments[i]) ? to_expr(op.name(), arguments[i]) : Expr());
    } else if (parameter.kind == Parameter::Kind::string && is_given(arguments[i])) {
      mode = nb::str(arguments[i]).c_str();
    }
  }
  if (std::ranges::any_of(operands, [](const Expr& x) { return x.defined() && x.dtype() == uint64; })) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (const Scalar* number = operands[i].literal(); number != nullptr && if_expr(arguments[i]) == nullptr)
        operands[i] = with_64_bits(arguments[i], *number);
    }
  }
  for (int i = 0; i < 2 && operands.size() == 2; ++i) {
    const ops::OperandPlace place{op.name(), i};
    if (!ops::needs_comparand(place, operands[i].dtype(), operands[1 - i].dtype())) continue;
    const auto apply = [place, other = operands[1 - i].dtype()](nb::handle x, nb::handle) {
      return wrap(ops::comparand(place, *if_scalar(x), other));
    };
    const nb::object exact = HostNumbers::step(fmt::format("{} {} {}", op.name(), i, operands[1 - i].dtype()), apply,
                                               arguments[i], nb::none());
    if (exact.is_valid()) operands[i] = *if_expr(exact);
  }
  return wrap(trace_elementwise(op.name(), operands, mode));
}

nb::object trace_reduction(const Op& op, std::span<const nb::handle> arguments) {
  for (const nb::handle argument : arguments.subspan(1)) {
    require<ArgumentTypeError>(!argument.is_valid() || if_expr(argument) == nullptr,
                               "{}: only x may be a traced value; to compare two, write wl.maximum(a, b) or "
                               "wl.minimum(a, b), and write axes and other settings as constants",
                               op.name());
  }
  Reduced reduced{to_expr(op.name(), arguments[0]), op.name()};
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    if (!is_given(arguments[i])) continue;
    const std::string& name = op.parameters()[i].name;
    if (name == "axis") {
      const std::optional<Dims> axes = if_dims(arguments[i]);
      require<ArgumentTypeError>(axes.has_value(), "{}: axis must be an integer or a tuple of them", op.name());
      reduced.axis = *axes;
      continue;
    }
    const std::optional<Scalar> number = if_scalar(arguments[i]);
    require<ArgumentTypeError>(number.has_value(), "{}: {} must be a number", op.name(), name);
    if (name == "keepdims") reduced.keepdims = number->nonzero();
    if (name == "correction") reduced.correction = number->real();
    if (name == "ord") reduced.ord = number->real();
  }
  return nb::cast(std::move(reduced));
}

nb::object trace_cast(const Expr& x, nb::handle dtype) {
  const std::optional<DType> to = if_dtype(dtype);
  require<ArgumentTypeError>(to.has_value(), "astype: {} is not one of Warploom's dtypes", nb::repr(dtype).c_str());
  // A traced half may still carry float32's digits.
  return wrap(cast(is_half(x.dtype()) || is_float8(x.dtype()) ? cast(x, float32) : x, *to));
}

nb::object trace_softmax(const std::string& name, std::span<const nb::handle> arguments) {
  SoftmaxOptions options;
  require<ArgumentTypeError>(!is_given(arguments[1]) || nb::try_cast(arguments[1], options.axis),
                             "{}: axis must be an integer", name);
  const Expr x = to_expr(name, arguments[0]);
  return wrap(name == "softmax" ? softmax(x, options) : log_softmax(x, options));
}

nb::object trace_call(const Op& op, std::span<const nb::handle> arguments) {
  const std::string& name = op.name();
  require(op.parameters().back().name != "out" || !is_given(arguments.back()),
          "{}: takes no out while a function is traced; return the result instead", name);
  if (is_elementwise(name)) return trace_elementwise_call(op, arguments);
  if (is_among(reductions, name)) return trace_reduction(op, arguments);
  if (name == "softmax" || name == "log_softmax") return trace_softmax(name, arguments);
  if (name == "interp") return trace_interp(arguments[0], arguments[1], arguments[2]);
  if (name == "astype") return trace_cast(to_expr(name, arguments[0]), arguments[1]);
  fail<Unsupported>(
      "{}: cannot take a traced value, which stands for one element. A traced function is made of elementwise ops, and "
      "a fused one of reductions and softmax too; call wl.{} outside it",
      name, name);
}

[[noreturn]] void refuse_numpy(const std::string& name) {
  const std::string ours = name == "power"           ? "pow"
                           : name == "absolute"      ? "abs"
                           : name.starts_with("arc") ? "a" + name.substr(3)
                                                     : name;
  const bool exists = !our_function(ours.c_str()).is_none();
  fail<ArgumentTypeError>("numpy.{}: NumPy cannot compute on a traced value; write {} instead", name,
                          exists ? "wl." + ours : "it with Warploom's elementwise ops");
}

nb::object array_ufunc(nb::handle /*self*/, nb::handle ufunc, nb::handle /*method*/, const nb::args& inputs,
                       const nb::kwargs& keywords) {
  const auto name = nb::cast<std::string>(ufunc.attr("__name__"));
  if (!is_among(operator_ufuncs, name) || inputs.size() != 2 || !keywords.empty()) refuse_numpy(name);
  // In a comparison, NumPy has already made an array of its scalar.
  const nb::handle first = inputs[0];
  const bool is_boxed = nb::getattr(first, "ndim", nb::none()).equal(nb::int_(0));
  const std::string op = name == "power" ? "pow" : name;
  const nb::object left = is_boxed ? first.attr("item")() : nb::borrow(first);
  if (nb::object number = HostNumbers::operate(op, left, inputs[1])) return number;
  return our_function(op.c_str())(left, inputs[1]);
}

/// Each way in which Python asks for a value that exists only on the device.
template <class T>
void def_refusals(nb::class_<T>& traced) {
  traced.def("__bool__", [](const T&) -> bool {
    refuse_at_caller(
        "a traced function cannot branch on a traced value, which is known only on the device. Write "
        "wl.where(condition, a, b) for `if`; &, | and ~ for `and`, `or` and `not`; and wl.maximum or wl.minimum for "
        "max or min. In a kernel, `with k.when(condition):` is `if`, and k.loop_while is `while`");
  });
  for (const char* conversion : {"__float__", "__int__", "__index__", "__complex__"}) {
    traced.def(conversion, [](const T&) -> nb::object {
      refuse_at_caller(
          "a traced value is no Python number, as the math module, float(), int() and range() need. Write wl.exp(x) "
          "for math.exp(x), and so on, and x.astype(dtype) to convert. In a kernel, k.loop is range, and only an "
          "array takes a traced index");
    });
  }
  traced.def("__getitem__", [](const T&, nb::handle) -> nb::object {
    refuse_at_caller("a traced value is one element, and cannot be indexed; slice the array before the call");
  });
  traced.def("__array__", [](const T&, const nb::args&, const nb::kwargs&) -> nb::object { refuse_numpy("asarray"); });
  traced.def("__array_function__", [](const T&, nb::handle function, const nb::args&) -> nb::object {
    refuse_numpy(nb::cast<std::string>(function.attr("__name__")));
  });
  traced.def("__array_ufunc__", array_ufunc);
}

template <class T>
void def_methods(nb::class_<T>& traced) {
  traced.def_prop_ro("dtype", [](const T& x) { return Expr(x).dtype(); })
      .def_prop_ro("real", [](const T& z) { return real(z); })
      .def_prop_ro("imag", [](const T& z) { return imag(z); })
      .def(
          "astype", [](const T& x, nb::handle dtype) { return trace_cast(x, dtype); }, "dtype"_a,
          "Rounds to nearest even.");
  // The ops are bound later.
  const auto def_method = [&](const char* name) {
    traced.def(name, [name](nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
      // As Array's methods, these take NumPy's keywords too.
      const nb::object dtype = keywords.attr("pop")("dtype", nb::none());
      if (keywords.contains("ddof")) keywords["correction"] = keywords.attr("pop")("ddof");
      return our_function(name)(dtype.is_none() ? nb::borrow(self) : self.attr("astype")(dtype), *arguments,
                                **keywords);
    });
  };
  for (const char* name : reductions) def_method(name);
  for (const char* name : {"abs", "clip", "conj"}) def_method(name);
  def_refusals(traced);
}

}  // namespace

nb::object wrap(const Expr& x) { return nb::cast(x, nb::rv_policy::copy); }

nb::tuple wrap(std::span<const Expr> values) {
  nb::list wrapped;
  for (const Expr& value : values) wrapped.append(wrap(value));
  return nb::tuple(wrapped);
}

const Expr* if_expr(nb::handle object) noexcept { return if_instance<Expr>(object, expr_class); }

const Reduced* if_reduced(nb::handle object) noexcept { return if_instance<Reduced>(object, reduced_class); }

Expr to_expr(std::string_view op, nb::handle object) {
  if (const Expr* x = if_expr(object)) return *x;
  if (const Reduced* reduced = if_reduced(object)) return *reduced;
  if (const auto* variable = if_instance<kernel::Variable>(object, variable_class)) return *variable;
  if (const std::optional<Scalar> number = if_scalar(object)) return *number;
  require<ArgumentTypeError>(!nb::hasattr(object, "__dlpack__"),
                             "{}: a traced function cannot use an array from outside; pass it as an argument", op);
  fail<ArgumentTypeError>("{}: expected a traced value or a number, not {}", op, nb::inst_name(object).c_str());
}

kernel::Location caller() {
  // The IR keeps a plain pointer to each name.
  static auto& files = *new std::set<std::string>;
  const nb::handle frame(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  if (!frame) return {};
  const nb::bytes file(frame.attr("f_code").attr("co_filename").attr("encode")("utf-8", "backslashreplace"));
  return {files.emplace(file.c_str()).first->c_str(), PyFrame_GetLineNumber(PyEval_GetFrame())};
}

void serve_as_expr(nb::class_<kernel::Variable>& variable) {
  def_methods(variable);
  variable_class = variable;
}

void bind_expr(nb::module_& module) {
  operator_module();
  nb::class_<Expr> expr(module, "Expr", "One element of an argument or result, while a function is being traced.",
                        nb::type_slots(operator_slots()), nb::is_final());
  def_methods(expr);
  expr.def("__repr__", [](const Expr& x) { return fmt::format("<traced {}>", x.dtype()); });

  nb::class_<Reduced> reduced(module, "Reduced", "A reduction of traced values, which serves as an Expr.",
                              nb::type_slots(operator_slots()), nb::is_final());
  def_methods(reduced);

  expr_class = expr;
  reduced_class = reduced;
  traced_calls = {[](nb::handle object) {
                    const nb::handle type = object.type();
                    return type.is(expr_class) || type.is(reduced_class) || type.is(variable_class);
                  },
                  trace_call};
}

}  // namespace warploom::python
