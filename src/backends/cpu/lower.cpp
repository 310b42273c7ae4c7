#include <algorithm>
#include <utility>

#include "backends/cpu/access.hpp"
#include "backends/cpu/checker.hpp"
#include "backends/cpu/program.hpp"
#include "backends/cpu/steps.hpp"
#include "backends/cpu/values.hpp"
#include "core/require.hpp"

namespace warploom::backends::cpu {
namespace {

using ir::Op;
using Role = Node::Role;

/// Lowering starts by taking every variable for a scalar and every loop for one that all lanes leave together, and is
/// repeated until it has found no more exceptions.
struct Divergence {
  std::vector<bool> variables;
  /// By the loop's body.
  std::vector<bool> loops;
  bool operator==(const Divergence&) const = default;
};

/// Streams affect only speed, so it does no harm if a vast kernel's memories share them.
std::uint16_t stream_of(ir::Id memory) { return static_cast<std::uint16_t>(memory); }

int lane_bytes(DType dtype) { return itemsize(dtype) == 8 ? 8 : 4; }

class Lowering {
 public:
  Lowering(const ir::Kernel& kernel, const DeviceInfo& device, bool checking, Divergence& divergence)
      : kernel_(kernel),
        device_(device),
        checking_(checking),
        divergence_(divergence),
        values_(kernel, listing_),
        variables_(kernel.variables.size()) {}

  Lowered run() && {
    interface_ = {kernel_.name, kernel_.workgroup_size, kernel_.parameters, kernel_.memories};
    for (std::size_t k = 0; k < kernel_.memories.size(); ++k) addresses_.push_back(listing_.add({.invariant = true}));
    interface_.memory_registers = addresses_;
    interface_.loaded.resize(addresses_.size());
    for (const ir::Parameter& parameter : kernel_.parameters) {
      const bool is_buffer = parameter.kind == ir::Parameter::Kind::buffer && parameter.memory != ir::none;
      interface_.parameter_registers.push_back(is_buffer ? addresses_[parameter.memory]
                                                         : listing_.add({.invariant = true}));
    }
    block(0);
    return {std::move(interface_), std::move(listing_)};
  }

 private:
  struct Variable {
    Register place = zero;
    int level = 0;
  };
  struct Loop {
    ir::Id body = ir::none;
    int level = 0;
    int exit = 0;
  };
  struct Place {
    Step step;
    Pattern pattern = Pattern::linear;
  };

  Value operand(const ir::Instruction& instruction, std::size_t k) { return values_[instruction.operands[k]]; }
  DType operand_dtype(const ir::Instruction& instruction, std::size_t k) const {
    return kernel_.values[instruction.operands[k]];
  }
  Register operand_lanes(const ir::Instruction& instruction, std::size_t k) {
    return listing_.as_lanes(operand(instruction, k).whole, operand_dtype(instruction, k));
  }
  void set_result(const ir::Instruction& instruction, Register whole, std::size_t k = 0) {
    if (k < instruction.results.size()) values_[instruction.results[k]] = values_.plain(whole);
  }

  void block(ir::Id id) {
    ++depth_;
    for (const ir::Instruction& instruction : kernel_.blocks[id]) lower(instruction);
    --depth_;
  }

