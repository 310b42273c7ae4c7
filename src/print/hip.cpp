#include "print/hip.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "print/cuda.hpp"

namespace warploom::print {
namespace {

using ir::Op;

/// CUDA's dialect without its PTX.
class HipPrinter final : public CudaPrinter {
 public:
  using CudaPrinter::CudaPrinter;

 private:
  bool has_streaming_access() override { return false; }

  /// HIP counts the waves on one of a compute unit's four SIMDs, where CUDA counts workgroups.
  int least_occupancy() override {
    return std::min(8, kernel().resident_workgroups * kernel().workgroup_size / (4 * device().subgroup_width));
  }

  std::string pack_function(DType half) override {
    if (half == bfloat16) return CudaPrinter::pack_function(half);
    return helper("pack_f16", R"(__device__ __forceinline__ unsigned pack_f16(float low, float high) {
  const _Float16 halves[2] = {(_Float16)low, (_Float16)high};
  return __builtin_bit_cast(unsigned, halves);
})");
  }

  std::string unpack_function(DType half) override {
    if (half == bfloat16) return CudaPrinter::unpack_function(half);
    return helper("unpack_f16", R"(__device__ __forceinline__ float unpack_f16(unsigned word) {
  return __builtin_bit_cast(_Float16, (unsigned short)word);
})");
  }

  Text expression(const ir::Instruction& instruction) override {
    switch (instruction.op) {
      case Op::opaque:
        if (!is_floating(dtype(instruction.results[0]))) break;
        return call(helper("opaque", R"(template <class T>
__device__ __forceinline__ T opaque(T x) {
  asm("" : "+v"(x));
  return x;
})"),
                    instruction);
      case Op::shuffle:
        return call("__shfl", instruction);
      case Op::shuffle_xor:
        return {fmt::format("__shfl_xor({}, {})", bare(instruction.operands[0]), instruction.bits)};
      case Op::subgroup_any:
        return {call("__any", instruction).source + " != 0", true};
      default:
        break;
    }
    return CudaPrinter::expression(instruction);
  }
};

}  // namespace

std::string hip_source(const ir::Kernel& kernel, const DeviceInfo& device) {
  return HipPrinter(kernel, device).print();
}

}  // namespace warploom::print
