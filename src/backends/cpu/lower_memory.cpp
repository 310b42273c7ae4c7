#include "backends/cpu/lower_memory.hpp"

#include <algorithm>

#include "backends/cpu/checker.hpp"
#include "backends/cpu/steps.hpp"

namespace warploom::backends::cpu {
namespace {

using ir::Op;
using Role = Node::Role;

/// Streams affect only speed, so it does no harm if a vast kernel's memories share them.
std::uint16_t stream_of(ir::Id memory) { return static_cast<std::uint16_t>(memory); }

}  // namespace

void add_check(Listing& listing, Interface& interface, StepFunction run, const ir::Instruction& instruction, Step step,
               Site site) {
  site.op = instruction.op;
  site.where = instruction.where;
  step.run = run;
  step.detail = static_cast<int>(interface.sites.size());
  interface.sites.push_back(site);
  listing.append(step);
}

MemoryLowering::MemoryLowering(const ir::Kernel& kernel, bool checking, Interface& interface, Listing& listing,
                               Values& values)
    : kernel_(kernel), checking_(checking), interface_(interface), listing_(listing), values_(values) {
  interface_ = {kernel_.name, kernel_.workgroup_size, kernel_.parameters, kernel_.memories};
  for (std::size_t k = 0; k < kernel_.memories.size(); ++k) addresses_.push_back(listing_.add({.invariant = true}));
  interface_.memory_registers = addresses_;
  interface_.loaded.resize(addresses_.size());
  for (const ir::Parameter& parameter : kernel_.parameters) {
    const bool is_buffer = parameter.kind == ir::Parameter::Kind::buffer && parameter.memory != ir::none;
    interface_.parameter_registers.push_back(is_buffer ? addresses_[parameter.memory]
                                                       : listing_.add({.invariant = true}));
  }
}

Register MemoryLowering::address(ir::Id memory) {
  if (kernel_.memories[memory].space != ir::Space::shared) return addresses_[memory];
  return listing_.constant(ir::shared_layout(kernel_).offsets[memory]);
}

void MemoryLowering::check_access(const ir::Instruction& instruction, std::size_t count) {
  if (!checking_) return;
  const DType dtype = values_.operand_dtype(instruction, 0);
  Step step{.in = {values_.operand_lanes(instruction, 0)}, .wide = dtype == int64};
  if (kernel_.memories[instruction.target].space == ir::Space::pointer) {
    step.in[1] = listing_.as_lanes(addresses_[instruction.target], int64);
  }
  const bool same_value = std::all_of(instruction.operands.begin() + 1, instruction.operands.end(),
                                      [&](ir::Id id) { return listing_.is_scalar(values_[id].whole); });
  add_check(listing_, interface_, Checker::access, instruction, step,
            {.memory = instruction.target, .count = static_cast<int>(count), .same_value = same_value});
}

MemoryLowering::Element MemoryLowering::element(const ir::Instruction& instruction, std::size_t k) {
  const ir::Memory& memory = kernel_.memories[instruction.target];
  const DType dtype = values_.operand_dtype(instruction, 0);
  const Register address = addresses_[instruction.target];
  Value index = values_.operand(instruction, 0);
  if (k > 0) index = values_.sum(Math::add, dtype, index, values_.plain(listing_.constant(k)));
  if (memory.space == ir::Space::local) {
    // Threads are interleaved, so that an index that they share is a contiguous access.
    const Value row = values_.scaled(dtype, index, listing_.constant(kernel_.workgroup_size));
    return {address, values_.sum(Math::add, dtype, row, values_.lane_id(dtype)), dtype};
  }
  if (listing_.is_scalar(address)) return {address, index, dtype};
  const Register shift = listing_.constant(std::countr_zero(static_cast<unsigned>(itemsize(memory.dtype))));
  const Value first = values_.plain(listing_.math(Math::shift_right, int64, address, shift));
  return {zero, values_.sum(Math::add, int64, first, values_.convert(index, dtype, int64)), int64};
}

MemoryLowering::Place MemoryLowering::place(const ir::Instruction& instruction, std::size_t k) {
  const auto [address, index, dtype] = element(instruction, k);
  const bool wide = dtype == int64;
  if (index.is_linear()) {
    return {{.in = {address, index.base, index.stride, listing_.constant(max_lanes)}, .wide = wide}, Pattern::linear};
  }
  if (const auto& [base, stride, last] = index.clamped; stride != zero && instruction.op == Op::load) {
    return {{.in = {address, base, stride, last}, .wide = wide}, Pattern::linear};
  }
  if (!wide && listing_.registers[index.offsets].invariant) {
    return {{.in = {address, index.base, listing_.survey(index.offsets)}}, Pattern::surveyed};
  }
  return {{.in = {address, index.base, index.offsets}, .wide = wide}, wide ? Pattern::indexed64 : Pattern::indexed32};
}

void MemoryLowering::load(const ir::Instruction& instruction, bool outermost, bool by_all_lanes) {
  const ir::Memory& memory = kernel_.memories[instruction.target];
  // What every workgroup would load alike is loaded once.
  const bool once = outermost && memory.space == ir::Space::buffer && !memory.writable &&
                    values_.is_invariant(values_.operand(instruction, 0));
  check_access(instruction, instruction.results.size());
  if (once && checking_) {
    listing_.prologue.push_back(listing_.body.back());
    listing_.body.pop_back();
  }
  interface_.loaded[instruction.target] = true;
  for (std::size_t k = 0; k < instruction.results.size(); ++k) {
    auto [step, pattern] = place(instruction, k);
    if (step.in[2] == zero) pattern = Pattern::uniform;
    step.run = load_function(memory.dtype, pattern);
    step.memory = stream_of(instruction.target);
    step.result =
        listing_.add({.bytes = pattern == Pattern::uniform ? 0 : lane_bytes(memory.dtype), .invariant = once});
    (once ? listing_.prologue : listing_.body)
        .push_back({.role = Role::load,
                    .step = step,
                    .dtype = memory.dtype,
                    .space = memory.space,
                    .pattern = pattern,
                    .whole_blocks = by_all_lanes && !once,
                    .read_only = !memory.writable,
                    .vector = static_cast<int>(instruction.results.size())});
    values_.set_result(instruction, values_.decode(step.result, memory.dtype), k);
  }
}

void MemoryLowering::store(const ir::Instruction& instruction) {
  const ir::Memory& memory = kernel_.memories[instruction.target];
  const std::size_t count = instruction.operands.size() - 1;
  check_access(instruction, count);
  for (std::size_t k = 0; k < count; ++k) {
    auto [step, pattern] = place(instruction, k);
    step.run = store_function(memory.dtype, pattern);
    step.memory = stream_of(instruction.target);
    const Register bits = values_.encode(values_.operand(instruction, k + 1).whole, memory.dtype);
    step.in[3] = listing_.as_lanes(bits, compute_dtype(memory.dtype));
    listing_.body.push_back({.role = Role::store,
                             .step = step,
                             .dtype = memory.dtype,
                             .space = memory.space,
                             .pattern = pattern,
                             .vector = static_cast<int>(count)});
  }
}

void MemoryLowering::atomic(const ir::Instruction& instruction) {
  const ir::Memory& memory = kernel_.memories[instruction.target];
  check_access(instruction, 1);
  const auto [address, index, dtype] = element(instruction, 0);
  const Register indices = listing_.as_lanes(values_.convert(index, dtype, int64).whole, int64);
  const bool compares = instruction.operands.size() == 3;
  const Step step{
      .run = compares ? steps::compare_and_swap : steps::atomic,
      .result = listing_.add({.bytes = 4}),
      .in = {address, indices, values_.operand_lanes(instruction, 1),
             compares ? values_.operand_lanes(instruction, 2) : listing_.constant(static_cast<int>(memory.dtype))},
      .detail = static_cast<int>(instruction.bits)};
  listing_.body.push_back({.role = Role::atomic, .step = step, .space = memory.space});
  values_.set_result(instruction, step.result);
}

}  // namespace warploom::backends::cpu