  void lower(const ir::Instruction& instruction) {
    switch (instruction.op) {
      case Op::parameter:
        return set_result(instruction, interface_.parameter_registers[instruction.target]);
      case Op::address:
        return set_result(instruction, address(instruction.target));
      case Op::assume_uniform:
        return assume_uniform(instruction);
      case Op::read:
        return set_result(instruction,
                          read(variables_[instruction.target].place, kernel_.values[instruction.results[0]]));
      case Op::declare:
        return declare(instruction);
      case Op::assign:
        return assign(instruction);
      case Op::load:
        return load(instruction);
      case Op::store:
        return store(instruction);
      case Op::atomic:
        return atomic(instruction);
      case Op::bind_address:
        addresses_[instruction.target] = operand(instruction, 0).whole;
        return;
      case Op::shuffle:
      case Op::shuffle_xor:
      case Op::subgroup_any:
        return subgroup_operation(instruction);
      case Op::barrier:
        if (checking_) listing_.append({.run = Checker::barrier});
        return listing_.mark(Role::barrier);
      case Op::branch:
        return branch(instruction);
      case Op::for_range:
      case Op::loop:
        return loop(instruction);
      case Op::break_if:
        return break_if(instruction);
      case Op::comment:
        return;
      case Op::native:
        fail<Unsupported>("kernel {}: the cpu device runs no native snippets", kernel_.name);
      default:
        return values_.define(instruction);
    }
  }

  void check(StepFunction run, const ir::Instruction& instruction, Step step, Site site = {}) {
    site.op = instruction.op;
    site.where = instruction.where;
    step.run = run;
    step.detail = static_cast<int>(interface_.sites.size());
    interface_.sites.push_back(site);
    listing_.append(step);
  }

  // Lanes together. ---------------------------------------------------------------------------------------------------

  void assume_uniform(const ir::Instruction& instruction) {
    const Register value = operand(instruction, 0).whole;
    if (listing_.is_scalar(value)) return set_result(instruction, value);
    const bool wide = listing_.registers[value].bytes == 8;
    const Register first = listing_.add({});
    listing_.body.push_back(
        {Role::across_lanes, {.run = steps::first_active, .result = first, .in = {value}, .wide = wide}});
    if (checking_) check(Checker::uniform, instruction, {.in = {value, first}, .wide = wide});
    set_result(instruction, first);
  }

  void subgroup_operation(const ir::Instruction& instruction) {
    const Register value = operand(instruction, 0).whole;
    if (listing_.is_scalar(value)) return set_result(instruction, value);
    const int bytes = listing_.registers[value].bytes;
    Step step{.run = steps::shuffle, .in = {value}, .detail = device_.subgroup_width, .wide = bytes == 8};
    if (instruction.op == Op::subgroup_any) {
      step.run = steps::subgroup_any;
    } else if (instruction.op == Op::shuffle) {
      step.in[1] = operand_lanes(instruction, 1);
    } else {
      step.in[1] =
          listing_.math(Math::bit_xor, int32, values_.lane_id(int32).whole, listing_.constant(instruction.bits));
    }
    step.result = listing_.add({.bytes = bytes});
    listing_.body.push_back({Role::across_lanes, step});
    set_result(instruction, step.result);
  }

  // Variables. --------------------------------------------------------------------------------------------------------

  Register new_variable(Register initial, DType dtype, bool divergent) {
    const Register place = listing_.add({.bytes = divergent ? lane_bytes(dtype) : 0, .variable = true});
    listing_.copy(place, initial, dtype);
    return place;
  }

  Register read(Register place, DType dtype) {
    const Register value = listing_.add({.bytes = listing_.registers[place].bytes});
    listing_.copy(value, place, dtype);
    return value;
  }

  void declare(const ir::Instruction& instruction) {
    const Register initial = operand(instruction, 0).whole;
    if (!listing_.is_scalar(initial) || guard_ != zero) divergence_.variables[instruction.target] = true;
    const bool divergent = divergence_.variables[instruction.target];
    variables_[instruction.target] = {new_variable(initial, operand_dtype(instruction, 0), divergent), level_};
  }

  void assign(const ir::Instruction& instruction) {
    const Variable variable = variables_[instruction.target];
    const DType dtype = operand_dtype(instruction, 0);
    Register value = operand(instruction, 0).whole;
    if (guard_ != zero) value = listing_.math(Math::select, dtype, guard_, value, read(variable.place, dtype));
    // Lanes that were already inactive at its declaration never read it.
    const bool masked = level_ != variable.level;
    if (listing_.is_scalar(variable.place) && (masked || !listing_.is_scalar(value))) {
      divergence_.variables[instruction.target] = true;
    } else if (masked) {
      const Step step{.run = steps::assign,
                      .result = variable.place,
                      .in = {listing_.as_lanes(value, dtype)},
                      .wide = lane_bytes(dtype) == 8};
      listing_.body.push_back({Role::masked_assign, step});
    } else {
      listing_.copy(variable.place, value, dtype);
    }
  }

