// Tracing a Python function into a kernel, and launching it.
#include "kernel.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/require.hpp"
#include "exchange.hpp"
#include "ir/wrapping.hpp"
#include "lang/trace.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/checking.hpp"
#include "runtime/choice.hpp"
#include "runtime/context.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/plan.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

struct ArgumentType {
  DType dtype = float32;
  /// -1 for a number.
  int ndim = -1;
  /// Of an array's lengths.
  DType index = int32;
  /// The identity of PlannedArguments; else 0.
  std::size_t plan = 0;
  auto operator<=>(const ArgumentType&) const = default;
};

/// One trace. It holds nothing of Python's, so the kernel cache can keep it.
struct Form {
  lang::TracedKernel traced;
  /// For each argument.
  std::vector<bool> is_written;
  /// The argument and axis of each parameter after the arguments' own.
  std::vector<std::pair<int, int>> lengths;
};

struct Spec {
  std::shared_ptr<const Form> form;
  auto operator<=>(const Spec&) const = default;
};

void replay(const Spec& spec) {
  lang::Trace::current().kernel() = spec.form->traced.code;
  lang::Trace::current().imaginary_parameters = spec.form->traced.imaginary_parameters;
}

/// The Python function itself is the instance's `__wrapped__`, where the garbage collector sees it.
struct UserKernel {
  std::string name;
  int workgroup_size;
  bool is_checked;
  std::map<std::tuple<const runtime::Context*, std::vector<ArgumentType>, std::size_t>, std::shared_ptr<const Form>>
      forms{};
};
using Self = nb::pointer_and_handle<UserKernel>;

bool needs_int64(std::int64_t n) { return n != static_cast<std::int32_t>(n); }

ArgumentType type_of(const Operand& operand, bool any_double) {
  if (operand.is_array()) {
    const Array& x = operand.array();
    return {x.dtype(), x.ndim(), needs_int64(x.size()) ? int64 : int32};
  }
  const DType dtype = operand.number().default_dtype();
  if (is_integer(dtype)) return {needs_int64(operand.number().integer()) ? int64 : int32};
  if (!any_double || dtype == bool_) return {dtype};
  return {is_complex(dtype) ? complex128 : float64};
}

const PlannedArguments* if_planned(nb::handle object) {
  return nb::isinstance<PlannedArguments>(object) ? &nb::cast<const PlannedArguments&>(object) : nullptr;
}

/// A number holds the place of each plan among the operands.
std::vector<ArgumentType> types_of(std::span<const Operand> operands, const nb::args& arguments) {
  const bool any_double = std::ranges::any_of(
      operands, [](const Operand& x) { return x.is_array() && real_dtype(x.array().dtype()) == float64; });
  std::vector<ArgumentType> types;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const PlannedArguments* planned = if_planned(arguments[i]);
    types.push_back(planned != nullptr ? ArgumentType{.plan = planned->identity} : type_of(operands[i], any_double));
  }
  return types;
}

/// Inputs let the driver cache them, and their elements may bound a loop that holds a barrier.
void mark_inputs(ir::Kernel& code) {
  for (ir::Memory& memory : code.memories) memory.writable = memory.space != ir::Space::buffer;
  ir::for_each_instruction(code, [&](const ir::Instruction& instruction) {
    if (instruction.op == ir::Op::store || instruction.op == ir::Op::atomic)
      code.memories[instruction.target].writable = true;
  });
}

std::shared_ptr<const Form> trace(Self self, Device device, const std::vector<ArgumentType>& types,
                                  const nb::args& given, const nb::dict& settings) {
  const nb::object function = self.h.attr("__wrapped__");
  const auto names = nb::cast<std::vector<std::string>>(
      nb::module_::import_("warploom._source").attr("parameter_names")(function, types.size()));
  const auto constants = nb::borrow<nb::dict>(settings.attr("copy")());
  int workgroup_size = 0;
  require<ArgumentTypeError>(
      nb::try_cast(constants.attr("pop")("workgroup_size", self.p->workgroup_size), workgroup_size),
      "{}: workgroup_size must be an integer", self.p->name);
  const auto form = std::make_shared<Form>();
  std::vector<std::size_t> memories;
  const runtime::CheckedKernels checked(self.p->is_checked);
  form->traced = lang::trace_kernel(self.p->name, device.info(), [&] {
    kernel::set_workgroup_size(workgroup_size);
    nb::list arguments;
    for (int i = 0; i < std::ssize(types); ++i) {
      const auto [dtype, ndim, index, plan] = types[i];
      memories.push_back(lang::Trace::current().kernel().memories.size());
      if (ndim < 0) {
        arguments.append(plan != 0 ? if_planned(given[i])->declare() : wrap(kernel::scalar(names[i], dtype)));
        continue;
      }
      const auto length = [form, i, index = index, name = names[i],
                           known = std::make_shared<kernel::Exprs>(ndim)](int axis) {
        if ((*known)[axis].defined()) return (*known)[axis];
        (*known)[axis] = kernel::scalar(fmt::format("{}_length{}", name, axis), index);
        form->lengths.emplace_back(i, axis);
        return (*known)[axis];
      };
      arguments.append(KernelMemory{kernel::output(names[i], dtype), ndim, length});
    }
    require<ArgumentTypeError>(function(*arguments, **constants).is_none(),
                               "{}: a kernel returns nothing; store its results in an array argument", self.p->name);
    mark_inputs(lang::Trace::current().kernel());
    ir::expect_overflow(lang::Trace::current().kernel());
  });
  for (std::size_t i = 0; i < types.size(); ++i)
    form->is_written.push_back(types[i].ndim >= 0 && form->traced.code.memories[memories[i]].writable);
  return form;
}

