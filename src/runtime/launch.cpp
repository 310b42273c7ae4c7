#include "warploom/kernel/launch.hpp"

#include <limits>

#include "core/element.hpp"
#include "core/require.hpp"
#include "lang/trace.hpp"
#include "runtime/choice.hpp"
#include "runtime/context.hpp"
#include "runtime/observer.hpp"
#include "runtime/planned_launch.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom {
namespace {

using runtime::BoundArgument;
using runtime::CompiledKernel;
using Kind = ir::Parameter::Kind;

BoundArgument bind_scalar(const CompiledKernel& kernel, const CompiledKernel::Slot& slot, Scalar number) {
  const DType dtype = slot.parameter.dtype;
  if (dtype == int32 || dtype == uint32) {
    const std::int64_t value = number.integer();
    require(dtype == int32 ? value == static_cast<std::int32_t>(value) : value >> 32 == 0,
            "{}: '{}' is {}, which cannot hold {}", kernel.name, slot.parameter.name, dtype, value);
  }
  BoundArgument bound;
  write_element(&bound.bits, dtype, slot.is_imaginary_part ? Scalar(number.imag()) : number);
  return bound;
}

BoundArgument bind_array(const CompiledKernel& kernel, const CompiledKernel::Slot& slot,
                         const kernel::Argument& argument, Device device) {
  const runtime::View& view = argument.array.view();
  const std::string& name = slot.parameter.name;
  require(view.context == &device.context(), "{}: it runs on {}, but '{}' is on {}", kernel.name, device, name,
          Device(*view.context));
  require(!slot.is_written || !view.storage->is_read_only(), "{}: '{}' is read-only", kernel.name, name);
  require<Unsupported>(view.end - view.begin <= device.info().max_buffer_bytes,
                       "{}: '{}' spans {} bytes, and the limit for one array on {} is {}; work on slices of it",
                       kernel.name, name, view.end - view.begin, device, device.info().max_buffer_bytes);
  return {&view.storage->allocation(), view.offset, view.begin, view.end, 0, argument.descriptor.get()};
}

std::vector<BoundArgument> bind(const CompiledKernel& kernel, const kernel::Arguments& arguments, Device device) {
  require(arguments.size() == kernel.argument_count,
          "{}: the kernel declares {} parameters, but was given {} arguments", kernel.name, kernel.argument_count,
          arguments.size());
  std::vector<BoundArgument> bound;
  bound.reserve(kernel.slots.size());
  std::size_t taken = 0;
  for (const CompiledKernel::Slot& slot : kernel.slots) {
    if (!slot.is_imaginary_part) ++taken;
    const kernel::Argument& argument = arguments[taken - 1];
    const Kind given = argument.descriptor != nullptr ? Kind::descriptor
                       : argument.array.defined()     ? Kind::buffer
                                                      : Kind::scalar;
    constexpr std::string_view kinds[] = {"an array", "a number", "a tensor map"};
    require(given == slot.parameter.kind, "{}: '{}' takes {}, but was given {}", kernel.name, slot.parameter.name,
            kinds[static_cast<int>(slot.parameter.kind)], kinds[static_cast<int>(given)]);
    bound.push_back(given == Kind::scalar ? bind_scalar(kernel, slot, argument.number)
                                          : bind_array(kernel, slot, argument, device));
  }
  return bound;
}

/// Traces the kernel again, since the cache keeps no IR.
PlannedLaunch describe(const kernel::AnyKernel& kernel, const void* spec, Device device, std::int64_t workgroups) {
  const ir::Kernel code = lang::trace_kernel(kernel.name(), device.info(), [&] { kernel.trace(spec); }).code;
  return {code.name,
          workgroups,
          code.workgroup_size,
          code.cluster_size,
          ir::shared_layout(code).bytes,
          device.context().driver().source(code)};
}

}  // namespace

void kernel::AnyKernel::launch(Device device, const void* spec, std::int64_t workgroups,
                               const Arguments& arguments) const {
  if (workgroups == 0) return;
  require<Unsupported>(workgroups > 0 && workgroups <= std::numeric_limits<std::int32_t>::max(),
                       "{}: a launch has up to 2^31 - 1 workgroups; got {}", name_, workgroups);
  runtime::Context& context = device.context();
  const std::shared_ptr<const CompiledKernel> compiled = context.kernels().get(*this, spec);
  require(workgroups % compiled->cluster_size == 0, "{}: {} workgroups do not make whole clusters of {}", name_,
          workgroups, compiled->cluster_size);
  std::vector<BoundArgument> bound = bind(*compiled, arguments, device);
  if (Plan* plan = runtime::observed_plan()) {
    plan->launches.push_back(describe(*this, spec, device, workgroups));
    plan->launches.back().arguments = runtime::planned_arguments(*compiled, arguments);
  }
  if (runtime::Recording* recording = runtime::Recording::current()) {
    return recording->add_launch(context, compiled, workgroups, std::move(bound), arguments);
  }
  context.driver().launch(*compiled->program, workgroups, bound);
}

kernel::TensorMap::TensorMap(const Array& array, const TensorMapOptions& options) : array_(array) {
  const int ndim = array.ndim();
  require(
      ndim >= 1 && ndim <= 5 && options.box.size() == ndim && (options.steps.empty() || options.steps.size() == ndim),
      "TensorMap: shape {} must have 1 to 5 axes, and the box {} as many", array.shape(), options.box);
  bool is_aligned = runtime::alignment(array) >= 16 && (array.stride(-1) == 1 || array.shape(-1) == 1);
  for (int axis = 0; axis < ndim - 1; ++axis) {
    is_aligned &=
        array.shape(axis) == 1 || (array.stride(axis) >= 0 && array.stride(axis) * itemsize(array.dtype()) % 16 == 0);
  }
  require(is_aligned,
          "TensorMap: the last stride must be 1, and the address and other strides multiples of 16 bytes; got {} "
          "strides {}",
          array.dtype(), array.strides());
  descriptor_ =
      std::make_shared<runtime::Descriptor>(array.device().context().driver().encode_tensor_map(array, options));
}

void runtime::launch_on_host(std::string_view name, const std::function<void()>& work) {
  if (Plan* plan = observed_plan()) plan->launches.push_back({.kernel = std::string(name)});
  if (Recording* recording = Recording::current()) return recording->add_host_launch(work);
  work();
}

}  // namespace warploom
