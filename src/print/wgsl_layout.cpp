#include <algorithm>

#include "core/shape.hpp"
#include "print/wgsl.hpp"

namespace warploom::print {
namespace {

using ir::Op;

/// How a kernel accesses one memory. Sizes are in bytes.
struct Usage {
  int widest = 0;
  int narrowest_store = 16;
  bool has_atomics = false;
};

std::vector<Usage> find_usage(const ir::Kernel& kernel) {
  std::vector<Usage> usages(kernel.memories.size());
  ir::for_each_instruction(kernel, [&](const ir::Instruction& access) {
    if (access.op != Op::load && access.op != Op::store && access.op != Op::atomic) return;
    const std::size_t count = access.op == Op::store ? access.operands.size() - 1 : access.results.size();
    const int bytes = static_cast<int>(count) * itemsize(kernel.memories[access.target].dtype);
    Usage& usage = usages[access.target];
    usage.widest = std::max(usage.widest, bytes);
    if (access.op == Op::store) usage.narrowest_store = std::min(usage.narrowest_store, bytes);
    usage.has_atomics |= access.op == Op::atomic;
  });
  return usages;
}

/// Binds every array. The uniform block has the numbers alone, which take 4 bytes each; the offsets fall past them.
void lay_out_hand_written(const ir::Kernel& kernel, WgslLayout& layout) {
  const int past_numbers = 4 * static_cast<int>(kernel.parameters.size() - kernel.memories.size());
  int numbers = 0;
  for (const ir::Parameter& parameter : kernel.parameters) {
    if (parameter.memory != ir::none) layout.arrays.push_back({parameter.memory});
    layout.positions.push_back(parameter.memory == ir::none ? 4 * numbers++ : past_numbers);
  }
  layout.block_bytes = static_cast<int>(round_up(past_numbers + 4, 16));
}

}  // namespace

WgslLayout::WgslLayout(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options) {
  if (kernel.hand_written) {
    lay_out_hand_written(kernel, *this);
    return;
  }
  const std::vector<Usage> usages = find_usage(kernel);
  int spare_bindings = options.overlapping_bindings ? device.max_buffers : 0;
  for (std::size_t i = 0; i < usages.size(); ++i) {
    if (usages[i].widest > 0 && kernel.memories[i].space == ir::Space::buffer) --spare_bindings;
  }

  for (ir::Id id = 0; id < static_cast<ir::Id>(usages.size()); ++id) {
    const ir::Memory& memory = kernel.memories[id];
    const Usage& usage = usages[id];
    if (usage.widest == 0) continue;
    const DType scalar = itemsize(memory.dtype) < 4 || memory.dtype == int64 ? uint32 : memory.dtype;
    const int lanes = memory.space == ir::Space::local ? 1 : std::max(1, usage.widest / itemsize(scalar));
    // A store of less than a word is made of atomics, which spare the neighbours.
    const bool atomic = usage.has_atomics || usage.narrowest_store < 4;
    const bool needs_scalars =
        lanes == 1 || atomic || (usage.narrowest_store < usage.widest && !options.component_stores);
    if (lanes > 1 && (!needs_scalars || (memory.space == ir::Space::buffer && spare_bindings-- > 0))) {
      arrays.push_back({id, scalar, lanes, false});
    }
    if (needs_scalars) arrays.push_back({id, scalar, 1, atomic});
  }

  int end = 8;
  for (const ir::Parameter& parameter : kernel.parameters) {
    const int size = parameter.kind == ir::Parameter::Kind::scalar ? itemsize(parameter.dtype) : 4;
    positions.push_back(static_cast<int>(round_up(end, size)));
    end = positions.back() + size;
  }
  block_bytes = static_cast<int>(round_up(end, 16));
}

}  // namespace warploom::print
