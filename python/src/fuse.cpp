#include "warploom/fuse.hpp"

#include <algorithm>
#include <map>

#include "core/require.hpp"
#include "exchange.hpp"
#include "expr.hpp"
#include "host_numbers.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

/// What is known of a function for one list of `argument_kinds`.
struct Form {
  explicit Form(const std::string& name) : traces(name) {}
  FusedTraces traces;
  HostSteps steps;
};

/// The Python function itself is the instance's `__wrapped__`, where the garbage collector sees it.
struct FusedFunction {
  std::string name;
  std::map<std::string, Form> forms{};
  /// Whether it returns a tuple, if only of one element.
  bool returns_several = false;
};

bool is_sequence(nb::handle object) { return nb::isinstance<nb::tuple>(object) || nb::isinstance<nb::list>(object); }

FusedTraces::Returned to_returned(FusedFunction& fused, const nb::object& result) {
  fused.returns_several = is_sequence(result);
  if (const Reduced* reduced = if_reduced(result)) return {.reduction = *reduced};
  const std::string context = fused.name + "'s result";
  if (!fused.returns_several) return {{to_expr(context, result)}};
  FusedTraces::Returned returned;
  for (const nb::handle element : result) returned.elements.push_back(to_expr(context, element));
  return returned;
}

/// Host data goes to the device of the other arrays.
std::vector<Operand> to_operands(const std::string& name, const nb::tuple& arguments) {
  OptionalDevice device;
  bool only_numbers = true;
  for (const nb::handle argument : arguments) {
    if (const Array* array = if_array(argument); array != nullptr && !device) device = array->device();
    only_numbers = only_numbers && !device && if_scalar(argument);
  }
  std::vector<Operand> operands;
  operands.reserve(arguments.size());
  for (const nb::handle argument : arguments) {
    if (const Array* array = if_array(argument)) {
      operands.emplace_back(*array);
    } else if (const std::optional<Scalar> number = if_scalar(argument)) {
      const bool sets_precision =
          only_numbers && is_numpy_double(argument) && default_device().info().capabilities.float64;
      operands.push_back(sets_precision ? Operand(asarray(argument)) : *number);
    } else {
      require<ArgumentTypeError>(is_array_like(argument),
                                 "{}: a fused function takes arrays and numbers, not {}; fix other settings with a "
                                 "closure or functools.partial",
                                 name, nb::inst_name(argument).c_str());
      const bool on_host = is_sequence(argument) || nb::hasattr(argument, "__array_interface__");
      const bool beside_double = is_sequence(argument) && std::any_of(arguments.begin(), arguments.end(), is_double);
      operands.emplace_back(asarray_beside(argument, beside_double, on_host ? device : OptionalDevice()));
    }
  }
  return operands;
}

/// A letter for each: an array, or a number of one kind.
std::string argument_kinds(std::span<const Operand> operands) {
  std::string kinds;
  for (const Operand& x : operands) kinds += x.is_array() ? 'a' : "birc"[static_cast<int>(x.number().kind())];
  return kinds;
}

nb::tuple by_position(const std::string& name, nb::handle function, const nb::args& positional,
                      const nb::kwargs& keywords) {
  const nb::object bound =
      nb::module_::import_("inspect").attr("signature")(function).attr("bind")(*positional, **keywords);
  require<ArgumentTypeError>(nb::dict(bound.attr("kwargs")).empty(),
                             "{}: give a fused function every argument before the last that you give by name", name);
  return nb::tuple(bound.attr("args"));
}

nb::object call(nb::pointer_and_handle<FusedFunction> self, const nb::args& positional, nb::handle out,
                const nb::kwargs& keywords) {
  FusedFunction& fused = *self.p;
  const nb::object function = self.h.attr("__wrapped__");
  const nb::tuple arguments =
      keywords.empty() ? nb::borrow<nb::tuple>(positional) : by_position(fused.name, function, positional, keywords);
  // Inside another traced function, it is simply part of that one.
  for (const nb::handle argument : arguments) {
    if (if_expr(argument) != nullptr) return function(*arguments);
  }

  std::vector<Operand> operands = to_operands(fused.name, arguments);
  Form& form = fused.forms.try_emplace(argument_kinds(operands), fused.name).first->second;
  std::vector<Array> outputs;
  if (!out.is_none()) {
    for (const nb::handle array : is_sequence(out) ? nb::tuple(out) : nb::make_tuple(out)) {
      outputs.push_back(asarray(array, {.copy = false}));
    }
  }
  HostNumbers numbers(form.steps, arguments);
  const FusedTraces::Definition definition = [&](std::span<const Expr> elements) {
    const AcquiredGil gil;
    return to_returned(fused, numbers.trace(function, elements));
  };
  std::vector<Array> results;
  numbers.run(operands,
              [&] { results = without_gil([&] { return form.traces.call(definition, operands, outputs); }); });

  if (!out.is_none()) return nb::borrow(out);
  if (!fused.returns_several && results.size() == 1) return wrap(std::move(results[0]));
  nb::list several;
  for (Array& result : results) several.append(wrap(std::move(result)));
  return nb::tuple(several);
}

nb::object fuse(const nb::callable& function) {
  std::string name = nb::str(nb::getattr(function, "__name__", nb::str("fused"))).c_str();
  if (name == "<lambda>") name = "fused";
  nb::object fused = nb::cast(FusedFunction{name});
  return nb::module_::import_("functools").attr("update_wrapper")(fused, function);
}

}  // namespace

void bind_fuse(nb::module_& module) {
  bind_expr(module);
  nb::class_<FusedFunction>(module, "Fused", "What `fuse` returns.", nb::dynamic_attr())
      .def("__call__", call, "args"_a, "out"_a = nb::none(), "kwargs"_a,
           nb::sig("def __call__(self, *args: typing.Any, out: typing.Any = None, **kwargs: typing.Any) -> typing.Any"),
           "Takes arrays, which broadcast, and numbers. `out` is an array, or a tuple with one for each result.")
      .def("__repr__",
           [](const FusedFunction& self) { return nb::str("<fused function {}>").format(self.name.c_str()); })
      // By name, as functions are.
      .def("__reduce__", [](nb::handle self) { return nb::getattr(self, "__qualname__", nb::str("<fused>")); });
  module.def("fuse", fuse, "function"_a, nb::sig("def fuse(function: typing.Callable[..., typing.Any]) -> Fused"),
             "Makes one kernel of a function of elementwise ops, with one result or several; it may end in one "
             "reduction.\n\nThe function is traced once for each device and list of dtypes, so what it captures is "
             "fixed then. Numbers that change belong among its arguments.");
}

}  // namespace warploom::python
