#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>

#include "ir/ir.hpp"
#include "warploom/device.hpp"
#include "warploom/kernel/control.hpp"

namespace warploom::lang {

using ir::Id;
using ir::Op;

struct Primitive;

/// Builds IR while a kernel's or function's definition runs. For as long as it lives it is this thread's current trace.
class Trace {
 public:
  Trace(std::string_view name, const DeviceInfo& device);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  static Trace& current();

  ir::Kernel& kernel() { return kernel_; }
  const DeviceInfo& device() const { return device_; }
  /// Never 0, and different for each trace, so that a handle kept from another is recognised.
  std::uint32_t serial() const { return serial_; }
  DType dtype(Id value) const { return kernel_.values[value]; }

  Id constant(DType dtype, Scalar number);
  std::optional<Scalar> constant_value(Id value) const;
  /// Folds constants, and reuses an equal value that is in scope.
  Id pure(Op op, DType dtype, std::vector<Id> operands, std::uint64_t bits = 0, Id target = ir::none);
  /// Appends any other instruction, and returns its results.
  std::vector<Id> append(ir::Instruction instruction, const std::vector<DType>& results = {});

  Id add_parameter(ir::Parameter parameter);
  Id add_variable(ir::Variable variable);
  Id add_memory(ir::Memory memory);

  /// Makes a new block current. `construct` is "when", "otherwise" or "loop".
  Id open_block(std::string_view construct, kernel::Location where);
  /// A value that belongs to the current block but is defined by the instruction that owns it.
  Id add_counter(DType dtype);
  void close_block(Id block);
  /// Takes back the branch that was just appended, so that `otherwise` can complete it.
  ir::Instruction reopen_branch(Id body, kernel::Location where);
  bool inside_loop() const;

  bool is_in_scope(Id value) const { return scopes_[value_blocks_[value]].is_open; }
  // Each throws if the thing was made inside a block that has ended.
  void check_value(Id value) const { check_open(value_blocks_[value], "value"); }
  void check_variable(Id variable) const { check_open(variable_blocks_[variable], "variable"); }
  void check_memory(Id memory) const { check_open(memory_blocks_[memory], "buffer"); }

  /// Checks that every block was closed, and hands over the canonical kernel.
  ir::Kernel finish(std::span<Id> outputs = {});

  /// "name (file:line)", for messages.
  std::string place(kernel::Location where) const;

  /// A `select` between literals has no precision yet, so it is remade for each dtype that it meets.
  struct LiteralChoice {
    Expr condition, if_true, if_false;
  };
  std::map<Id, LiteralChoice> literal_choices;
  /// For each value rounded to a half dtype, what it was before: a store can round that itself.
  std::map<Id, Id> unrounded;
  /// The second halves of complex scalars, which take no launch argument of their own.
  std::vector<Id> imaginary_parameters;
  bool workgroup_size_was_read = false;
  /// Where an outline collects what it calls (outline.hpp). Null if calls are expanded.
  std::vector<Primitive>* primitives = nullptr;
  /// The results of calls so far, by what was called and its operands.
  std::map<std::pair<std::string, std::vector<Id>>, std::vector<Id>> calls;
  /// Whether to keep the driver from simplifying 0 - x, x + 0, x * 0 and x - x, as it may if it assumes finite numbers
  /// and one zero.
  bool hides_zeros = false;

 private:
  struct Scope {
    std::string_view construct;
    kernel::Location where;
    bool is_open = true;
  };

  std::optional<Id> fold(Op op, DType dtype, const std::vector<Id>& operands);
  std::vector<Id> append_to(Id block, ir::Instruction instruction, const std::vector<DType>& results);
  void check_open(Id block, std::string_view what) const;
  void check_innermost(Id block) const;

  ir::Kernel kernel_;
  const DeviceInfo& device_;
  std::uint32_t serial_;
  Trace* outer_;
  std::vector<Scope> scopes_{1};
  std::vector<Id> open_blocks_{0};
  std::vector<Id> value_blocks_, variable_blocks_, memory_blocks_;
  std::map<Id, std::uint64_t> constant_bits_;
  std::map<std::tuple<Op, DType, std::uint64_t, Id, std::vector<Id>>, Id> pure_values_;
};

struct TracedKernel {
  ir::Kernel code;
  std::vector<Id> imaginary_parameters;
};

/// Traces, canonicalises and verifies a kernel.
TracedKernel trace_kernel(std::string_view name, const DeviceInfo& device, const std::function<void()>& definition);

}  // namespace warploom::lang
