#pragma once

#include "print/spirv.hpp"
#include "print/spirv/words.hpp"

namespace warploom::print::spirv {

/// A kernel's values in a module: their types, its arguments, and the instructions that touch no memory.
class Values {
 public:
  Values(const ir::Kernel& code, const DeviceInfo& target, const SpirvFeatures& has);

  const ir::Kernel& kernel;
  const DeviceInfo& device;
  const SpirvFeatures& features;
  const SpirvInterface interface;
  Module module;

  Ref& operator[](ir::Id value) { return refs_[value]; }
  DType dtype(ir::Id value) const { return kernel.values[value]; }
  Word word(Ref id) { return {&module, id}; }

  /// Of a value dtype. An int64 is a vector of two words on a device that has none.
  Ref type(DType dtype);
  Ref constant(DType dtype, std::uint64_t bits);
  Ref argument(ir::Id parameter);

  /// The result of a pure instruction or subgroup op.
  Ref compute(const ir::Instruction& instruction);
  /// Arithmetic or a comparison on two operands of `dtype`.
  Ref binary(ir::Op op, DType dtype, Ref a, Ref b);

  /// The bits of a number: a word, or a vector of two.
  Ref to_bits(DType dtype, Ref x);
  Ref from_bits(DType dtype, Ref bits);
  Word pack_halves(DType half, Ref low, Ref high);
  Ref unpack_half(DType half, Word bits, bool is_high = false);

 private:
  bool is_two_words(DType dtype) const { return dtype == int64 && !features.int64; }
  bool converts_float16() const;
  void declare_arguments();
  Ref member(int number, DType dtype);
  Ref built_in(const char* name, int lanes = 1);
  Ref local_id();
  Ref opaque(DType dtype, Ref x);
  Ref is_nan(DType dtype, Ref x);
  Ref divide_float32(Ref a, Ref b);
  Ref two_word_binary(ir::Op op, Ref a, Ref b);
  Ref convert(DType from, DType to, Ref x);
  Ref intrinsic(ir::Intrinsic function, DType dtype, Ref x);
  Ref subgroup_op(const ir::Instruction& instruction);

  std::vector<Ref> refs_;
  const char* argument_storage_;
  Ref arguments_;
  Ref local_id_, group_id_;
};

}  // namespace warploom::print::spirv
