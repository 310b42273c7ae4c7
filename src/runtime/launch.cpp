#include "warploom/kernel/launch.hpp"

#include <limits>

#include "core/require.hpp"
#include "lang/trace.hpp"
#include "runtime/binder.hpp"
#include "runtime/choice.hpp"
#include "runtime/context.hpp"
#include "runtime/observer.hpp"
#include "runtime/planned_launch.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom {
namespace {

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
  runtime::Recording* const recording = runtime::Recording::current();
  const std::shared_ptr<const runtime::CompiledKernel> compiled =
      context.kernels().get(*this, spec, recording != nullptr ? recording->warming() : nullptr);
  require(workgroups % compiled->cluster_size == 0, "{}: {} workgroups do not make whole clusters of {}", name_,
          workgroups, compiled->cluster_size);
  runtime::Binder binder(*compiled, device, arguments.size());
  for (const Argument& argument : arguments) {
    if (argument.array.defined()) {
      binder.add(argument.array, argument.descriptor.get());
    } else {
      binder.add(argument.number);
    }
  }
  if (Plan* plan = runtime::observed_plan()) {
    plan->launches.push_back(describe(*this, spec, device, workgroups));
    plan->launches.back().arguments = runtime::planned_arguments(*compiled, arguments);
  }
  if (recording != nullptr)
    return recording->add_launch(context, compiled, workgroups, std::move(binder.bound()), arguments);
  context.driver().launch(*compiled->program, workgroups, binder.bound());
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
