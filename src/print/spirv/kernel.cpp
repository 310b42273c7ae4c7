#include "core/require.hpp"
#include "core/shape.hpp"
#include "print/printer.hpp"
#include "print/spirv.hpp"
#include "print/spirv/variables.hpp"

namespace warploom::print {
namespace spirv {
namespace {

using ir::Id;
using ir::Op;

class KernelWriter {
 public:
  KernelWriter(const ir::Kernel& kernel, const DeviceInfo& device, const SpirvFeatures& features)
      : values_(kernel, device, features), memories_(values_), variables_(values_, memories_), module_(values_.module) {
    write(0);
    module_.add_execution_mode({"LocalSize", kernel.workgroup_size, 1, 1});
    control_floats(16, features.controls_16);
    control_floats(32, features.controls_32);
    control_floats(64, features.controls_64);
    const bool has_addresses = device.capabilities.pointers;
    if (has_addresses) module_.need("PhysicalStorageBufferAddresses", "SPV_KHR_physical_storage_buffer");
    if (features.vulkan_memory_model) module_.need("VulkanMemoryModel", "SPV_KHR_vulkan_memory_model");
    module_.finish(entry_point(kernel), has_addresses ? "PhysicalStorageBuffer64" : "Logical",
                   features.vulkan_memory_model ? "Vulkan" : "GLSL450");
  }

  const Module& module() const { return module_; }
  const SpirvInterface& interface() const { return values_.interface; }

 private:
  void control_floats(int bits, const FloatControls& controls) {
    const auto ask = [&](bool is_present, const char* mode) {
      if (!is_present || !module_.has_floats(bits)) return;
      module_.need(mode, "SPV_KHR_float_controls");
      module_.add_execution_mode({mode, bits});
    };
    ask(controls.keeps_special_values, "SignedZeroInfNanPreserve");
    ask(controls.keeps_subnormals, "DenormPreserve");
    ask(controls.rounds_to_even, "RoundingModeRTE");
  }

  void count(const ir::Instruction& loop) {
    const DType dtype = values_.dtype(loop.results[0]);
    const Ref counter = module_.variable("Function", values_.type(dtype), "counter");
    Ref& now = values_[loop.results[0]];
    const auto unroll = static_cast<int>(loop.bits);
    Operands control{unroll == 1 ? "DontUnroll" : "None"};
    if (unroll > 1 && values_.features.version_1_4) control = {"PartialCount", unroll};
    module_.perform("OpStore", {counter, values_[loop.operands[0]]});
    module_.loop(
        [&] {
          now = module_.compute("OpLoad", values_.type(dtype), {counter});
          return values_.binary(Op::less, dtype, now, values_[loop.operands[1]]);
        },
        [&] { write(loop.body); },
        [&] { module_.perform("OpStore", {counter, values_.binary(Op::add, dtype, now, values_[loop.operands[2]])}); },
        control);
  }

  void write(const ir::Instruction& instruction) {
    const auto block = [this](Id id) { return id == ir::none ? Module::Code() : [this, id] { write(id); }; };
    switch (instruction.op) {
      case Op::read:
        values_[instruction.results[0]] = variables_.read(instruction.target);
        return;
      case Op::declare:
      case Op::assign:
        return variables_.assign(instruction.target, values_[instruction.operands[0]]);
      case Op::mma:
        return variables_.multiply(instruction);
      case Op::load_sums:
      case Op::store_sums:
        return variables_.move_sums(instruction);
      case Op::address:
      case Op::load:
      case Op::store:
      case Op::atomic:
      case Op::bind_address:
        return memories_.access(instruction);
      case Op::barrier:
        return memories_.barrier(instruction);
      case Op::fence:
        return memories_.fence();
      case Op::branch:
        return module_.branch(values_[instruction.operands[0]], block(instruction.body), block(instruction.otherwise));
      case Op::for_range:
        return count(instruction);
      case Op::loop:
        return module_.loop({}, block(instruction.body), {});
      case Op::break_if:
        return module_.break_if(values_[instruction.operands[0]]);
      case Op::comment:
        return;
      default:
        require<Unsupported>(!ir::is_statement(instruction.op), "vulkan does not have {}",
                             ir::to_string(instruction.op));
        values_[instruction.results[0]] = values_.compute(instruction);
    }
  }

  void write(Id block) {
    for (const ir::Instruction& instruction : values_.kernel.blocks[block]) write(instruction);
  }

