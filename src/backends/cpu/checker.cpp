#include "backends/cpu/checker.hpp"

#include <algorithm>
#include <limits>

#include "core/require.hpp"
#include "runtime/checking.hpp"

namespace warploom::backends::cpu {
namespace {

/// A NaN in either float dtype, and far out of range as an index.
constexpr std::uint32_t poison = 0x7ffa5a5a;

std::string_view verb(ir::Op op) {
  if (op == ir::Op::load) return "reads";
  return op == ir::Op::store ? "writes" : "atomically updates";
}

std::string_view name_of(const ir::Memory& memory) {
  return memory.name.empty() ? std::string_view("memory") : memory.name;
}

std::string describe(const Site& site, const ir::Memory& memory, std::int64_t index) {
  const std::string_view name = name_of(memory);
  if (site.count == 1) return fmt::format("{} {}[{}]", verb(site.op), name, index);
  return fmt::format("{} {} elements at {}[{}]", verb(site.op), site.count, name, index);
}

}  // namespace

Checker::Checker(const Program& program, std::span<const runtime::BoundArgument> arguments, const CheckOptions& options)
    : program_(program), options_(options), memories_(program.interface.memories.size()) {
  const Interface& interface = program.interface;
  for (std::size_t id = 0; id < memories_.size(); ++id) {
    const ir::Memory& memory = interface.memories[id];
    memories_[id].limit = memory.length;
    if (memory.space == ir::Space::shared) memories_[id].history.resize(memory.length);
  }
  for (std::size_t k = 0; k < interface.parameters.size(); ++k) {
    const ir::Id id = interface.parameters[k].memory;
    if (id == ir::none) continue;
    const runtime::BoundArgument& argument = arguments[k];
    const int bytes = itemsize(interface.memories[id].dtype);
    memories_[id] = {(argument.begin - argument.offset) / bytes, (argument.end - argument.offset) / bytes,
                     Slot::of(argument.allocation->handle).bits + argument.offset};
  }
}

void Checker::begin_workgroup(Frame& frame) {
  ++epoch_;
  if (options_.device->max_loop_iterations > 0) iterations_.assign(program_.interface.lanes, 0);
  std::fill_n(reinterpret_cast<std::uint32_t*>(frame.scratch), program_.memory_bytes / sizeof(poison), poison);
}

void Checker::report(const Site& site, const Frame& frame, int lane, const std::string& fault) const {
  fail<DeviceError>("kernel {} at {}:{}: thread {} of workgroup {} {}", program_.interface.name, site.where.file,
                    site.where.line, lane, frame.slots[group_id_register].bits, fault);
}

/// Bounds a pointer by the allocation in which it lies. A device with `host_memory` also works on other libraries'
/// arrays, whose bounds it cannot know.
void Checker::aim(Watched& pointer, std::uint64_t address, int element_bytes) const {
  const Range range = options_.allocations->find(address);
  pointer = {.address = address};
  if (range.end != 0) {
    pointer.first = -static_cast<std::int64_t>((address - range.begin) / element_bytes);
    pointer.limit = static_cast<std::int64_t>((range.end - address) / element_bytes);
  } else if (address != 0 && options_.device->capabilities.host_memory) {
    pointer.first = std::numeric_limits<std::int64_t>::min();
    pointer.limit = std::numeric_limits<std::int64_t>::max();
  }
}

void Checker::check_access(const Step& step, const Frame& frame) {
  const Site& site = program_.interface.sites[step.detail];
  const ir::Memory& memory = program_.interface.memories[site.memory];
  Watched& watched = memories_[site.memory];
  const int bytes = itemsize(memory.dtype);
  const std::uint64_t alignment = std::bit_floor(static_cast<unsigned>(bytes * site.count));
  const Slot indices = frame.slots[step.in[0]];
  const auto* addresses = frame.slots[step.in[1]].array<std::uint64_t>();
  frame.for_each_active([&](int lane) {
    const std::int64_t index = step.wide ? indices.array<std::int64_t>()[lane] : indices.array<std::int32_t>()[lane];
    if (addresses != nullptr && addresses[lane] != watched.address) aim(watched, addresses[lane], bytes);
    if (index == runtime::outside_an_axis && index < watched.first) [[unlikely]] {
      report(site, frame, lane,
             fmt::format("{} {} with an index out of range for its axis", verb(site.op), name_of(memory)));
    }
    if (index < watched.first || index > watched.limit - site.count) [[unlikely]] {
      report(site, frame, lane,
             fmt::format("{}, out of range [{}, {})", describe(site, memory, index), watched.first, watched.limit));
    }
    if (((watched.address + static_cast<std::uint64_t>(index) * bytes) & (alignment - 1)) != 0) [[unlikely]] {
      report(site, frame, lane, fmt::format("{}, misaligned for {} bytes", describe(site, memory, index), alignment));
    }
    for (int k = 0; memory.space == ir::Space::shared && k < site.count; ++k) check_race(site, frame, lane, index + k);
  });
}

void Checker::check_race(const Site& site, const Frame& frame, int lane, std::int64_t index) {
  const auto exclude = [&](const Touch& touch) {
    if (touch.epoch != epoch_ || (touch.lane == lane && touch.other_lane == lane)) return;
    report(site, frame, lane,
           fmt::format("{} in a race with thread {}, which {} it at {}:{} with no barrier between",
                       describe({.op = site.op}, program_.interface.memories[site.memory], index),
                       touch.lane != lane ? touch.lane : touch.other_lane, verb(touch.site->op), touch.site->where.file,
                       touch.site->where.line));
  };
  History& history = memories_[site.memory].history[index];
  if (site.op != ir::Op::load) exclude(history.load);
  if (site.op != ir::Op::atomic) exclude(history.atomic);
  if (!site.same_value || history.store.site != &site) exclude(history.store);

  Touch& touch = site.op == ir::Op::load ? history.load : site.op == ir::Op::store ? history.store : history.atomic;
  if (touch.epoch != epoch_) {
    touch = {epoch_, &site, lane, lane};
  } else if (touch.lane != lane) {
    touch = {epoch_, &site, lane, touch.lane};
  }
}

const Step* Checker::access(const Step& step, Frame& frame) {
  frame.checker->check_access(step, frame);
  return step.next();
}

const Step* Checker::uniform(const Step& step, Frame& frame) {
  const Checker& self = *frame.checker;
  const Slot values = frame.slots[step.in[0]];
  frame.for_each_active([&](int lane) {
    const std::uint64_t bits = step.wide ? values.array<std::uint64_t>()[lane] : values.array<std::uint32_t>()[lane];
    if (bits == frame.slots[step.in[1]].bits) return;
    self.report(self.program_.interface.sites[step.detail], frame, lane,
                "gives assume_uniform a value that differs from the first thread's");
  });
  return step.next();
}

const Step* Checker::iteration(const Step& step, Frame& frame) {
  Checker& self = *frame.checker;
  const std::int64_t limit = self.options_.device->max_loop_iterations;
  frame.for_each_active([&](int lane) {
    if (++self.iterations_[lane] <= limit) return;
    self.report(self.program_.interface.sites[step.detail], frame, lane,
                fmt::format("makes more than the {} loop iterations that this device allows", limit));
  });
  return step.next();
}

const Step* Checker::barrier(const Step& step, Frame& frame) {
  ++frame.checker->epoch_;
  return step.next();
}

}  // namespace warploom::backends::cpu
