#include "print/opencl.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "ir/fences.hpp"
#include "print/c_printer.hpp"

namespace warploom::print {
namespace {

using ir::Id;
using ir::Op;

class OpenClPrinter final : public ShaderPrinter {
 public:
  OpenClPrinter(const ir::Kernel& kernel, const DeviceInfo& device) : ShaderPrinter(kernel, device) {}

 private:
  std::vector<std::string> launch_notes() override {
    return {"The range has one axis. Each array is a buffer and then a byte offset in it; the last argument is 0."};
  }

  std::string qualifier(ir::Space space) override {
    return space == ir::Space::buffer ? "global " : space == ir::Space::shared ? "local " : "private ";
  }

  /// Compilers keep each array's buffer plus offset in two registers, which with dozens of arrays is most of them.
  bool adds_offsets_late() const {
    const auto is_buffer = [](const ir::Parameter& parameter) { return parameter.memory != ir::none; };
    return std::ranges::count_if(kernel().parameters, is_buffer) > 16;
  }

  std::string element(const ir::Instruction& access) override {
    const ir::Memory& memory = kernel().memories[access.target];
    if (memory.space != ir::Space::buffer || !adds_offsets_late()) return ShaderPrinter::element(access);
    // The `zero` keeps the sums from being regrouped.
    return fmt::format("(*(global {0}{1}*)({2}buffer + (({2}offset + {3} * (long){4}) ^ zero)))",
                       memory.writable ? "" : "const ", access_type(memory.dtype, 1), memory_name(access.target),
                       itemsize(memory.dtype), operand(access.operands[0]));
  }

  std::string bitcast_function(DType to) override { return "as_" + type_name(to); }

  std::string make_vector(const std::string& type, const std::string& elements) override {
    return fmt::format("({})({})", type, elements);
  }

  void begin_kernel() override {
    const ir::Kernel& code = kernel();
    const auto is_double = [](const ir::Parameter& parameter) { return parameter.dtype == float64; };
    if (device().capabilities.float64 && (std::count(code.values.begin(), code.values.end(), float64) > 0 ||
                                          std::any_of(code.parameters.begin(), code.parameters.end(), is_double))) {
      helper("fp64", "#pragma OPENCL EXTENSION cl_khr_fp64 : enable");
    }
    std::vector<std::string> parameters;
    std::vector<std::string> views;
    for (Id i = 0; i < static_cast<Id>(code.parameters.size()); ++i) {
      const ir::Parameter& parameter = code.parameters[i];
      const std::string& name = parameter_name(i);
      if (parameter.memory == ir::none) {
        parameters.push_back(fmt::format("const {} {}", type_name(parameter.dtype), name));
        continue;
      }
      const std::string global = code.memories[parameter.memory].writable ? "global" : "global const";
      const std::string pointer = fmt::format("{} {}*", global, access_type(parameter.dtype, 1));
      parameters.push_back(fmt::format("{0} char* restrict {1}buffer, const long {1}offset", global, name));
      views.push_back(fmt::format("{0} const {1} = ({0})({1}buffer + {1}offset);", pointer, name));
    }
    parameters.emplace_back("const uint zero");
    open(fmt::format("kernel __attribute__((reqd_work_group_size({}, 1, 1))) void {}(\n    {})", code.workgroup_size,
                     entry_point(code), joined(parameters, ",\n    ")));
    line("const int local_id = get_local_id(0), group_id = get_group_id(0), group_count = get_num_groups(0);");
    if (adds_offsets_late()) views.clear();
    for (const std::string& view : views) line(view);
    declare_arrays();
    bool marks_sides = false;
    ir::for_each_instruction(code,
                             [&](const ir::Instruction& x) { marks_sides |= x.op == Op::barrier && x.bits != 0; });
    if (marks_sides) line("volatile int side_taken;");
  }

  // vload_half and vstore_half need no extension, where a variable of type half does.
  std::string pack_function(DType half) override {
    if (half == bfloat16) return pack_bfloat16();
    return helper("pack_f16", R"(static inline uint pack_f16(float low, float high) {
  ushort2 halves;
  vstore_half2_rte((float2)(low, high), 0, (private half*)&halves);
  return as_uint(halves);
})");
  }