  // Memory. -----------------------------------------------------------------------------------------------------------

  Register address(ir::Id memory) {
    if (kernel_.memories[memory].space != ir::Space::shared) return addresses_[memory];
    return listing_.constant(ir::shared_layout(kernel_).offsets[memory]);
  }

  void check_access(const ir::Instruction& instruction, std::size_t count) {
    if (!checking_) return;
    const DType dtype = operand_dtype(instruction, 0);
    Step step{.in = {operand_lanes(instruction, 0)}, .wide = dtype == int64};
    if (kernel_.memories[instruction.target].space == ir::Space::pointer) {
      step.in[1] = listing_.as_lanes(addresses_[instruction.target], int64);
    }
    const bool same_value = std::all_of(instruction.operands.begin() + 1, instruction.operands.end(),
                                        [&](ir::Id id) { return listing_.is_scalar(values_[id].whole); });
    check(Checker::access, instruction, step,
          {.memory = instruction.target, .count = static_cast<int>(count), .same_value = same_value});
  }

  struct Element {
    Register address = zero;
    Value index;
    DType index_dtype = int32;
  };

  /// The access's `k`th neighbour, counted from one address for all lanes.
  Element element(const ir::Instruction& instruction, std::size_t k) {
    const ir::Memory& memory = kernel_.memories[instruction.target];
    const DType dtype = operand_dtype(instruction, 0);
    const Register address = addresses_[instruction.target];
    Value index = operand(instruction, 0);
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

  Place place(const ir::Instruction& instruction, std::size_t k) {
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

  void load(const ir::Instruction& instruction) {
    const ir::Memory& memory = kernel_.memories[instruction.target];
    // What every workgroup would load alike is loaded once.
    const bool once = depth_ == 1 && memory.space == ir::Space::buffer && !memory.writable &&
                      values_.is_invariant(operand(instruction, 0));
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
                      .whole_blocks = level_ == 0 && !once,
                      .read_only = !memory.writable});
      set_result(instruction, values_.decode(step.result, memory.dtype), k);
    }
  }

  void store(const ir::Instruction& instruction) {
    const ir::Memory& memory = kernel_.memories[instruction.target];
    const std::size_t count = instruction.operands.size() - 1;
    check_access(instruction, count);
    for (std::size_t k = 0; k < count; ++k) {
      auto [step, pattern] = place(instruction, k);
      step.run = store_function(memory.dtype, pattern);
      step.memory = stream_of(instruction.target);
      const Register bits = values_.encode(operand(instruction, k + 1).whole, memory.dtype);
      step.in[3] = listing_.as_lanes(bits, compute_dtype(memory.dtype));
      listing_.body.push_back(
          {.role = Role::store, .step = step, .dtype = memory.dtype, .space = memory.space, .pattern = pattern});
    }
  }

  void atomic(const ir::Instruction& instruction) {
    const ir::Memory& memory = kernel_.memories[instruction.target];
    check_access(instruction, 1);
    const auto [address, index, dtype] = element(instruction, 0);
    const Register indices = listing_.as_lanes(values_.convert(index, dtype, int64).whole, int64);
    const Step step{.run = steps::atomic,
                    .result = listing_.add({.bytes = 4}),
                    .in = {address, indices, operand_lanes(instruction, 1), listing_.constant(memory.dtype == int32)},
                    .detail = static_cast<int>(instruction.bits)};
    listing_.body.push_back({.role = Role::atomic, .step = step, .space = memory.space});
    set_result(instruction, step.result);
  }

