#include "warploom/fuse.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/require.hpp"
#include "epilogue.hpp"
#include "exchange.hpp"
#include "expr.hpp"
#include "host_numbers.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

/// That of the call in progress on this thread, which a kept epilogue uses if it meets new dtypes.
thread_local const FusedTraces::Definition* epilogue_definition = nullptr;

Expr trace_epilogue(const Expr& sum, std::span<const Expr> extra) {
  std::vector<Expr> arguments{sum};
  arguments.insert(arguments.end(), extra.begin(), extra.end());
  const FusedTraces::Returned returned = (*epilogue_definition)(arguments);
  require(returned.elements.size() == 1, "epilogue: the function must return one value, and cannot reduce");
  return returned.elements[0];
}

/// What is known of a function for one list of `argument_kinds`.
struct Form {
  explicit Form(const std::string& name) : traces(name) {}
  FusedTraces traces;
  HostSteps steps;
  TracedEpilogue epilogue = trace_epilogue;
};

/// The Python function itself is the instance's `__wrapped__`, where the garbage collector sees it.
struct FusedFunction {
  std::string name;
  std::map<std::string, Form> forms{};
  /// Whether it returns a tuple, if only of one element.
  bool returns_several = false;
};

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
      const bool on_host = is_sequence(argument) || is_ndarray(argument);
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

using Self = nb::pointer_and_handle<FusedFunction>;
using Work = std::function<std::vector<Array>(const Form&, const FusedTraces::Definition&, std::span<const Operand>)>;

nb::tuple arguments_of(Self self, const nb::args& positional, const nb::kwargs& keywords) {
  if (keywords.empty()) return nb::borrow<nb::tuple>(positional);
  return by_position(self.p->name, self.h.attr("__wrapped__"), positional, keywords);
}

/// Runs `work` without the GIL.
std::vector<Array> run(Self self, const nb::tuple& arguments, const Work& work) {
  FusedFunction& fused = *self.p;
  std::vector<Operand> operands = to_operands(fused.name, arguments);
  Form& form = fused.forms.try_emplace(argument_kinds(operands), fused.name).first->second;
  HostNumbers numbers(form.steps, arguments);
  const FusedTraces::Definition definition = [&](std::span<const Expr> elements) {
    const AcquiredGil gil;
    return to_returned(fused, numbers.trace(self.h.attr("__wrapped__"), elements));
  };
  std::vector<Array> results;
  numbers.run(operands, [&] { results = without_gil([&] { return work(form, definition, operands); }); });
  return results;
}

nb::object as_tuple(std::vector<Array> arrays) {
  nb::list several;
  for (Array& array : arrays) several.append(wrap(std::move(array)));
  return nb::tuple(several);
}

nb::object as_returned(const FusedFunction& fused, std::vector<Array> results) {
  return !fused.returns_several && results.size() == 1 ? wrap(std::move(results[0])) : as_tuple(std::move(results));
}

nb::tuple one_or_several(nb::handle object) { return is_sequence(object) ? nb::tuple(object) : nb::make_tuple(object); }

nb::object call(Self self, const nb::args& positional, nb::handle out, const nb::kwargs& keywords) {
  const nb::tuple arguments = arguments_of(self, positional, keywords);
  // Inside another traced function, it is simply part of that one.
  for (const nb::handle argument : arguments) {
    if (traced_calls.is_traced(argument)) return self.h.attr("__wrapped__")(*arguments);
  }
  std::vector<Array> outputs;
  if (!out.is_none()) {
    for (const nb::handle array : one_or_several(out)) outputs.push_back(asarray(array, {.copy = false}));
  }
  std::vector<Array> results = run(self, arguments, [&](const Form& form, const auto& definition, auto operands) {
    return form.traces.call(definition, operands, outputs);
  });
  return out.is_none() ? as_returned(*self.p, std::move(results)) : nb::borrow(out);
}

/// Host data goes to the device of the arguments.
std::vector<std::optional<Operand>> to_changes(const std::string& name, nb::handle given, const nb::tuple& arguments) {
  const auto first = std::find_if(arguments.begin(), arguments.end(), if_array);
  const nb::object beside = first == arguments.end() ? nb::int_(0) : nb::borrow(*first);
  std::vector<std::optional<Operand>> changes;
  for (const nb::handle change : one_or_several(given)) {
    changes.emplace_back();
    if (!change.is_none()) changes.back() = to_operands(name, nb::make_tuple(change, beside))[0];
  }
  return changes;
}

