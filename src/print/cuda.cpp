#include "print/cuda.hpp"

#include <algorithm>
#include <optional>
#include <span>

#include "core/require.hpp"
#include "core/text.hpp"
#include "ir/accesses.hpp"
#include "ir/fences.hpp"

namespace warploom::print {
namespace {

using ir::Id;
using ir::Op;

constexpr int static_shared_limit = 48 * 1024;

char asm_constraint(DType dtype) {
  switch (dtype) {
    case float32:
      return 'f';
    case float64:
      return 'd';
    case int64:
      return 'l';
    default:
      return 'r';
  }
}

std::string_view ptx_type(DType dtype) {
  switch (dtype) {
    case int8:
      return "s8";
    case int32:
      return "s32";
    case float16:
      return "f16";
    case bfloat16:
      return "bf16";
    default:
      return dtype == float32 ? "f32" : "f64";
  }
}

/// Lines that start with # stay outside the quotes, for the preprocessor.
std::string string_literal(std::string_view text) {
  if (const std::size_t start = text.starts_with('#') ? 0 : text.find("\n#"); start != std::string_view::npos) {
    const std::size_t end = std::min(text.find('\n', start + 1), text.size());
    return fmt::format("{}\n{}\n{}", string_literal(text.substr(0, start)), trimmed(text.substr(start, end - start)),
                       string_literal(text.substr(end)));
  }
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c == '\n' ? std::string("\\n") : std::string(1, c < ' ' ? ' ' : c);
  }
  return quoted + '"';
}

/// Whether the kernel has a wait of its own, before it first touches an array.
bool awaits_by_itself(const ir::Kernel& kernel) {
  std::optional<bool> awaits;
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) {
    if (awaits) return;
    if (instruction.op == Op::native) {
      if (kernel.snippets[instruction.target].text.find("griddepcontrol.wait") != std::string::npos) awaits = true;
    } else if (is_access(instruction.op)) {
      const ir::Space space = kernel.memories[instruction.target].space;
      if (space == ir::Space::buffer || space == ir::Space::pointer) awaits = false;
    }
  });
  return awaits.value_or(false);
}

/// The values that reach an `opaque` with nothing between that rounds.
std::vector<bool> find_hidden(const ir::Kernel& kernel) {
  std::vector<const ir::Instruction*> in_order;
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) { in_order.push_back(&instruction); });
  std::vector<bool> hidden(kernel.values.size());
  for (; !in_order.empty(); in_order.pop_back()) {
    const ir::Instruction& instruction = *in_order.back();
    const bool passes_on = instruction.op == Op::negate || instruction.op == Op::select;
    if (instruction.op != Op::opaque && !(passes_on && hidden[instruction.results[0]])) continue;
    for (const Id operand : instruction.operands) hidden[operand] = true;
  }
  return hidden;
}

/// Those of them that a library routine makes, whose last step may be a product, and what passes them on.
std::vector<bool> find_hidden_routines(const ir::Kernel& kernel, const std::vector<bool>& hidden) {
  std::vector<bool> found(kernel.values.size());
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) {
    if (instruction.op == Op::intrinsic && static_cast<ir::Intrinsic>(instruction.bits) > ir::Intrinsic::is_nan)
      found[instruction.results[0]] = hidden[instruction.results[0]];
    if (instruction.op != Op::opaque && instruction.op != Op::negate && instruction.op != Op::select) return;
    for (const Id operand : instruction.operands) {
      if (found[operand]) found[instruction.results[0]] = true;
    }
  });
  return found;
}

/// NVRTC takes up to a tenth of a second over each sine that it inlines. A kernel with more than these calls them.
constexpr int most_inlined_routines = 256;

bool is_long_routine(const ir::Instruction& instruction) {
  return instruction.op == Op::intrinsic && static_cast<ir::Intrinsic>(instruction.bits) > ir::Intrinsic::exp2;
}

}  // namespace

CudaPrinter::CudaPrinter(const ir::Kernel& kernel, const DeviceInfo& device)
    : CPrinter(kernel, device), hidden_(find_hidden(kernel)), hidden_routines_(find_hidden_routines(kernel, hidden_)) {
  ir::for_each_instruction(kernel, [&](const ir::Instruction& each) { long_routines_ += is_long_routine(each); });
}