  // Control flow. -----------------------------------------------------------------------------------------------------

  void enter() {
    interface_.levels = std::max(interface_.levels, ++level_);
    listing_.append({.run = steps::enter, .detail = level_});
  }

  /// If breaks have left nobody to go on, the enclosing part ends too.
  void leave(int enclosing_end) {
    const int next = listing_.new_label();
    listing_.append({.run = steps::leave, .jump = enclosing_end != 0 ? enclosing_end : next, .detail = level_--});
    listing_.place(next);
    part_end_ = enclosing_end;
  }

  void keep_if(Register condition, int otherwise) {
    listing_.append({.run = steps::keep_if, .in = {condition}, .jump = otherwise, .detail = level_});
  }

  /// Keeps the lanes where a < b, which for an index and a bound takes no look at each.
  void keep_less(const Value& a, const Value& b, DType dtype, Register condition, int otherwise) {
    if (listing_.is_scalar(condition))
      return listing_.append({.run = steps::jump_unless, .in = {condition}, .jump = otherwise});
    if ((dtype != int32 && dtype != int64) || !a.is_linear() || !listing_.is_scalar(b.whole)) {
      return keep_if(condition, otherwise);
    }
    listing_.append({.run = steps::keep_below,
                     .in = {a.base, a.stride, b.whole},
                     .jump = otherwise,
                     .detail = level_,
                     .wide = dtype == int64});
  }

  bool only_computes(ir::Id id) const {
    bool computes = true;
    const auto visit = [&](const ir::Instruction& instruction) {
      const Op op = instruction.op;
      computes &= (ir::is_pure(op) && op != Op::assume_uniform) || op == Op::read || op == Op::declare ||
                  op == Op::assign || op == Op::branch || op == Op::comment;
    };
    if (id != ir::none) ir::for_each_instruction(kernel_, visit, id);
    return computes;
  }

  /// All lanes go through the block, and its assignments select. So straight code stays straight.
  void guarded(Register condition, ir::Id body) {
    if (guard_ != zero) condition = listing_.math(Math::bit_and, bool_, condition, guard_);
    const int end = listing_.new_label();
    const Register enclosing = std::exchange(guard_, listing_.add({.bytes = 4}));
    listing_.body.push_back({Role::guard, {.run = steps::guard, .result = guard_, .in = {condition}, .jump = end}});
    block(body);
    listing_.body.push_back({Role::guard_end, {.jump = end}});
    guard_ = enclosing;
  }

  void branch(const ir::Instruction& instruction) {
    const Register condition = operand(instruction, 0).whole;
    const ir::Instruction* test = values_.definition(instruction.operands[0]);
    const bool compares = test != nullptr && test->op == Op::less;
    const bool bounds_index = compares && operand(*test, 0).is_linear() && operand(*test, 0).stride != zero;
    if (guard_ != zero || (!listing_.is_scalar(condition) && !bounds_index && only_computes(instruction.body) &&
                           only_computes(instruction.otherwise))) {
      guarded(condition, instruction.body);
      if (instruction.otherwise == ir::none) return;
      return guarded(listing_.math(Math::bit_xor, bool_, condition, listing_.constant(true_bits)),
                     instruction.otherwise);
    }
    const bool has_otherwise = instruction.otherwise != ir::none;
    const int end = listing_.new_label();
    const int otherwise = has_otherwise ? listing_.new_label() : end;
    const int enclosing_end = part_end_;
    const bool divergent = !listing_.is_scalar(condition);

    if (divergent) {
      enter();
      part_end_ = otherwise;
      if (compares) {
        keep_less(operand(*test, 0), operand(*test, 1), operand_dtype(*test, 0), condition, otherwise);
      } else {
        keep_if(condition, otherwise);
      }
    } else {
      listing_.append({.run = steps::jump_unless, .in = {condition}, .jump = otherwise});
    }
    block(instruction.body);
    if (has_otherwise) {
      if (!divergent) listing_.append({.run = steps::jump, .jump = end});
      listing_.place(otherwise);
      if (divergent) {
        listing_.append({.run = steps::turn, .jump = end, .detail = level_});
        part_end_ = end;
      }
      block(instruction.otherwise);
    }
    listing_.place(end);
    if (divergent) leave(enclosing_end);
  }