  Values values_;
  Memories memories_;
  Variables variables_;
  Module& module_;
};

}  // namespace
}  // namespace spirv

SpirvInterface::SpirvInterface(const ir::Kernel& kernel, const DeviceInfo& device, const SpirvFeatures& features) {
  int end = sizeof(Header);
  int bindings = 0;
  for (const ir::Parameter& parameter : kernel.parameters) {
    const bool is_array = parameter.memory != ir::none;
    const bool is_bound = is_array && !device.capabilities.pointers;
    const DType dtype = is_bound ? uint32 : is_array ? int64 : parameter.dtype;
    slots.push_back({static_cast<int>(round_up(end, itemsize(dtype))), dtype, is_bound ? ++bindings : -1});
    end = slots.back().position + itemsize(dtype);
  }
  block_bytes = static_cast<int>(round_up(end, 16));
  is_pushed = block_bytes <= features.push_constant_bytes;
  uses_subgroups = !kernel.products.empty();
  ir::for_each_instruction(kernel, [&](const ir::Instruction& instruction) {
    const ir::Op op = instruction.op;
    uses_subgroups |= op == ir::Op::shuffle || op == ir::Op::shuffle_xor || op == ir::Op::subgroup_any;
  });
  fills_subgroups = uses_subgroups && features.full_subgroups && kernel.workgroup_size % device.subgroup_width == 0;
}

std::vector<std::uint32_t> spirv_binary(const ir::Kernel& kernel, const DeviceInfo& device,
                                        const SpirvFeatures& features) {
  return spirv::KernelWriter(kernel, device, features).module().binary();
}

std::string spirv_assembly(const ir::Kernel& kernel, const DeviceInfo& device, const SpirvFeatures& features) {
  const spirv::KernelWriter writer(kernel, device, features);
  const SpirvInterface& interface = writer.interface();
  std::string text = fmt::format(
      "; {}: launch with workgroups of {} threads.\n"
      "; Assemble with: spirv-as --target-env {}\n"
      "; The arguments are {} bytes of {}.\n"
      "; They start with three uint32: the number of the dispatch's first workgroup, the count of all workgroups, and "
      "0.\n",
      entry_point(kernel), kernel.workgroup_size, features.version_1_4 ? "vulkan1.1spv1.4" : "vulkan1.1",
      interface.block_bytes, interface.is_pushed ? "push constants" : "a uniform buffer at binding 0");
  text +=
      device.capabilities.pointers
          ? "; An array is given by its first element's address.\n"
          : "; An array is given by a uint32: its first element's offset, in elements, within its binding of set 0.\n";
  if (interface.uses_subgroups)
    text += fmt::format("; It needs full subgroups of {} threads.\n", device.subgroup_width);
  text += "; Arguments:\n";
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    const SpirvInterface::Slot& slot = interface.slots[i];
    text +=
        fmt::format(";   {}, at byte {}: {}", identifier(parameter.name, "argument"), slot.position, parameter.dtype);
    if (parameter.memory != ir::none) text += kernel.memories[parameter.memory].writable ? " array, written" : " array";
    text += slot.binding < 0 ? "\n" : fmt::format(", binding {}\n", slot.binding);
  }
  return text + "\n" + writer.module().assembly();
}

DeviceInfo describe_vulkan(std::string_view architecture) {
  require(architecture.empty() || architecture == "typical" || architecture == "baseline",
          "vulkan's architectures are typical and baseline; got '{}'", architecture);
  if (architecture == "baseline") {
    return {.name = "baseline Vulkan 1.1",
            .backend = "vulkan",
            .architecture = "baseline",
            .is_gpu = true,
            .compute_units = 32};
  }
  const auto unit = [](int depth, DType operands, DType sums) {
    return MatrixUnit{MatrixUnit::Kind::opaque, 16, 16, depth, operands, sums, 32, 8};
  };
  return {.name = "Vulkan 1.3",
          .backend = "vulkan",
          .is_gpu = true,
          .memory_bytes = std::int64_t{16} << 30,
          .max_buffer_bytes = std::int64_t{4} << 30,
          .max_buffers = 256,
          .compute_units = 64,
          .max_workgroup_size = 1024,
          .max_shared_bytes = 48 << 10,
          .subgroup_width = 32,
          .capabilities = {.float64 = true, .pointers = true, .fences = true},
          .matrix_units = {unit(16, float16, float32), unit(16, bfloat16, float32), unit(32, int8, int32)}};
}

std::string vulkan_source(const ir::Kernel& kernel, const DeviceInfo& device) {
  constexpr FloatControls all{.keeps_special_values = true, .keeps_subnormals = true, .rounds_to_even = true};
  // NVIDIA's drivers do not keep subnormal float32.
  constexpr SpirvFeatures typical{.version_1_4 = true,
                                  .int64 = true,
                                  .storage_8bit = true,
                                  .storage_16bit = true,
                                  .float16 = true,
                                  .vulkan_memory_model = true,
                                  .explicit_shared_layout = true,
                                  .full_subgroups = true,
                                  .controls_16 = all,
                                  .controls_32 = {.keeps_special_values = true},
                                  .controls_64 = {.keeps_special_values = true}};
  return spirv_assembly(kernel, device, device.architecture.empty() ? typical : SpirvFeatures{});
}

}  // namespace warploom::print
