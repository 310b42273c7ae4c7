#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "backends/cpu/access.hpp"
#include "backends/cpu/arithmetic.hpp"
#include "backends/cpu/machine.hpp"
#include "ir/ir.hpp"

// A kernel as steps on as many registers as it likes, with labels for jumps: the form between the IR and a Program.
namespace warploom::backends::cpu {

struct RegisterInfo {
  /// Of each element of a lane array; 0 for a scalar.
  int bytes = 0;
  /// The same in every workgroup of a launch.
  bool invariant = false;
  /// Its value is `bits`.
  bool constant = false;
  /// Written more than once.
  bool variable = false;
  std::uint64_t bits = 0;
};

struct Node {
  enum class Role : std::uint8_t {
    // Dropped if nothing needs their result.
    math,
    masked_assign,
    load,
    across_lanes,
    // Always kept.
    store,
    atomic,
    /// Skips to its `guard_end` if no lane at hand has a true bool, and otherwise copies the bools. Only arithmetic
    /// lies between the two, and running it needlessly does no harm.
    guard,
    chain,
    other,
    // Only mark a place.
    guard_end,
    barrier,
    label,
    loop_begin,
    loop_end,
  };
  Role role = Role::other;
  /// Its `jump` is a label, which is never 0.
  Step step{};
  Math math = Math::copy;
  /// That of the operands, or of the memory.
  DType dtype = float32;
  ir::Space space = ir::Space::buffer;
  Pattern pattern = Pattern::linear;
  /// Of a load: whether the lanes that make it are likely to be whole blocks.
  bool whole_blocks = false;
  bool read_only = false;
  /// Of an fma in a chain: it multiplies the difference of its first two operands by itself.
  bool squares_difference = false;
  /// Of an access: how many neighbouring elements the kernel moves together with this one, which is counted. A complex
  /// number has two.
  int vector = 1;
  /// How many accesses in a row, of which this is one, move neighbouring elements for each thread; or in a chain, are
  /// siblings.
  int neighbours = 0;

  bool is_borrowed() const { return pattern == Pattern::borrowed || pattern == Pattern::borrowed_scratch; }
  int guard_depth_change() const { return role == Role::guard ? 1 : role == Role::guard_end ? -1 : 0; }
};

class Listing {
 public:
  Listing();

  std::vector<RegisterInfo> registers;
  /// Runs once in each thread of a launch, before its first workgroup.
  std::vector<Node> prologue;
  std::vector<Node> body;

  Register add(const RegisterInfo& info);
  Register constant(std::uint64_t bits);
  bool is_scalar(Register value) const { return registers[value].bytes == 0; }
  Shape shape_of(const Step& step) const;
  /// Spreads a scalar over the lanes.
  Register as_lanes(Register value, DType dtype);

  /// Folds what is constant, and moves what is invariant to the prologue.
  Register math(Math math, DType dtype, Register a, Register b = zero, Register c = zero);
  Register ramp(DType dtype, Register base, Register stride);
  /// Of invariant 32-bit offsets.
  Register survey(Register offsets);
  /// Whether the second integer scalar seems to be one more than the first.
  bool follows(Register first, Register second) const;
  /// To all lanes, active or not.
  void copy(Register to, Register from, DType dtype);

  int new_label() { return ++labels_; }
  int label_count() const { return labels_; }
  void place(int label) { body.push_back({Node::Role::label, {.jump = label}}); }
  void mark(Node::Role role) { body.push_back({role}); }
  void append(const Step& step) { body.push_back({Node::Role::other, step}); }

 private:
  /// An integer scalar as a constant plus the rest, for which the same terms give the same name.
  struct Sum {
    Register rest = zero;
    std::uint32_t constant = 0;
  };

  Register define(Math math, DType dtype, Step step, int bytes);
  Sum as_sum(Register value) const;
  void note_sum(Register result, Math math, Register first, Register second);

  std::map<Register, Sum> sums_;
  std::map<std::tuple<Math, Register, Register>, Register> rests_;
  std::map<Register, Register> surveys_;
  std::map<std::uint64_t, Register> constants_;
  std::map<std::tuple<Math, DType, std::array<Register, 4>>, Register> invariants_;
  int labels_ = 0;
};

}  // namespace warploom::backends::cpu
