#include <algorithm>
#include <utility>

#include "backends/cpu/checker.hpp"
#include "backends/cpu/lower_memory.hpp"
#include "backends/cpu/matrix_instructions.hpp"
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

class Lowering {
 public:
  Lowering(const ir::Kernel& kernel, const DeviceInfo& device, bool checking, Divergence& divergence)
      : kernel_(kernel),
        device_(device),
        checking_(checking),
        divergence_(divergence),
        values_(kernel, listing_),
        memory_(kernel, checking, interface_, listing_, values_),
        variables_(kernel.variables.size()) {}

  Lowered run() && {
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

  void block(ir::Id id) {
    ++depth_;
    for (const ir::Instruction& instruction : kernel_.blocks[id]) lower(instruction);
    --depth_;
  }

  void lower(const ir::Instruction& instruction) {
    switch (instruction.op) {
      case Op::parameter:
        return values_.set_result(instruction, interface_.parameter_registers[instruction.target]);
      case Op::address:
        return values_.set_result(instruction, memory_.address(instruction.target));
      case Op::assume_uniform:
        return assume_uniform(instruction);
      case Op::read:
        return values_.set_result(instruction,
                                  read(variables_[instruction.target].place, kernel_.values[instruction.results[0]]));
      case Op::declare:
        return declare(instruction);
      case Op::assign:
        return assign(instruction);
      case Op::load:
        return memory_.load(instruction, depth_ == 1, level_ == 0);
      case Op::store:
        return memory_.store(instruction);
      case Op::atomic:
        return memory_.atomic(instruction);
      case Op::bind_address:
        return memory_.bind(instruction.target, values_.operand(instruction, 0).whole);
      case Op::shuffle:
      case Op::shuffle_xor:
      case Op::subgroup_any:
        return subgroup_operation(instruction);
      case Op::load_matrices:
      case Op::mma:
        return lower_matrix_instruction(kernel_, device_, instruction, values_, listing_);
      case Op::fence:
        return listing_.append({.run = steps::fence});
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

  // Lanes together. ---------------------------------------------------------------------------------------------------

  void assume_uniform(const ir::Instruction& instruction) {
    const Register value = values_.operand(instruction, 0).whole;
    if (listing_.is_scalar(value)) return values_.set_result(instruction, value);
    const bool wide = listing_.registers[value].bytes == 8;
    const Register first = listing_.add({});
    listing_.body.push_back(
        {Role::across_lanes, {.run = steps::first_active, .result = first, .in = {value}, .wide = wide}});
    if (checking_) add_check(listing_, interface_, Checker::uniform, instruction, {.in = {value, first}, .wide = wide});
    values_.set_result(instruction, first);
  }

  void subgroup_operation(const ir::Instruction& instruction) {
    const Register value = values_.operand(instruction, 0).whole;
    if (listing_.is_scalar(value)) return values_.set_result(instruction, value);
    const int bytes = listing_.registers[value].bytes;
    Step step{.run = steps::shuffle, .in = {value}, .detail = device_.subgroup_width, .wide = bytes == 8};
    if (instruction.op == Op::subgroup_any) {
      step.run = steps::subgroup_any;
    } else if (instruction.op == Op::shuffle) {
      step.in[1] = values_.operand_lanes(instruction, 1);
    } else {
      step.in[1] =
          listing_.math(Math::bit_xor, int32, values_.lane_id(int32).whole, listing_.constant(instruction.bits));
    }
    step.result = listing_.add({.bytes = bytes});
    listing_.body.push_back({Role::across_lanes, step});
    values_.set_result(instruction, step.result);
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
    const Register initial = values_.operand(instruction, 0).whole;
    if (!listing_.is_scalar(initial) || guard_ != zero) divergence_.variables[instruction.target] = true;
    const bool divergent = divergence_.variables[instruction.target];
    variables_[instruction.target] = {new_variable(initial, values_.operand_dtype(instruction, 0), divergent), level_};
  }

  void assign(const ir::Instruction& instruction) {
    const Variable variable = variables_[instruction.target];
    const DType dtype = values_.operand_dtype(instruction, 0);
    Register value = values_.operand(instruction, 0).whole;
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
    const Register condition = values_.operand(instruction, 0).whole;
    const ir::Instruction* test = values_.definition(instruction.operands[0]);
    const bool compares = test != nullptr && test->op == Op::less;
    const bool bounds_index =
        compares && values_.operand(*test, 0).is_linear() && values_.operand(*test, 0).stride != zero;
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
        keep_less(values_.operand(*test, 0), values_.operand(*test, 1), values_.operand_dtype(*test, 0), condition,
                  otherwise);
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
    const DType dtype = counted ? values_.operand_dtype(instruction, 0) : int32;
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
          values_.sum(Math::add, dtype, values_.operand(instruction, 0), values_.plain(read(distance, dtype)));
      const Value limit = values_.operand(instruction, 1);
      values_[instruction.results[0]] = counter;
      keep_less(counter, limit, dtype, listing_.math(Math::less, dtype, counter.whole, limit.whole), exit);
    }
    if (checking_ && device_.max_loop_iterations > 0)
      add_check(listing_, interface_, Checker::iteration, instruction, {});
    block(instruction.body);
    if (counted)
      listing_.copy(distance, listing_.math(Math::add, dtype, distance, values_.operand(instruction, 2).whole), dtype);
    listing_.append({.run = steps::jump, .jump = head});
    listing_.mark(Role::loop_end);
    listing_.place(exit);

    loop_ = enclosing;
    if (divergent) leave(enclosing_end);
  }

  void break_if(const ir::Instruction& instruction) {
    const Register condition = values_.operand(instruction, 0).whole;
    if (listing_.is_scalar(condition) && level_ == loop_.level) {
      return listing_.append({.run = steps::jump_if, .in = {condition}, .jump = loop_.exit});
    }
    divergence_.loops[loop_.body] = true;
    listing_.append({.run = steps::break_if,
                     .in = {values_.operand_lanes(instruction, 0), listing_.constant(loop_.level)},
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
  MemoryLowering memory_;
  std::vector<Variable> variables_;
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