/// A number for each different set of keywords. They are kept in the instance, since they may refer to it.
std::size_t identify(Self self, const nb::kwargs& constants) {
  if (constants.empty()) return 0;
  nb::list parts;
  for (const auto [name, value] : constants) {
    require<ArgumentTypeError>(
        if_array(value) == nullptr && !value.attr("__hash__").is_none() && !nb::hasattr(value, "__dlpack__"),
        "{}: a keyword is a constant of the trace, but {} is a {}; pass arrays by position, and a "
        "list as a tuple",
        self.p->name, nb::str(name).c_str(), nb::inst_name(value).c_str());
    // 0.0 equals -0.0 and (1,) equals (1.0,), but they trace differently.
    const bool needs_text = nb::isinstance<nb::float_>(value) || nb::isinstance<nb::tuple>(value);
    parts.append(nb::make_tuple(name, value.type(), value, needs_text ? nb::repr(value) : nb::str("")));
  }
  const nb::object known = self.h.attr("_constants");
  return nb::cast<std::size_t>(known.attr("setdefault")(nb::tuple(parts), nb::len(known) + 1));
}

std::shared_ptr<const Form> find_or_trace(Self self, Device device, std::span<const Operand> operands,
                                          const nb::args& arguments, const nb::kwargs& constants) {
  std::tuple key(&std::as_const(device.context()), types_of(operands, arguments), identify(self, constants));
  if (const auto found = self.p->forms.find(key); found != self.p->forms.end()) return found->second;
  const std::shared_ptr<const Form> form = trace(self, device, std::get<1>(key), arguments, constants);
  return self.p->forms.try_emplace(std::move(key), form).first->second;
}

/// Host data goes to the device of the other arrays.
std::vector<Operand> to_operands(const std::string& name, const nb::args& arguments, OptionalDevice& device) {
  std::vector<Operand> operands(arguments.size(), 0);
  for (const bool from_host : {false, true}) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const nb::handle argument = arguments[i];
      const Array* array = if_array(argument);
      if (const PlannedArguments* planned = if_planned(argument)) {
        if (!device) device = planned->device;
      } else if (const std::optional<Scalar> number = array == nullptr ? if_scalar(argument) : std::nullopt) {
        operands[i] = *number;
      } else if (from_host == (array == nullptr && (is_sequence(argument) || is_ndarray(argument)))) {
        require<ArgumentTypeError>(array != nullptr || is_array_like(argument),
                                   "{}: a kernel takes arrays and numbers, not {}; pass a constant by keyword", name,
                                   nb::inst_name(argument).c_str());
        operands[i] = as_argument(argument, {.device = from_host ? device : OptionalDevice()});
        if (!device) device = operands[i].array().device();
      }
    }
  }
  return operands;
}

void launch(Self self, std::int64_t workgroups, const nb::args& arguments, const nb::kwargs& constants) {
  const std::string& name = self.p->name;
  OptionalDevice device;
  std::vector<Operand> operands = to_operands(name, arguments, device);
  require(device.has_value(), "{}: a launch takes the number of workgroups, then at least one array", name);
  require(workgroups >= 0, "{}: workgroups cannot be negative; got {}", name, workgroups);
  const std::shared_ptr<const Form> form = find_or_trace(self, *device, operands, arguments, constants);
  std::vector<const PlannedArguments*> plans;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (form->is_written[i] && if_array(arguments[i]) == nullptr) operands[i] = asarray(arguments[i], {.copy = false});
    plans.push_back(if_planned(arguments[i]));
  }
  without_gil([&] {
    kernel::Arguments bound;
    std::vector<std::pair<Array, Array>> copied_outputs;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Operand& x = operands[i];
      if (plans[i] != nullptr) {
        bound.insert(bound.end(), plans[i]->arguments.begin(), plans[i]->arguments.end());
      } else if (!x.is_array()) {
        bound.emplace_back(x.number());
      } else {
        bound.emplace_back(ops::contiguous(x.array()));
        if (form->is_written[i] && !x.array().is_contiguous())
          copied_outputs.emplace_back(x.array(), bound.back().array);
      }
    }
    for (const auto& [argument, axis] : form->lengths) bound.emplace_back(operands[argument].array().shape(axis));
    const runtime::CheckedKernels checked(self.p->is_checked);
    kernel::Kernel(name, replay).launch(*device, {form}, workgroups, bound);
    for (const auto& [output, copied] : copied_outputs) output.assign(copied);
  });
}