int dynamic_shared_bytes(const ir::Kernel& kernel) {
  const int bytes = ir::shared_layout(kernel).bytes;
  // The compiler may order static arrays as it likes, so leave room for their padding.
  int padding = 0;
  for (const ir::Memory& memory : kernel.memories) padding += memory.space == ir::Space::shared ? memory.alignment : 0;
  return bytes + padding > static_shared_limit ? bytes : 0;
}

// On an H100 an early start saves about 1 us of the host's time and 2 of the device's. It costs `__restrict__`, without
// which FFTs that read their tables between barriers lose up to 6%.
bool starts_early(const ir::Kernel& kernel, const DeviceInfo& device) {
  if (!device.capabilities.early_launch || kernel.hand_written) return false;
  return awaits_by_itself(kernel) || !ir::loads_input_late(kernel);
}

std::string CudaPrinter::type_name(DType dtype) {
  switch (dtype) {
    case bool_:
      return "bool";
    case int8:
      return "signed char";
    case uint8:
      return "unsigned char";
    case int16:
      return "short";
    case int32:
      return "int";
    case uint32:
      return "unsigned";
    case int64:
      return "long long";
    case float32:
      return "float";
    case float64:
      return "double";
    default:
      return "unsigned short";
  }
}

std::string CudaPrinter::one_word_name(DType dtype) {
  return dtype == uint32 ? "uint" : dtype == int64 ? "longlong" : type_name(dtype);
}

std::string CudaPrinter::vector_type(DType element, int count) {
  return fmt::format("{}{}", one_word_name(element), count);
}

std::string CudaPrinter::make_vector(const std::string& type, const std::string& elements) {
  return fmt::format("make_{}({})", type, elements);
}

std::vector<std::string> CudaPrinter::launch_notes() {
  return {fmt::format("The grid has one axis. Dynamic shared memory: {} bytes.", dynamic_shared_bytes(kernel()))};
}

void CudaPrinter::begin_kernel() {
  const ir::Kernel& code = kernel();
  const int occupancy = least_occupancy();
  std::string attributes = occupancy > 0 ? fmt::format("__launch_bounds__({}, {})", code.workgroup_size, occupancy)
                                         : fmt::format("__launch_bounds__({})", code.workgroup_size);
  if (code.cluster_size > 1) attributes += fmt::format(" __cluster_dims__({}, 1, 1)", code.cluster_size);

  const bool is_early = starts_early(code, device());
  std::vector<std::string> parameters;
  for (Id i = 0; i < static_cast<Id>(code.parameters.size()); ++i) {
    const ir::Parameter& parameter = code.parameters[i];
    std::string type = "const " + type_name(parameter.dtype);
    if (parameter.kind == ir::Parameter::Kind::buffer) {
      const std::string element = access_type(parameter.dtype, 1);
      // The compiler may move loads through restricted pointers above the wait for the earlier kernel.
      type = fmt::format("{}{}*{}", code.memories[parameter.memory].writable ? "" : "const ", element,
                         is_early ? "" : " __restrict__");
    } else if (parameter.kind == ir::Parameter::Kind::descriptor) {
      type =
          "const __grid_constant__ " + helper("TensorMap", "struct __align__(64) TensorMap { unsigned words[32]; };");
    }
    parameters.push_back(fmt::format("\n    {} {}", type, parameter_name(i)));
  }
  open(fmt::format("extern \"C\" __global__ void {} {}({})", attributes, entry_point(code), joined(parameters, ",")));
  line("const int local_id = threadIdx.x, group_id = blockIdx.x;");
  declare_arrays();
  if (is_early && !awaits_by_itself(code)) line(R"(asm volatile("griddepcontrol.wait;" ::: "memory");)");
}

