#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/listing.hpp"

namespace warploom::backends::cpu {

inline int lane_bytes(DType dtype) { return itemsize(dtype) == 8 ? 8 : 4; }

/// What is known of a value. Steps are listed for every view of it, and those that nobody uses are dropped later.
struct Value {
  Register whole = zero;
  // An integer is also base + lane * stride, or base + offsets[lane], with a scalar base and stride. So adding a scalar
  // to an index is free, and an access knows its pattern.
  Register base = zero;
  Register stride = zero;
  Register offsets = zero;

  /// An index clamped to a bound is also base + min(lane, last) * stride. Its stride is `zero` for other values.
  struct Clamped {
    Register base = zero;
    Register stride = zero;
    Register last = zero;
  } clamped{};

  bool is_linear() const { return offsets == zero; }
};

/// The IR's pure instructions in terms of the machine's arithmetic.
class Values {
 public:
  Values(const ir::Kernel& kernel, Listing& listing);

  Value& operator[](ir::Id id) { return values_[id]; }
  /// The instruction that gave it, if that was pure.
  const ir::Instruction* definition(ir::Id id) const { return definitions_[id]; }
  void define(const ir::Instruction& instruction);

  Value operand(const ir::Instruction& instruction, std::size_t k) const { return values_[instruction.operands[k]]; }
  DType operand_dtype(const ir::Instruction& instruction, std::size_t k) const {
    return kernel_.values[instruction.operands[k]];
  }
  Register operand_lanes(const ir::Instruction& instruction, std::size_t k) {
    return listing_.as_lanes(operand(instruction, k).whole, operand_dtype(instruction, k));
  }
  void set_result(const ir::Instruction& instruction, Register whole, std::size_t k = 0) {
    if (k < instruction.results.size()) values_[instruction.results[k]] = plain(whole);
  }

  Value plain(Register whole) const;
  /// Whether every view of it is.
  bool is_invariant(const Value& x) const;
  Value lane_id(DType dtype);
  /// Adds or subtracts integers.
  Value sum(Math math, DType dtype, const Value& a, const Value& b);
  Value scaled(DType dtype, const Value& a, Register factor);
  Value convert(const Value& x, DType from, DType to);

  // Between a value and the bits that memory holds of it.
  Register decode(Register bits, DType stored);
  Register encode(Register value, DType stored);

 private:
  Value linear(DType dtype, Register base, Register stride);
  Value clamp(DType dtype, const Value& index, Register bound);
  std::optional<Register> extreme(const ir::Instruction& select);
  Register varying_part(DType dtype, const Value& x);
  Value compute(const ir::Instruction& instruction);
  Register add_floats(const ir::Instruction& instruction, DType dtype);
  Register intrinsic(ir::Intrinsic function, DType dtype, Register x);
  Register sign_bit(DType dtype);

  const ir::Kernel& kernel_;
  Listing& listing_;
  std::vector<Value> values_;
  std::vector<const ir::Instruction*> definitions_;
  std::vector<int> uses_;
};

}  // namespace warploom::backends::cpu
