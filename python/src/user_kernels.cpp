// Users' own kernels, ops and variants.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/require.hpp"
#include "exchange.hpp"
#include "registry.hpp"
#include "warploom/source_kernel.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using registry::Call;
using registry::Results;

/// A Python function that any thread may call, copy or drop.
class Callback {
 public:
  explicit Callback(nb::object function)
      : function_(new nb::object(std::move(function)),
                  [](const nb::object* held) { release_in_python([held] { delete held; }); }) {}

  Results run(const Call& call) const {
    const AcquiredGil gil;
    const nb::object returned = invoke(call);
    if (const Array* array = if_array(returned)) return {*array};
    Results results;
    for (const nb::handle item : PyTuple_Check(returned.ptr()) ? nb::tuple(returned) : nb::make_tuple(returned)) {
      const Array* array = if_array(item);
      require<ArgumentTypeError>(array != nullptr, "{}: the function must return an Array or a tuple of them, not {}",
                                 call.op().name(), nb::inst_name(item).c_str());
      results.push_back(*array);
    }
    return results;
  }

  bool test(const Call& call) const {
    const AcquiredGil gil;
    return static_cast<bool>(nb::bool_(invoke(call)));
  }

 private:
  /// The arguments are positional up to the signature's `*`. `out` is left off, as the result is copied to it.
  nb::object invoke(const Call& call) const {
    nb::list positional;
    nb::dict keywords;
    for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
      const registry::Parameter& parameter = call.op().parameters()[i];
      if (parameter.name == "out") continue;
      if (parameter.keyword_only) {
        keywords[parameter.name.c_str()] = wrap_value(call[i]);
      } else {
        positional.append(wrap_value(call[i]));
      }
    }
    return (*function_)(*positional, **keywords);
  }

  std::shared_ptr<const nb::object> function_;
};

std::vector<Array> to_arrays(const nb::sequence& objects, const AsArrayOptions& options) {
  std::vector<Array> arrays;
  for (const nb::handle object : objects) arrays.push_back(asarray(object, options));
  return arrays;
}

void bind_source_kernel(nb::module_& module) {
  nb::class_<SourceKernel>(module, "SourceKernel",
                           "A kernel written by hand. Its entry point has its name, and takes a pointer for each input "
                           "and each output, and then the numbers: integers as int, and reals in `scalar_dtype`.")
      .def(
          "__init__",
          [](SourceKernel* self, std::string name, const std::map<std::string, std::string>& sources,
             int workgroup_size, DType dtype, DType scalar_dtype) {
            new (self)
                SourceKernel(std::move(name), {sources.begin(), sources.end()}, {workgroup_size, dtype, scalar_dtype});
          },
          "name"_a, "sources"_a, "workgroup_size"_a = SourceKernelOptions().workgroup_size, "dtype"_a = "float32",
          "scalar_dtype"_a = "float32")
      .def_prop_ro("name", &SourceKernel::name)
      .def(
          "supports",
          [](const SourceKernel& self, const DeviceLike& device) { return self.supports(to_device(device)); },
          "device"_a, "Whether there is source for that device.")
      .def(
          "launch",
          [](const SourceKernel& self, std::int64_t workgroups, const nb::sequence& inputs, const nb::sequence& outputs,
             const std::vector<Scalar>& numbers) {
            const std::vector<Array> read = to_arrays(inputs, {}), written = to_arrays(outputs, {.copy = false});
            without_gil([&] { self.launch(workgroups, read, written, numbers); });
          },
          "workgroups"_a, "inputs"_a, "outputs"_a, "numbers"_a = nb::tuple(),
          "Queues the kernel. It sees every array as row-major.")
      .def(
          "__call__",
          [](const SourceKernel& self, const nb::args& arguments) {
            std::vector<Operand> operands;
            for (const nb::handle object : arguments) {
              const std::optional<Scalar> number = if_array(object) == nullptr ? if_scalar(object) : std::nullopt;
              operands.push_back(number ? Operand(*number) : Operand(asarray(object)));
            }
            return without_gil([&] { return self(operands); });
          },
          "The elementwise call: the result, shaped as the arrays are, is the output; the count of elements follows "
          "the numbers; and there is at least a thread for each.");
}