void CudaPrinter::declare_arrays() {
  const bool is_dynamic = dynamic_shared_bytes(kernel()) > 0;
  const ir::SharedLayout layout = ir::shared_layout(kernel());
  if (is_dynamic) line("extern __shared__ __align__(1024) unsigned char shared_bytes[];");
  for (Id i = 0; i < static_cast<Id>(kernel().memories.size()); ++i) {
    const ir::Memory& memory = kernel().memories[i];
    const std::string type = type_name(memory.dtype);
    if (memory.space == ir::Space::shared && is_dynamic) {
      line(fmt::format("{0}* const {1} = ({0}*)(shared_bytes + {2});", type, memory_name(i), layout.offsets[i]));
    } else if (memory.space == ir::Space::shared || memory.space == ir::Space::local) {
      line(fmt::format("{}__align__({}) {} {}[{}];", memory.space == ir::Space::shared ? "__shared__ " : "",
                       memory.alignment, type, memory_name(i), memory.length));
    }
  }
}

Printer::Text CudaPrinter::non_finite(DType dtype, std::uint64_t bits) {
  return {dtype == float32 ? fmt::format("__uint_as_float({:#x}u)", bits)
                           : fmt::format("__longlong_as_double((long long){:#x}ull)", bits)};
}

std::string CudaPrinter::pack_function(DType half) {
  const std::string_view format = half == float16 ? "f16" : "bf16";
  std::string body;
  if (device().capabilities.warp_mma) {
    body = fmt::format(R"(  unsigned word;
  asm("cvt.rn.{}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;)",
                       format);
  } else if (half == float16) {
    body = R"(  unsigned word;
  asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
      : "=r"(word) : "f"(low), "f"(high));
  return word;)";
  } else {
    helper("round_bf16", R"(__device__ __forceinline__ unsigned round_bf16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
})");
    body = "  return round_bf16(low) | (round_bf16(high) << 16);";
  }
  const std::string name = fmt::format("pack_{}", format);
  return helper(name,
                fmt::format("__device__ __forceinline__ unsigned {}(float low, float high) {{\n{}\n}}", name, body));
}

std::string CudaPrinter::unpack_function(DType half) {
  if (half == bfloat16) {
    return helper(
        "unpack_bf16",
        "__device__ __forceinline__ float unpack_bf16(unsigned word) { return __uint_as_float(word << 16); }");
  }
  return helper("unpack_f16", R"(__device__ __forceinline__ float unpack_f16(unsigned word) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)word));
  return value;
})");
}

Printer::Text CudaPrinter::intrinsic(const ir::Instruction& instruction) {
  const auto function = static_cast<ir::Intrinsic>(instruction.bits);
  const DType type = dtype(instruction.operands[0]);
  if (function == ir::Intrinsic::is_nan) return call("isnan", instruction);
  if (is_integer(type)) return call(type == int64 ? "llabs" : "abs", instruction);
  std::string name(ir::to_string(function));
  if (function == ir::Intrinsic::abs) name = "fabs";
  if (function == ir::Intrinsic::round) name = "rint";
  if (type == float32) name += "f";
  if (!is_long_routine(instruction) || long_routines_ <= most_inlined_routines) return call(name, instruction);
  const bool is_binary = instruction.operands.size() == 2;
  const std::string wrapper = "call_" + name;
  return call(helper(wrapper, fmt::format("__device__ __noinline__ {0} {1}({0} a{2}) {{ return {3}(a{4}); }}",
                                          type_name(type), wrapper, is_binary ? ", " + type_name(type) + " b" : "",
                                          name, is_binary ? ", b" : "")),
              instruction);
}

Printer::Text CudaPrinter::bitcast(const ir::Instruction& instruction) {
  const DType from = dtype(instruction.operands[0]);
  const DType to = dtype(instruction.results[0]);
  if (is_integer(from) && is_integer(to))
    return {fmt::format("({}){}", type_name(to), operand(instruction.operands[0])), true};
  return call(fmt::format("__{}_as_{}", one_word_name(from), one_word_name(to)), instruction);
}