nb::object vjp(Self self, nb::handle cotangents, const nb::args& positional, nb::handle argnums,
               const nb::kwargs& keywords) {
  const nb::tuple arguments = arguments_of(self, positional, keywords);
  const std::vector<std::optional<Operand>> changes = to_changes(self.p->name, cotangents, arguments);
  std::vector<int> wanted;
  if (!argnums.is_none()) {
    for (const nb::handle position : one_or_several(argnums)) {
      require<ArgumentTypeError>(nb::try_cast(position, wanted.emplace_back()),
                                 "{}: argnums must be an integer or a tuple of them", self.p->name);
    }
    if (wanted.empty()) return nb::tuple();
  }
  return as_tuple(run(self, arguments, [&](const Form& form, const auto& definition, auto operands) {
    return form.traces.vjp(definition, changes, operands, wanted);
  }));
}

nb::object jvp(Self self, nb::handle tangents, const nb::args& positional, const nb::kwargs& keywords) {
  const nb::tuple arguments = arguments_of(self, positional, keywords);
  const std::vector<std::optional<Operand>> changes = to_changes(self.p->name, tangents, arguments);
  return as_returned(*self.p, run(self, arguments, [&](const Form& form, const auto& definition, auto operands) {
    return form.traces.jvp(definition, changes, operands);
  }));
}

nb::object fuse(const nb::callable& function) {
  std::string name = nb::str(nb::getattr(function, "__name__", nb::str("fused"))).c_str();
  if (name == "<lambda>") name = "fused";
  nb::object fused = nb::cast(FusedFunction{name});
  return nb::module_::import_("functools").attr("update_wrapper")(fused, function);
}

}  // namespace

registry::Results with_epilogue(nb::handle function, nb::handle extra, const Array& beside,
                                const std::function<registry::Results(TracedEpilogue, std::vector<Operand>)>& work) {
  const nb::object fused =
      nb::isinstance<FusedFunction>(function) ? nb::borrow(function) : fuse(nb::borrow<nb::callable>(function));
  // An array holds the sum's place among the arguments.
  const nb::tuple arguments(nb::make_tuple(wrap(beside)) + one_or_several(extra));
  return run({nb::inst_ptr<FusedFunction>(fused), fused}, arguments,
             [&](const Form& form, const auto& definition, auto operands) {
               struct Restore {
                 const FusedTraces::Definition* outer;
                 ~Restore() { epilogue_definition = outer; }
               };
               const Restore restore{std::exchange(epilogue_definition, &definition)};
               return work(form.epilogue, {operands.begin() + 1, operands.end()});
             });
}

void bind_fuse(nb::module_& module) {
  bind_expr(module);
  nb::class_<FusedFunction>(module, "Fused", "What `fuse` returns.", nb::dynamic_attr(), nb::is_weak_referenceable())
      .def("__call__", call, "args"_a, "out"_a = nb::none(), "kwargs"_a,
           nb::sig("def __call__(self, *args: typing.Any, out: typing.Any = None, **kwargs: typing.Any) -> typing.Any"),
           "Takes arrays, which broadcast, and numbers. `out` is an array, or a tuple with one for each result.")
      .def("vjp", vjp, "cotangents"_a.none(), "args"_a, "argnums"_a = nb::none(), "kwargs"_a,
           nb::sig("def vjp(self, cotangents: typing.Any, *args: typing.Any, "
                   "argnums: int | collections.abc.Sequence[int] | None = None, **kwargs: typing.Any) "
                   "-> tuple[warploom.Array, ...]"),
           "The gradients of the floating-point array arguments, or of those at the positions `argnums`, each summed "
           "over the axes along which it broadcasts.\n\nThere is a cotangent for each result: an array of its shape, a "
           "number, or None for zero.")
      .def("jvp", jvp, "tangents"_a.none(), "args"_a, "kwargs"_a,
           nb::sig("def jvp(self, tangents: typing.Any, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"),
           "How the results change. There is a tangent for each floating-point array argument: an array of its shape, "
           "a number, or None for zero.")
      .def("__repr__",
           [](const FusedFunction& self) { return nb::str("<fused function {}>").format(self.name.c_str()); })
      // By name, as functions are.
      .def("__reduce__", [](nb::handle self) { return nb::getattr(self, "__qualname__", nb::str("<fused>")); });
  module.def("fuse", fuse, "function"_a, nb::sig("def fuse(function: typing.Callable[..., typing.Any]) -> Fused"),
             "Makes one kernel of a function of elementwise ops, and of reductions that share their axes, with "
             "one result or several.\n\nThe function is traced once for each device and list of dtypes, so what it "
             "captures is "
             "fixed then. Numbers that change belong among its arguments.");
}

}  // namespace warploom::python