std::string name_of(const nb::callable& function, const std::optional<std::string>& name) {
  if (name) return *name;
  if (nb::isinstance<SourceKernel>(function)) return nb::cast<const SourceKernel&>(function).name();
  require(nb::hasattr(function, "__name__"), "registry.add: {} has no name, so give one", nb::repr(function).c_str());
  return nb::str(function.attr("__name__")).c_str();
}

const registry::Op& add_op(const nb::callable& function, std::string name, std::string signature, std::string example) {
  registry::Definition definition;
  if (nb::isinstance<SourceKernel>(function)) {
    definition = nb::cast<const SourceKernel&>(function).as_op(std::move(signature));
  } else {
    const nb::object doc = nb::getattr(function, "__doc__", nb::none());
    definition = {.signature = std::move(signature),
                  .summary = doc.is_none() ? "" : nb::str(doc).c_str(),
                  .run = [callback = Callback(function)](const Call& call) { return callback.run(call); }};
  }
  definition.name = std::move(name);
  if (!example.empty()) definition.example = std::move(example);
  const registry::Op parsed(definition);
  for (const registry::Parameter& parameter : parsed.parameters())
    require(parameter.name != "out", "{}: an op added from Python returns its result, and takes no out", parsed.name());
  return registry::add(std::move(definition));
}

const registry::Op& add_variant(const nb::callable& function, std::string name, const std::string& op,
                                const std::optional<nb::callable>& accepts) {
  registry::Variant variant;
  if (nb::isinstance<SourceKernel>(function)) {
    variant = nb::cast<const SourceKernel&>(function).as_variant(op);
  } else {
    variant = {.op = op, .run = [callback = Callback(function)](const Call& call) { return callback.run(call); }};
  }
  variant.name = std::move(name);
  if (accepts) {
    variant.accepts = [own = variant.accepts, callback = Callback(*accepts)](const Call& call) {
      return (!own || own(call)) && callback.test(call);
    };
  }
  registry::add_variant(std::move(variant));
  return registry::get(op);
}

}  // namespace

nb::object wrap_value(const registry::Value& value) {
  if (const auto* array = std::get_if<Array>(&value)) return wrap(*array);
  if (const auto* arrays = std::get_if<std::vector<Array>>(&value)) return nb::cast(*arrays, nb::rv_policy::copy);
  if (const auto* number = std::get_if<Scalar>(&value)) return wrap(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return nb::cast(*text);
  if (const auto* dtype = std::get_if<DType>(&value)) return wrap(*dtype);
  if (const auto* device = std::get_if<Device>(&value)) return nb::cast(*device, nb::rv_policy::copy);
  if (const auto* ints = std::get_if<std::vector<std::int64_t>>(&value)) {
    return ints->size() == 1 ? nb::cast(ints->front()) : nb::tuple(nb::cast(*ints));
  }
  return nb::none();
}

void bind_user_kernels(nb::module_& module, nb::module_& registry) {
  bind_source_kernel(module);
  registry.def(
      "add",
      [](const nb::callable& kernel, const std::optional<std::string>& name,
         const std::optional<std::string>& signature, const std::string& example,
         const std::optional<std::string>& variant_of,
         const std::optional<nb::callable>& accepts) -> const registry::Op& {
        require(variant_of ? !signature && example.empty() : !accepts,
                "registry.add: signature and example are for a new op, and accepts is for a variant");
        return variant_of ? add_variant(kernel, name_of(kernel, name), *variant_of, accepts)
                          : add_op(kernel, name_of(kernel, name), signature.value_or("x: array"), example);
      },
      "kernel"_a, nb::kw_only(), "name"_a = nb::none(), "signature"_a = nb::none(), "example"_a = "",
      "variant_of"_a = nb::none(), "accepts"_a = nb::none(), nb::rv_policy::reference,
      "Adds a SourceKernel, or a function of arrays, as a new op or as a variant of the op `variant_of`; returns the "
      "op. A variant takes the calls for which `accepts`, given the same arguments, is true.");
  registry.def("remove_variant", registry::remove_variant, "op"_a, "name"_a, "Takes back a variant that was added.");
}

}  // namespace warploom::python
