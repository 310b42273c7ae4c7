#include "warploom/source_kernel.hpp"

#include <algorithm>

#include "api/problems.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "lang/trace.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom {

struct SourceKernel::Parts {
  std::string name;
  Sources sources;
  SourceKernelOptions options;

  const std::string* source_for(const DeviceInfo& device) const {
    auto found = sources.find(device.backend == "webgpu" ? "wgsl" : device.backend);
    if (found == sources.end() && device.backend == "hip") found = sources.find("cuda");
    return found == sources.end() ? nullptr : &found->second;
  }
};

namespace {

using registry::Call;
using Kind = registry::Parameter::Kind;

constexpr std::string_view targets[] = {"cuda", "hip", "opencl", "wgsl", "metal"};

struct Spec {
  std::shared_ptr<const SourceKernel::Parts> parts;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  std::vector<DType> numbers{};
  auto operator<=>(const Spec&) const = default;
};

void declare(const Spec& spec) {
  kernel::set_workgroup_size(spec.parts->options.workgroup_size);
  for (std::size_t i = 0; i < spec.inputs; ++i) kernel::input(fmt::format("input {}", i), uint32);
  for (std::size_t i = 0; i < spec.outputs; ++i) kernel::output(fmt::format("output {}", i), uint32);
  for (std::size_t i = 0; i < spec.numbers.size(); ++i) kernel::scalar(fmt::format("number {}", i), spec.numbers[i]);
  lang::Trace::current().kernel().hand_written = *spec.parts->source_for(kernel::target());
}

/// Devices without addresses bind whole buffers, and hand-written source takes no offsets.
bool can_bind(const Array& x) {
  return x.is_contiguous() && (x.device().info().capabilities.pointers || x.view().offset == 0);
}

bool share_memory(const Array& a, const Array& b) {
  return a.view().storage == b.view().storage || runtime::may_overlap(a, b);
}

/// Why the elementwise call cannot take these; empty if it can.
std::string elementwise_objection(const SourceKernel& kernel, const std::vector<Operand>& arguments) {
  const auto first = std::find_if(arguments.begin(), arguments.end(), [](const Operand& x) { return x.is_array(); });
  if (first == arguments.end()) return "the elementwise call needs an array";
  for (const Operand& argument : arguments) {
    if (!argument.is_array()) continue;
    const Array& x = argument.array();
    if (x.dtype() != kernel.options().dtype || x.shape() != first->array().shape()) {
      return fmt::format("the elementwise call takes {} arrays of one shape, here {}; got {} {}",
                         kernel.options().dtype, first->array().shape(), x.dtype(), x.shape());
    }
  }
  return {};
}

/// The call's arrays and numbers. A parameter's kind decides its type in the kernel, whatever was typed.
std::vector<Operand> operands_of(const Call& call) {
  std::vector<Operand> operands;
  for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
    const registry::Parameter& parameter = call.op().parameters()[i];
    const auto* array = std::get_if<Array>(&call[i]);
    const auto* number = std::get_if<Scalar>(&call[i]);
    if (array != nullptr && parameter.name != "out") operands.emplace_back(*array);
    if (number != nullptr) operands.emplace_back(parameter.kind <= Kind::integer ? *number : Scalar(number->real()));
  }
  return operands;
}

bool is_plain_call(const Call& call) {
  for (int i = 0; i < std::ssize(call.op().parameters()); ++i) {
    const registry::Parameter& parameter = call.op().parameters()[i];
    const bool is_plain = parameter.kind == Kind::operand ? std::holds_alternative<Array>(call[i])
                          : parameter.kind == Kind::array
                              ? call[i].index() != 0 || parameter.name == "out"
                              : std::holds_alternative<Scalar>(call[i]) || api::has_default(call, i);
    if (!is_plain) return false;
  }
  return true;
}

}  // namespace

