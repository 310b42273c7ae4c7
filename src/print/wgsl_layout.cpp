#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ir/accesses.hpp"
#include "print/wgsl.hpp"

namespace warploom::print {
namespace {

using ir::Op;

/// How a kernel accesses one memory. Sizes are in bytes.
struct Usage {
  int widest = 0;
  int narrowest_store = 16;
  bool has_atomics = false;
  DType scalar = uint32;

  /// A store of less than a word is made of atomics, which spare the neighbours.
  bool is_atomic() const { return has_atomics || narrowest_store < 4; }
};

std::vector<Usage> find_usage(const ir::Kernel& kernel) {
  std::vector<Usage> usages(kernel.memories.size());
  ir::for_each_instruction(kernel, [&](const ir::Instruction& access) {
    if (!is_access(access.op)) return;
    const int bytes = access_bytes(kernel, access);
    Usage& usage = usages[access.target];
    usage.widest = std::max(usage.widest, bytes);
    if (access.op == Op::store) usage.narrowest_store = std::min(usage.narrowest_store, bytes);
    usage.has_atomics |= access.op == Op::atomic;
    usage.scalar = word_dtype(kernel.memories[access.target].dtype);
  });
  return usages;
}

/// Of one array that serves both. Loads and stores can convert its words, but atomics cannot.
Usage combined(const ir::Kernel& kernel, const Usage& a, const Usage& b) {
  require<Unsupported>(a.scalar == b.scalar || !a.is_atomic() || !b.is_atomic(),
                       "kernel {}: WebGPU cannot update overlapping memory atomically as both {} and {}", kernel.name,
                       a.scalar, b.scalar);
  DType scalar = a.scalar == b.scalar ? a.scalar : uint32;
  if (a.is_atomic() || b.is_atomic()) scalar = a.is_atomic() ? a.scalar : b.scalar;
  return {std::max(a.widest, b.widest), std::min(a.narrowest_store, b.narrowest_store), a.has_atomics || b.has_atomics,
          scalar};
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

WgslLayout::WgslLayout(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options,
                       const SharedBindings& shared) {
  if (kernel.hand_written) {
    lay_out_hand_written(kernel, *this);
    return;
  }
  std::vector<Usage> usages = find_usage(kernel);
  for (const auto& [memory, owner] : shared) usages[owner] = combined(kernel, usages[owner], usages[memory]);
  int spare_bindings = options.overlapping_bindings ? device.max_buffers : 0;
  for (std::size_t i = 0; i < usages.size(); ++i) {
    if (usages[i].widest > 0 && kernel.memories[i].space == ir::Space::buffer) --spare_bindings;
  }

  for (ir::Id id = 0; id < static_cast<ir::Id>(usages.size()); ++id) {
    const ir::Memory& memory = kernel.memories[id];
    const ir::Id owner = shared.contains(id) ? shared.at(id) : ir::none;
    const Usage& usage = usages[owner == ir::none ? id : owner];
    if (usage.widest == 0) continue;
    const DType scalar = usage.scalar;
    const int lanes = memory.space == ir::Space::local ? 1 : std::max(1, usage.widest / itemsize(scalar));
    const bool atomic = usage.is_atomic();
    const bool needs_scalars =
        lanes == 1 || atomic || (usage.narrowest_store < usage.widest && !options.component_stores);
    if (lanes > 1 && (!needs_scalars || (memory.space == ir::Space::buffer && spare_bindings-- > 0))) {
      arrays.push_back({id, scalar, lanes, false, owner});
    }
    if (needs_scalars) arrays.push_back({id, scalar, 1, atomic, owner});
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
