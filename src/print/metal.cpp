#include "print/metal.hpp"

#include <algorithm>
#include <span>

#include "core/require.hpp"
#include "ir/fences.hpp"
#include "print/c_printer.hpp"

namespace warploom::print {
namespace {

using ir::Id;
using ir::Op;

std::string_view matrix_element(DType dtype) {
  return dtype == float16 ? "half" : dtype == bfloat16 ? "bfloat" : "float";
}

/// It runs on the same arithmetic as multiply-adds do, and gains by moving less through the registers.
MatrixUnit simdgroup_matrix(DType dtype) { return {MatrixUnit::Kind::opaque, 8, 8, 8, dtype, float32, 32, 1}; }

class MetalPrinter final : public ShaderPrinter {
 public:
  MetalPrinter(const ir::Kernel& kernel, const DeviceInfo& device)
      : ShaderPrinter(kernel, device), device_barriers_(ir::barriers_after_buffer_stores(kernel)) {}

 private:
  std::vector<std::string> launch_notes() override {
    const bool needs_bfloat = std::ranges::any_of(kernel().products, [&](const ir::Product& product) {
      return device().matrix_units[product.unit].operand_dtype == bfloat16;
    });
    return {fmt::format("Compile as Metal {} or later. Before 3.2, also turn fast math off. The grid has one axis.",
                        needs_bfloat ? "3.1" : "2.3"),
            "Buffer 0 holds the Arguments, whose `zero` is 0. Bind each array at the offset of its first element."};
  }

  std::string qualifier(ir::Space space) override {
    return space == ir::Space::buffer ? "device " : space == ir::Space::shared ? "threadgroup " : "thread ";
  }

  std::string bitcast_function(DType to) override { return fmt::format("as_type<{}>", type_name(to)); }

  std::string make_vector(const std::string& type, const std::string& elements) override {
    return fmt::format("{}({})", type, elements);
  }

  void begin_kernel() override {
    const ir::Kernel& code = kernel();
    // Apple's compiler otherwise assumes that there is no NaN, infinity or -0, and regroups sums.
    helper("library", R"(#if __METAL_VERSION__ >= 320
#pragma METAL fp math_mode(safe)
#endif
#include <metal_stdlib>
using namespace metal;)");
    std::vector<std::string> parameters{"constant Arguments& args [[buffer(0)]]"};
    open("struct Arguments");
    line("uint zero;");
    for (Id i = 0; i < static_cast<Id>(code.parameters.size()); ++i) {
      const ir::Parameter& parameter = code.parameters[i];
      if (parameter.memory == ir::none) {
        line(fmt::format("{} {};", type_name(parameter.dtype), parameter_name(i)));
      } else {
        parameters.push_back(fmt::format("device {}{}* {} [[buffer({})]]",
                                         code.memories[parameter.memory].writable ? "" : "const ",
                                         access_type(parameter.dtype, 1), parameter_name(i), parameters.size()));
      }
    }
    close(";");
    parameters.insert(parameters.end(), {"uint local_index [[thread_index_in_threadgroup]]",
                                         "uint group_index [[threadgroup_position_in_grid]]",
                                         "uint grid_size [[threadgroups_per_grid]]"});
    line("");
    line(fmt::format("[[max_total_threads_per_threadgroup({})]]", code.workgroup_size));
    open(fmt::format("kernel void {}(\n    {})", entry_point(code), joined(parameters, ",\n    ")));
    line("const int local_id = local_index, group_id = group_index, group_count = grid_size;");
    line("const uint zero = args.zero;");
    declare_arrays();
  }

  std::string pack_function(DType half) override {
    if (half == bfloat16) return pack_bfloat16();
    return helper(
        "pack_f16",
        "static inline uint pack_f16(float low, float high) { return as_type<uint>(half2(half(low), half(high))); }");
  }

  std::string unpack_function(DType half) override {
    if (half == bfloat16) return unpack_bfloat16();
    return helper("unpack_f16",
                  "static inline float unpack_f16(uint word) { return float(as_type<half>(ushort(word))); }");
  }

  Text shuffle(const ir::Instruction& instruction) {
    // SIMD-group functions do not take long.
    const bool in_words = dtype(instruction.results[0]) == int64;
    std::string source = bare(instruction.operands[0]);
    if (in_words) source = fmt::format("as_type<uint2>({})", source);
    source =
        fmt::format("simd_{}({}, ushort({}))", to_string(instruction.op), source,
                    instruction.op == Op::shuffle ? bare(instruction.operands[1]) : std::to_string(instruction.bits));
    return {in_words ? fmt::format("as_type<long>({})", source) : source};
  }

  Text expression(const ir::Instruction& instruction) override {
    switch (instruction.op) {
      case Op::parameter:
        return {"args." + parameter_name(instruction.target)};
      case Op::min:
      case Op::max:
      case Op::intrinsic: {
        // The pragma does not choose between the library's two sets of functions.
        Text text = ShaderPrinter::expression(instruction);
        if (is_floating(dtype(instruction.results[0]))) text.source.insert(0, "precise::");
        return text;
      }
      case Op::multiply_high:
        return call("mulhi", instruction);
      case Op::shuffle:
      case Op::shuffle_xor:
        return shuffle(instruction);
      case Op::subgroup_any:
        return call("simd_any", instruction);
      default:
        return ShaderPrinter::expression(instruction);
    }
  }