Printer::Text CudaPrinter::expression(const ir::Instruction& instruction) {
  const DType result = dtype(instruction.results[0]);
  const std::string suffix = result == float32 ? "f" : "";
  switch (instruction.op) {
    case Op::local_id:
      return {"local_id"};
    case Op::group_id:
      return {"group_id"};
    case Op::group_count:
      return {"(int)gridDim.x", true};
    case Op::parameter:
      if (kernel().parameters[instruction.target].kind == ir::Parameter::Kind::scalar) break;
      return {"(long long)&" + parameter_name(instruction.target), true};
    case Op::address:
      if (result == int64) return {"(long long)" + memory_name(instruction.target), true};
      return {fmt::format("(unsigned)__cvta_generic_to_shared({})", memory_name(instruction.target)), true};
    case Op::multiply:
      // ptxas sees through `opaque`, but never contracts a product that names its rounding.
      if (!is_floating(result) || !hidden_[instruction.results[0]]) break;
      return call(result == float32 ? "__fmul_rn" : "__dmul_rn", instruction);
    case Op::add:
    case Op::subtract:
      // Nor such a sum, which serves where the product is the library's.
      if (!hidden_routines_[instruction.operands[0]] && !hidden_routines_[instruction.operands[1]]) break;
      return call(fmt::format("__{}{}_rn", result == float32 ? 'f' : 'd', instruction.op == Op::add ? "add" : "sub"),
                  instruction);
    case Op::min:
      return call(is_integer(result) ? "min" : "fmin" + suffix, instruction);
    case Op::max:
      return call(is_integer(result) ? "max" : "fmax" + suffix, instruction);
    case Op::fma:
      return call("fma" + suffix, instruction);
    case Op::multiply_high:
      return call("__umulhi", instruction);
    case Op::count_leading_zeros:
      return {"(unsigned)" + call("__clz", instruction).source, true};
    case Op::bitcast:
      return bitcast(instruction);
    case Op::intrinsic:
      return intrinsic(instruction);
    case Op::opaque:
      if (!is_floating(result)) return {bare(instruction.operands[0]), true};
      // This stops the compiler's front end, and costs nothing: ptxas drops it.
      return call(helper("opaque", R"(__device__ __forceinline__ float opaque(float x) {
  asm("mul.rn.f32 %0, %0, 0f3F800000;" : "+f"(x));
  return x;
}
__device__ __forceinline__ double opaque(double x) {
  asm("mul.rn.f64 %0, %0, 0d3FF0000000000000;" : "+d"(x));
  return x;
})"),
                  instruction);
    case Op::shuffle: {
      const std::string value = bare(instruction.operands[0]);
      return {fmt::format("__shfl_sync(~0u, {}, {})", value, bare(instruction.operands[1]))};
    }
    case Op::shuffle_xor:
      return {fmt::format("__shfl_xor_sync(~0u, {}, {})", bare(instruction.operands[0]), instruction.bits)};
    case Op::subgroup_any:
      return {fmt::format("__any_sync(~0u, {}) != 0", bare(instruction.operands[0])), true};
    default:
      break;
  }
  return CPrinter::expression(instruction);
}

std::string CudaPrinter::read(const Access& access) {
  if (!access.memory.streaming || !has_streaming_access()) return CPrinter::read(access);
  return fmt::format("__ldcs((const {}*)&{})", access.type, access.element);
}

std::string CudaPrinter::write(const Access& access, const std::string& value) {
  if (!access.memory.streaming || !has_streaming_access()) return CPrinter::write(access, value);
  return fmt::format("__stcs(({}*)&{}, {})", access.type, access.element, value);
}

void CudaPrinter::mma(const ir::Instruction& instruction) {
  const ir::Product& product = kernel().products[instruction.target];
  const MatrixUnit& unit = device().matrix_units[product.unit];
  int next = 0;
  const auto registers = [&](const FragmentLayout& layout, DType element) {
    std::vector<std::string> names(layout.slots() * std::min(itemsize(element), 4) / 4);
    for (std::string& name : names) name = fmt::format("%{}", next++);
    return "{" + joined(names) + "}";
  };
  const std::string sums = registers(unit.sums, unit.sum_dtype);
  const std::string a = registers(unit.a, unit.operand_dtype);
  const std::string b = registers(unit.b, unit.operand_dtype);
  const std::string_view operand = unit.operand_dtype == float32 ? "tf32" : ptx_type(unit.operand_dtype);
  native(instruction,
         {.text = fmt::format("mma.sync.aligned.m{0}n{1}k{2}.row.col.{3}.{4}.{4}.{3} {5}, {6}, {7}, {5};", unit.rows,
                              unit.columns, unit.depth, ptx_type(unit.sum_dtype), operand, sums, a, b),
          .updated = product.sums,
          .touches_memory = false});
}

