#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/hash.hpp"
#include "ir/ir.hpp"
#include "warploom/kernel/function.hpp"

// A traced function's outline: its IR, in which exp, pow and their like are still single calls. On most devices those
// expand to bit tricks and branches, which can be neither differentiated nor dropped when unused.
namespace warploom::lang {

/// What an outline calls. In the IR a call is a pure `native` instruction whose `bits` are its place among the
/// outline's primitives, from 1.
struct Primitive {
  /// What a result varies with.
  enum class Scope : std::uint8_t {
    operands,
    /// It is one value for a whole line of elements, such as their sum.
    line,
    /// It differs from element to element, whatever its operands.
    element,
  };

  std::string name;
  /// Tells apart primitives of one name that compute differently.
  int variant = 0;
  Scope scope = Scope::operands;
  /// Empty for those that only the row engine can work out.
  kernel::Function::Definition definition{};
  /// Compute dtypes, never bool. `call` fills in the operands'.
  std::vector<DType> results{};
  std::vector<DType> operands{};
};

/// Records a call if an outline is being traced, and else expands it. Either way, a call that is in scope is reused.
kernel::Exprs call(Primitive primitive, std::span<const Expr> operands);

struct Outline {
  /// The arguments' parts are its first scalar parameters.
  ir::Kernel code;
  std::vector<Primitive> primitives;
  std::vector<kernel::ValueType> argument_types;
  std::vector<kernel::ValueType> result_types;
  /// A complex result has two.
  std::vector<ir::Id> result_parts;
  Fingerprint identity{};

  /// Null unless the instruction is a call.
  const Primitive* called(const ir::Instruction& instruction) const;
  /// The argument of which a `parameter` instruction reads a part.
  int argument_of(const ir::Instruction& parameter) const;
  std::span<const ir::Id> parts_of_result(std::size_t index) const;
  /// Inlines it, as Function does.
  kernel::Exprs operator()(std::span<const Expr> arguments, std::span<const kernel::Buffer> buffers = {}) const;
};

enum class Calls : std::uint8_t { kept, expanded };

/// `name` starts the messages of errors.
Outline trace_outline(std::string_view name, const DeviceInfo& device, std::span<const kernel::ValueType> arguments,
                      const kernel::Function::Definition& definition, Calls calls = Calls::kept);

/// Each complex value as its real part and then its imaginary part.
kernel::Exprs split_parts(std::span<const Expr> values);
/// The reverse, for values of these dtypes.
kernel::Exprs join_parts(std::span<const Expr> parts, std::span<const DType> dtypes);

/// Copies an outline's instructions into the current trace.
class Inliner {
 public:
  using Visitor = std::function<void(const ir::Instruction&)>;

  /// Arguments are cast to their types. One that no copied instruction reads may be undefined.
  Inliner(const Outline& outline, std::span<const Expr> arguments, std::span<const kernel::Buffer> buffers = {});

  /// Calls `after` on each instruction but branches and loops, while its copy's block is the current one.
  void copy_all(const Visitor& after = {}) { copy_block(0, after); }
  /// Copies one instruction that has no block, and whose operands are known.
  void copy(const ir::Instruction& instruction);

  void set_argument(std::size_t index, const Expr& value);

  // These take the outline's ids.
  bool knows(ir::Id original) const { return values_[original] != ir::none; }
  Expr value(ir::Id original) const;
  kernel::Exprs values(std::span<const ir::Id> originals) const;
  void set(std::span<const ir::Id> originals, std::span<const Expr> values);

  Expr result(std::size_t index) const;
  kernel::Exprs results() const;

 private:
  ir::Id copy_target(const ir::Instruction& instruction);
  ir::Id copy_nested(ir::Id block, ir::Instruction& owner, const Visitor& after);
  void copy_block(ir::Id block, const Visitor& after);

  const Outline& outline_;
  std::vector<ir::Id> arguments_, values_, variables_, memories_;
};

}  // namespace warploom::lang