  void atomic(const ir::Instruction& instruction) {
    constexpr std::string_view names[] = {"fetch_add", "fetch_min", "fetch_max", "fetch_and", "fetch_or", "exchange"};
    const ir::Memory& memory = kernel().memories[instruction.target];
    const std::string pointer =
        fmt::format("({}atomic_{}*)&{}", qualifier(memory.space), type_name(memory.dtype), element(instruction));
    if (instruction.operands.size() == 3) {
      // Metal has only the weak form, which may fail though the values are equal.
      const std::string value = named(instruction.operands[1]), expected = named(instruction.operands[2]);
      const std::string seen = temporary();
      line(fmt::format("{} {} = {};", type_name(memory.dtype), seen, expected));
      line(
          fmt::format("while (!atomic_compare_exchange_weak_explicit({0}, &{1}, {2}, memory_order_relaxed, "
                      "memory_order_relaxed) && {1} == {3}) {{}}",
                      pointer, seen, value, expected));
      return alias(instruction.results[0], {seen});
    }
    define(instruction.results[0], fmt::format("atomic_{}_explicit({}, {}, memory_order_relaxed)",
                                               names[instruction.bits], pointer, bare(instruction.operands[1])));
  }

  /// The arguments after the first of simdgroup_load and simdgroup_store.
  std::string block_place(const ir::SharedMatrix& matrix, Id index, DType element, bool transposes) {
    return fmt::format(
        "(threadgroup {}*)&{}[{}], {}, ulong2(0, 0), {}", matrix_element(element), memory_name(matrix.memory),
        bare(index), matrix.stride * itemsize(kernel().memories[matrix.memory].dtype) / itemsize(element), transposes);
  }

  std::string load_block(const ir::SharedMatrix& matrix, Id index, DType element, bool transposes) {
    const std::string place = block_place(matrix, index, element, transposes), block = temporary();
    line(fmt::format("simdgroup_{}8x8 {};", matrix_element(element), block));
    line(fmt::format("simdgroup_load({}, {});", block, place));
    return block;
  }

  /// Between instructions, a thread's two elements of a block of sums are plain variables. Nothing depends on which
  /// two they are, since Metal does not say.
  std::string join_sums(std::span<const Id> sums) {
    helper("join_sums", R"(static inline simdgroup_float8x8 join_sums(float first, float second) {
  simdgroup_float8x8 block;
  block.thread_elements()[0] = first;
  block.thread_elements()[1] = second;
  return block;
})");
    const std::string block = temporary();
    line(fmt::format("simdgroup_float8x8 {} = join_sums({}, {});", block, variable_name(sums[0]),
                     variable_name(sums[1])));
    return block;
  }

  void split_sums(const std::string& block, std::span<const Id> sums) {
    for (int i = 0; i < 2; ++i) line(fmt::format("{} = {}.thread_elements()[{}];", variable_name(sums[i]), block, i));
  }

  void mma(const ir::Instruction& instruction) {
    const ir::Product& product = kernel().products[instruction.target];
    const DType element = device().matrix_units[product.unit].operand_dtype;
    std::vector<std::string> a, b;
    for (const Id index : instruction.operands) {
      // Metal's second operand has k down its columns.
      if (std::ssize(a) < product.row_blocks) {
        a.push_back(load_block(product.a, index, element, product.a.transposed));
      } else {
        b.push_back(load_block(product.b, index, element, !product.b.transposed));
      }
    }
    for (std::size_t i = 0; i < a.size() * b.size(); ++i) {
      const std::span<const Id> sums = std::span(product.sums).subspan(2 * i, 2);
      const std::string block = join_sums(sums);
      line(fmt::format("simdgroup_multiply_accumulate({0}, {1}, {2}, {0});", block, a[i / b.size()], b[i % b.size()]));
      split_sums(block, sums);
    }
  }

  void move_sums(const ir::Instruction& instruction) {
    const ir::Product& product = kernel().products[instruction.target];
    const Id index = instruction.operands[0];
    if (instruction.op == Op::load_sums)
      return split_sums(load_block(product.a, index, float32, product.a.transposed), product.sums);
    const std::string block = join_sums(product.sums);
    line(fmt::format("simdgroup_store({}, {});", block, block_place(product.a, index, float32, product.a.transposed)));
  }

  void statement(const ir::Instruction& instruction) override {
    if (instruction.op == Op::mma) return mma(instruction);
    if (instruction.op == Op::load_sums || instruction.op == Op::store_sums) return move_sums(instruction);
    if (instruction.op == Op::load) return load(instruction);
    if (instruction.op == Op::store) return store(instruction);
    if (instruction.op == Op::atomic) return atomic(instruction);
    ensure(instruction.op == Op::barrier, "Metal has neither pointers nor native snippets");
    const bool orders_buffers = std::count(device_barriers_.begin(), device_barriers_.end(), &instruction) > 0;
    line(fmt::format("threadgroup_barrier(mem_flags::mem_threadgroup{});",
                     orders_buffers ? " | mem_flags::mem_device" : ""));
  }

  std::vector<const ir::Instruction*> device_barriers_;
};

}  // namespace

std::string metal_source(const ir::Kernel& kernel, const DeviceInfo& device) {
  return MetalPrinter(kernel, device).print();
}

DeviceInfo describe_metal(std::string_view architecture) {
  require(architecture.empty(), "metal has no architectures; got '{}'", architecture);
  // Of a kernel's 31 buffers, one holds the numbers. Metal has no erf, expm1 or log1p.
  return {.name = "Apple GPU",
          .backend = "metal",
          .is_gpu = true,
          .memory_bytes = std::int64_t{16} << 30,
          .max_buffer_bytes = std::int64_t{8} << 30,
          .max_buffers = 30,
          .compute_units = 16,
          .max_workgroup_size = 1024,
          .max_shared_bytes = 32 << 10,
          .subgroup_width = 32,
          .capabilities = {.exact_fma = true},
          .matrix_units = {simdgroup_matrix(float16), simdgroup_matrix(bfloat16)}};
}

}  // namespace warploom::print