  std::string unpack_function(DType half) override {
    if (half == bfloat16) return unpack_bfloat16();
    return helper("unpack_f16", R"(static inline float unpack_f16(uint word) {
  const ushort2 halves = as_ushort2(word);
  return vload_half(0, (private const half*)&halves);
})");
  }

  Text shuffle(const ir::Instruction& instruction) {
    const DType type = dtype(instruction.results[0]);
    const bool is_indexed = instruction.op == Op::shuffle;
    std::string name(to_string(instruction.op));
    helper(name, fmt::format(R"(static inline uint {}(uint x, int lane) {{
  asm volatile("shfl.sync.{}.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(x) : "r"(lane));
  return x;
}})",
                             name, is_indexed ? "idx" : "bfly"));
    if (itemsize(type) == 8) {
      name = helper(
          name + "_pair",
          fmt::format(
              "static inline uint2 {0}_pair(uint2 x, int lane) {{ return (uint2)({0}(x.x, lane), {0}(x.y, lane)); }}",
              name));
    }
    const std::string value = bare(instruction.operands[0]);
    return {fmt::format("{}({}(as_uint{}({}), {}))", bitcast_function(type), name, itemsize(type) == 8 ? "2" : "",
                        value, is_indexed ? bare(instruction.operands[1]) : std::to_string(instruction.bits))};
  }

  Text expression(const ir::Instruction& instruction) override {
    switch (instruction.op) {
      case Op::multiply_high:
        return call("mul_hi", instruction);
      case Op::shuffle:
      case Op::shuffle_xor:
        return shuffle(instruction);
      case Op::subgroup_any:
        return call(helper("subgroup_any", R"(static inline bool subgroup_any(uint x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; vote.sync.any.pred p, p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "+r"(x));
  return x != 0;
})"),
                    instruction);
      default:
        return ShaderPrinter::expression(instruction);
    }
  }

  void barrier(const ir::Instruction& instruction) {
    line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
    // Without this, the barriers that end two sides of a branch are merged into one that follows it.
    if (instruction.bits != 0) line(fmt::format("side_taken = {};", instruction.bits));
  }

  void statement(const ir::Instruction& instruction) override {
    if (instruction.op == Op::load) return load(instruction);
    if (instruction.op == Op::store) return store(instruction);
    if (instruction.op == Op::barrier) return barrier(instruction);
    ensure(instruction.op == Op::atomic, "OpenCL has neither pointers nor native snippets");
    constexpr std::string_view names[] = {"add", "min", "max", "and", "or", "xchg"};
    const std::string place = element(instruction);
    const bool compares = instruction.operands.size() == 3;
    const std::string expected = compares ? bare(instruction.operands[2]) + ", " : "";
    define(instruction.results[0], fmt::format("atomic_{}(&{}, {}{})", compares ? "cmpxchg" : names[instruction.bits],
                                               place, expected, bare(instruction.operands[1])));
  }
};

}  // namespace

std::string opencl_source(const ir::Kernel& kernel, const DeviceInfo& device) {
  if (device.is_gpu && !device.offline) return OpenClPrinter(kernel, device).print();
  // On a CPU, the code between two barriers becomes a loop over the threads. PoCL gets that wrong where the threads
  // part ways after a barrier inside a branch, and meet again only outside it. Exported source may go there too.
  const ir::Kernel fenced = ir::with_branches_fenced(kernel);
  return OpenClPrinter(fenced, device).print();
}

DeviceInfo describe_opencl(std::string_view architecture) {
  require(architecture.empty(), "opencl has no architectures; got '{}'", architecture);
  return {.name = "OpenCL 1.2",
          .backend = "opencl",
          .is_gpu = true,
          .memory_bytes = std::int64_t{16} << 30,
          .max_buffer_bytes = std::int64_t{4} << 30,
          .max_buffers = 32,
          .compute_units = 32,
          .max_shared_bytes = 32 << 10,
          .capabilities = {.float64 = true, .accurate_math = true, .exact_fma = true}};
}

}  // namespace warploom::print
