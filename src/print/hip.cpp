#include "print/hip.hpp"

#include <algorithm>
#include <span>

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

  std::string device_fence() override { return "__threadfence();"; }

  std::string vector_of(std::string_view element, std::size_t count) {
    const std::string name = fmt::format("{}_x{}", element == "_Float16" ? "half" : element, count);
    return helper(name, fmt::format("typedef {} {} __attribute__((ext_vector_type({})));", element, name, count));
  }

  /// Words as the type in which the builtins take them.
  std::string matrix_operand(std::span<const ir::Id> words, const MatrixUnit& unit) {
    std::vector<std::string> parts;
    for (const ir::Id word : words) parts.push_back(bare(word));
    if (words.size() == 1) return fmt::format("(int)({})", parts[0]);
    const std::string packed = fmt::format("({}{{{}}})", vector_of("unsigned", words.size()), joined(parts));
    const std::string type = unit.operand_dtype == float16         ? vector_of("_Float16", 2 * words.size())
                             : unit.operand_dtype == bfloat16      ? vector_of("short", 2 * words.size())
                             : unit.kind == MatrixUnit::Kind::mfma ? "long long"
                                                                   : vector_of("int", words.size());
    return fmt::format("__builtin_bit_cast({}, {})", type, packed);
  }

  /// The instructions get b first, and so give the transpose: a thread's sums then lie along a row, to be stored.
  void mma(const ir::Instruction& instruction) override {
    const ir::Product& product = kernel().products[instruction.target];
    const MatrixUnit& unit = device().matrix_units[product.unit];
    const std::span words(instruction.operands);
    const std::string a = matrix_operand(words.first(words.size() / 2), unit);
    const std::string b = matrix_operand(words.last(words.size() / 2), unit);
    std::vector<std::string> sums;
    for (const ir::Id variable : product.sums) sums.push_back(variable_name(variable));
    const std::string type = vector_of(type_name(unit.sum_dtype), sums.size());
    const std::string before = fmt::format("{}{{{}}}", type, joined(sums));

    const bool is_integral = unit.operand_dtype == int8;
    const std::string form =
        fmt::format("{}_{}x{}x{}", is_integral ? "i32" : "f32", unit.rows, unit.columns, unit.depth);
    std::string product_call;
    if (unit.kind == MatrixUnit::Kind::mfma) {
      const char* suffix = unit.operand_dtype == float16 ? "f16"
                           : !is_integral                ? "bf16_1k"
                           : unit.depth == 32            ? "_i8"
                                                         : "i8";
      product_call = fmt::format("mfma_{}{}({}, {}, {}, 0, 0, 0)", form, suffix, b, a, before);
    } else {
      // RDNA 4 no longer wants a copy of the operands in each half of the wave.
      const char* generation = unit.a.slots() < unit.depth ? "_gfx12" : "";
      product_call =
          is_integral ? fmt::format("wmma_{}_iu8_w32{}(true, {}, true, {}, {}, false)", form, generation, b, a, before)
                      : fmt::format("wmma_{}_{}_w32{}({}, {}, {})", form,
                                    unit.operand_dtype == float16 ? "f16" : "bf16", generation, b, a, before);
    }
    const std::string after = temporary();
    line(fmt::format("const {} {} = __builtin_amdgcn_{};", type, after, product_call));
    for (std::size_t i = 0; i < sums.size(); ++i) line(fmt::format("{} = {}[{}];", sums[i], after, i));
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