std::string source(Self self, const std::string& target, const nb::args& arguments, const nb::kwargs& constants) {
  const Device device = offline_device(target);
  nb::list examples;
  for (const nb::handle argument : arguments) {
    const PlannedArguments* planned = if_planned(argument);
    require(planned == nullptr || planned->device == device,
            "{}: a product is planned for one device; plan it with arrays on wl.offline_device(\"{}\")", self.p->name,
            target);
    const std::optional<DType> dtype = if_dtype(argument);
    examples.append(dtype ? wrap(empty({1}, {*dtype, device})) : nb::borrow(argument));
  }
  OptionalDevice theirs;
  const std::vector<Operand> operands = to_operands(self.p->name, nb::borrow<nb::args>(nb::tuple(examples)), theirs);
  return device.context().driver().source(find_or_trace(self, device, operands, arguments, constants)->traced.code);
}

nb::object make_kernel(const nb::callable& function, int workgroup_size, bool check) {
  const std::string name = nb::str(nb::getattr(function, "__name__", nb::str("kernel"))).c_str();
  const nb::object made = nb::cast(UserKernel{name == "<lambda>" ? "kernel" : name, workgroup_size, check});
  nb::module_::import_("functools").attr("update_wrapper")(made, function);
  made.attr("_constants") = nb::dict();
  return made;
}

}  // namespace

void bind_kernel(nb::module_& module) {
  nb::module_ kernel = module.def_submodule("kernel", "The kernel language: write a kernel once, for every device.");
  nb::class_<UserKernel>(kernel, "Kernel", "What `kernel` makes of a function.", nb::dynamic_attr())
      .def("launch", launch, "workgroups"_a, "args"_a, "constants"_a,
           "Queues the kernel on its arrays' device. Arrays and numbers go by position. Keywords are constants, for "
           "which the function is traced anew; `workgroup_size` is the kernel's own.")
      .def("source", source, "target"_a, "args"_a, "constants"_a,
           "The kernel's source for a target such as \"cuda\" or \"wgsl\". It takes a launch's arguments, of which an "
           "array with one axis may be given as its dtype.")
      .def_ro("workgroup_size", &UserKernel::workgroup_size)
      .def("__call__",
           [](const UserKernel& self, const nb::args&, const nb::kwargs&) {
             fail<ArgumentTypeError>(
                 "{0}: write {0}.launch(workgroups, ...). A helper that kernels call is a plain function", self.name);
           })
      .def("__repr__", [](const UserKernel& self) { return fmt::format("<kernel {}>", self.name); })
      // By name, as functions are.
      .def("__reduce__", [](nb::handle self) { return nb::getattr(self, "__qualname__", nb::str("<kernel>")); });
  kernel.def("kernel", make_kernel, "function"_a, nb::kw_only(), "workgroup_size"_a = 256, "check"_a = true,
             "Makes a kernel of a function of arrays and numbers. It is traced once for each device, and each list of "
             "the arguments' dtypes and numbers of axes. With `check`, the cpu device reports an index out of range or "
             "a race.");
  kernel.def(
      "kernel",
      [](int workgroup_size, bool check) {
        return nb::cpp_function(
            [=](const nb::callable& function) { return make_kernel(function, workgroup_size, check); });
      },
      nb::kw_only(), "workgroup_size"_a = 256, "check"_a = true,
      nb::sig("def kernel(*, workgroup_size: int = 256, check: bool = True) -> "
              "collections.abc.Callable[[collections.abc.Callable[..., None]], warploom.kernel.Kernel]"));
  kernel.def(
      "choose",
      [](const std::string& name, int preferred, const std::vector<int>& candidates) {
        return runtime::choose(name, preferred, candidates);
      },
      "name"_a, "preferred"_a, "candidates"_a,
      "On the host, before a launch: a number that affects only speed. It is `preferred`, unless `wl.forced_plan` or "
      "`wl.tune` has chosen another of the candidates. Start its name with \"user.\".");
  bind_kernel_values(kernel);
  bind_kernel_control(kernel);
  bind_kernel_memory(kernel);
  bind_kernel_tiles(kernel);
}

}  // namespace warploom::python