void CudaPrinter::load_matrices(const ir::Instruction& instruction) {
  const Id index = instruction.operands[0];
  const std::string address = fmt::format("(unsigned)__cvta_generic_to_shared({}) + 4u * (unsigned){}",
                                          memory_name(instruction.target), operand(index));
  native(instruction,
         {.text = fmt::format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];",
                              instruction.bits != 0 ? ".trans" : "")},
         {fmt::format("\"r\"({})", address)});
}

std::string CudaPrinter::device_fence() {
  // Pascal has only the stronger, sequentially consistent fence.
  const bool is_pascal = std::stoi(device().architecture.substr(3)) < 70;
  return is_pascal ? "__threadfence();" : R"(asm volatile("fence.acq_rel.gpu;" ::: "memory");)";
}

void CudaPrinter::native(const ir::Instruction& instruction, const ir::Snippet& snippet,
                         std::vector<std::string> inputs) {
  std::vector<std::string> outputs;
  for (const Id result : instruction.results) {
    const std::string name = temporary();
    line(fmt::format("{} {};", type_name(dtype(result)), name));
    alias(result, {name});
    outputs.push_back(fmt::format("\"={}\"({})", asm_constraint(dtype(result)), name));
  }
  for (const Id variable : snippet.updated) {
    outputs.push_back(
        fmt::format("\"+{}\"({})", asm_constraint(kernel().variables[variable].dtype), variable_name(variable)));
  }
  for (const Id input : std::span(instruction.operands).subspan(inputs.size()))
    inputs.push_back(fmt::format("\"{}\"({})", asm_constraint(dtype(input)), bare(input)));
  line(fmt::format("asm{}({} : {} : {}{});", snippet.pure ? "" : " volatile", string_literal(snippet.text),
                   joined(outputs), joined(inputs), snippet.touches_memory && !snippet.pure ? " : \"memory\"" : ""));
}

void CudaPrinter::statement(const ir::Instruction& instruction) {
  switch (instruction.op) {
    case Op::load:
      return load(instruction);
    case Op::store:
      return store(instruction);
    case Op::native:
      return native(instruction, kernel().snippets[instruction.target]);
    case Op::mma:
      return mma(instruction);
    case Op::load_matrices:
      return load_matrices(instruction);
    case Op::fence:
      return line(device_fence());
    case Op::barrier:
      return line("__syncthreads();");
    case Op::atomic: {
      constexpr std::string_view names[] = {"Add", "Min", "Max", "And", "Or", "Exch"};
      const std::string index = bare(instruction.operands[0]);
      const bool compares = instruction.operands.size() == 3;
      const std::string expected = compares ? bare(instruction.operands[2]) + ", " : "";
      return define(instruction.results[0],
                    fmt::format("atomic{}(&{}[{}], {}{})", compares ? "CAS" : names[instruction.bits],
                                memory_name(instruction.target), index, expected, bare(instruction.operands[1])));
    }
    default: {
      // Without the conversion the compiler emits generic accesses, which it may not reorder with shared ones.
      const std::string address = device().capabilities.inline_ptx
                                      ? fmt::format("__cvta_global_to_generic({})", bare(instruction.operands[0]))
                                      : operand(instruction.operands[0]);
      line(fmt::format("{0}* const {1} = ({0}*){2};", access_type(kernel().memories[instruction.target].dtype, 1),
                       memory_name(instruction.target), address));
    }
  }
}

std::string cuda_source(const ir::Kernel& kernel, const DeviceInfo& device) {
  return CudaPrinter(kernel, device).print();
}

}  // namespace warploom::print