  void loop(const ir::Instruction& instruction) {
    const bool counted = instruction.op == Op::for_range;
    const DType dtype = counted ? operand_dtype(instruction, 0) : int32;
    const auto is_scalar = [&](ir::Id id) { return listing_.is_scalar(values_[id].whole); };
    const bool divergent = divergence_.loops[instruction.body] ||
                           !std::all_of(instruction.operands.begin(), instruction.operands.end(), is_scalar);
    divergence_.loops[instruction.body] = divergent;
    // The counter is kept as its distance from the first value, which is a scalar whenever the step is.
    const Register distance = counted ? new_variable(zero, dtype, !is_scalar(instruction.operands[2])) : zero;
    const int head = listing_.new_label(), exit = listing_.new_label();
    const int enclosing_end = part_end_;
    if (divergent) {
      enter();
      part_end_ = exit;
    }
    const Loop enclosing = std::exchange(loop_, {instruction.body, level_, exit});

    listing_.mark(Role::loop_begin);
    listing_.place(head);
    if (counted) {
      const Value counter =
          values_.sum(Math::add, dtype, operand(instruction, 0), values_.plain(read(distance, dtype)));
      const Value limit = operand(instruction, 1);
      values_[instruction.results[0]] = counter;
      keep_less(counter, limit, dtype, listing_.math(Math::less, dtype, counter.whole, limit.whole), exit);
    }
    if (checking_ && device_.max_loop_iterations > 0) check(Checker::iteration, instruction, {});
    block(instruction.body);
    if (counted)
      listing_.copy(distance, listing_.math(Math::add, dtype, distance, operand(instruction, 2).whole), dtype);
    listing_.append({.run = steps::jump, .jump = head});
    listing_.mark(Role::loop_end);
    listing_.place(exit);

    loop_ = enclosing;
    if (divergent) leave(enclosing_end);
  }

  void break_if(const ir::Instruction& instruction) {
    const Register condition = operand(instruction, 0).whole;
    if (listing_.is_scalar(condition) && level_ == loop_.level) {
      return listing_.append({.run = steps::jump_if, .in = {condition}, .jump = loop_.exit});
    }
    divergence_.loops[loop_.body] = true;
    listing_.append({.run = steps::break_if,
                     .in = {operand_lanes(instruction, 0), listing_.constant(loop_.level)},
                     .jump = part_end_,
                     .detail = level_});
  }

  const ir::Kernel& kernel_;
  const DeviceInfo& device_;
  bool checking_;
  Divergence& divergence_;
  Interface interface_;
  Listing listing_;
  Values values_;
  std::vector<Variable> variables_;
  std::vector<Register> addresses_;
  /// How many blocks lie around this point.
  int depth_ = 0;
  /// How many divergent branches and loops lie around this point.
  int level_ = 0;
  /// The label at which the innermost of those ends, or turns to its other branch.
  int part_end_ = 0;
  Loop loop_;
  /// Inside a guard, the lanes for which assignments count.
  Register guard_ = zero;
};

}  // namespace

Lowered lower(const ir::Kernel& kernel, const DeviceInfo& device, bool checking) {
  Divergence divergence{std::vector<bool>(kernel.variables.size()), std::vector<bool>(kernel.blocks.size())};
  while (true) {
    const Divergence assumed = divergence;
    Lowered lowered = Lowering(kernel, device, checking, divergence).run();
    if (divergence == assumed) return lowered;
  }
}

}  // namespace warploom::backends::cpu