SourceKernel::SourceKernel(std::string name, Sources sources, const SourceKernelOptions& options) {
  // Drivers name files after it.
  require(
      !name.empty() && lower_case(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
      "SourceKernel: the name must be that of the entry point; got '{}'", name);
  require(!sources.empty(), "{}: there is no source", name);
  require(options.workgroup_size > 0, "{}: workgroup_size must be positive; got {}", name, options.workgroup_size);
  require(options.scalar_dtype == float32 || options.scalar_dtype == float64,
          "{}: scalar_dtype must be float32 or float64; got {}", name, options.scalar_dtype);
  for (const auto& [target, text] : sources) {
    require(options.scalar_dtype == float32 || (target != "wgsl" && target != "metal"),
            "{}: {} source cannot take float64 numbers", name, target);
    require(std::ranges::count(targets, target) == 1,
            "{}: '{}' is not a target; those are cuda, hip, opencl, wgsl and metal", name, target);
    require(text.find(name) != std::string::npos, "{0}: the {1} source has no entry point named {0}", name, target);
  }
  parts_ = std::make_shared<Parts>(Parts{std::move(name), std::move(sources), options});
}

const std::string& SourceKernel::name() const { return parts_->name; }
const SourceKernelOptions& SourceKernel::options() const { return parts_->options; }
bool SourceKernel::supports(Device device) const { return parts_->source_for(device.info()) != nullptr; }

void SourceKernel::launch(std::int64_t workgroups, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
                          const std::vector<Scalar>& numbers) const {
  require(!outputs.empty(), "{}: a launch needs an output", name());
  require(workgroups >= 0, "{}: workgroups cannot be negative; got {}", name(), workgroups);
  const Device device = outputs[0].device();
  require<Unsupported>(supports(device), "{}: there is no source for {}", name(), device);

  Spec spec{parts_, inputs.size(), outputs.size()};
  kernel::Arguments arguments;
  for (const Array& x : inputs) {
    const bool is_written =
        std::any_of(outputs.begin(), outputs.end(), [&](const Array& output) { return share_memory(x, output); });
    arguments.emplace_back(can_bind(x) && !is_written ? x : copy(x));
  }
  for (const Array& x : outputs) arguments.emplace_back(can_bind(x) ? x : copy(x));
  for (const Scalar number : numbers) {
    require(number.kind() != Scalar::Kind::complex, "{}: pass a complex number as its two parts", name());
    spec.numbers.push_back(number.kind() == Scalar::Kind::real ? options().scalar_dtype : int32);
    arguments.emplace_back(number);
  }
  kernel::Kernel(name(), declare).launch(device, spec, workgroups, arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!can_bind(outputs[i])) outputs[i].assign(arguments[inputs.size() + i].array);
  }
}

Array SourceKernel::operator()(const std::vector<Operand>& arguments) const {
  const std::string objection = elementwise_objection(*this, arguments);
  require(objection.empty(), "{}: {}", name(), objection);
  std::vector<Array> inputs;
  std::vector<Scalar> numbers;
  for (const Operand& argument : arguments) {
    argument.is_array() ? inputs.push_back(argument.array()) : numbers.push_back(argument.number());
  }
  const Array result = empty(inputs[0].shape(), {.dtype = options().dtype, .device = inputs[0].device()});
  numbers.emplace_back(result.size());
  launch(ceil_div(result.size(), options().workgroup_size), inputs, {result}, numbers);
  return result;
}

registry::Definition SourceKernel::as_op(std::string signature) const {
  registry::Definition definition{
      .name = name(),
      .signature = std::move(signature),
      .summary = "A hand-written kernel.",
      .run = [kernel = *this](const Call& call) { return registry::Results{kernel(operands_of(call))}; }};
  const registry::Op op(definition);
  for (const registry::Parameter& parameter : op.parameters()) {
    const bool is_number = parameter.kind >= Kind::boolean && parameter.kind <= Kind::real;
    require(parameter.name != "out" && (parameter.kind == Kind::array || is_number),
            "{}: a hand-written op takes array, bool, int and float, and no out; got ({})", name(),
            definition.signature);
    const std::string example = is_number ? "1" : fmt::format("1048576:{}", options().dtype);
    if (parameter.required) definition.example += fmt::format("{}={} ", parameter.name, example);
  }
  return definition;
}

registry::Variant SourceKernel::as_variant(std::string op) const {
  const auto accepts = [kernel = *this](const Call& call) {
    const std::vector<Operand> operands = operands_of(call);
    return is_plain_call(call) && elementwise_objection(kernel, operands).empty() &&
           std::all_of(operands.begin(), operands.end(),
                       [&](const Operand& x) { return !x.is_array() || kernel.supports(x.array().device()); });
  };
  return {std::move(op), name(), as_op().run, accepts};
}

}  // namespace warploom
