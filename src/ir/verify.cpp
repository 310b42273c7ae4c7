#include <algorithm>
#include <bit>

#include "core/require.hpp"
#include "ir/passes.hpp"

namespace warploom::ir {
namespace {

bool is_index(DType dtype) { return dtype == int32 || dtype == int64; }

bool access_is_well_typed(const Memory& memory, DType index, std::span<const DType> elements) {
  const auto is_element = [&](DType dtype) { return dtype == compute_dtype(memory.dtype); };
  return is_index(index) && std::has_single_bit(elements.size()) && elements.size() * itemsize(memory.dtype) <= 16 &&
         std::all_of(elements.begin(), elements.end(), is_element);
}

bool is_well_typed(const Kernel& kernel, const Instruction& instruction, std::span<const DType> in,
                   std::span<const DType> out) {
  const auto is = [&](std::initializer_list<DType> operands, std::initializer_list<DType> results) {
    return std::equal(in.begin(), in.end(), operands.begin(), operands.end()) &&
           std::equal(out.begin(), out.end(), results.begin(), results.end());
  };
  // The dtype that the instruction works in.
  const DType t = in.empty() ? (out.empty() ? bool_ : out[0]) : in[0];
  const DType result = out.empty() ? bool_ : out[0];
  const Id target = instruction.target;
  switch (instruction.op) {
    case Op::constant:
    case Op::parameter:
    case Op::address:
      return is({}, {t});
    case Op::local_id:
    case Op::group_id:
    case Op::group_count:
      return is({}, {int32});
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::divide:
    case Op::min:
    case Op::max:
      return t != bool_ && is({t, t}, {t});
    case Op::modulo:
      return is_integer(t) && is({t, t}, {t});
    case Op::negate:
    case Op::shuffle_xor:
      return t != bool_ && is({t}, {t});
    case Op::fma:
      return is_floating(t) && is({t, t, t}, {t});
    case Op::multiply_high:
      return is({uint32, uint32}, {uint32});
    case Op::count_leading_zeros:
      return is({uint32}, {uint32});
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
      return !is_floating(t) && is({t, t}, {t});
    case Op::bit_not:
      return !is_floating(t) && is({t}, {t});
    case Op::shift_left:
    case Op::shift_right:
      return is_integer(t) && is({t, uint32}, {t});
    case Op::equal:
    case Op::not_equal:
      return is({t, t}, {bool_});
    case Op::less:
    case Op::less_equal:
      return t != bool_ && is({t, t}, {bool_});
    case Op::select:
      return is({bool_, result, result}, {result});
    case Op::convert:
      return t != bool_ && result != bool_ && is({t}, {result});
    case Op::bitcast:
      return t != bool_ && itemsize(t) == itemsize(result) && is({t}, {result});
    case Op::pack_halves:
      return is({float32, float32}, {uint32});
    case Op::unpack_half:
      return is({uint32}, {float32});
    case Op::intrinsic: {
      const auto function = static_cast<Intrinsic>(instruction.bits);
      if (function == Intrinsic::abs) return t != bool_ && t != uint32 && is({t}, {t});
      if (function >= Intrinsic::pow) return is_floating(t) && is({t, t}, {t});
      return is_floating(t) && is({t}, {function == Intrinsic::is_nan ? bool_ : t});
    }
    case Op::opaque:
    case Op::assume_uniform:
      return is({t}, {t});
    case Op::read:
      return is({}, {kernel.variables[target].dtype});
    case Op::declare:
    case Op::assign:
      return is({kernel.variables[target].dtype}, {});
    case Op::load:
      return in.size() == 1 && access_is_well_typed(kernel.memories[target], t, out);
    case Op::store:
      return !in.empty() && access_is_well_typed(kernel.memories[target], t, in.subspan(1));
    case Op::atomic:
      return is_index(t) && (result == int32 || result == uint32 || result == float32) &&
             kernel.memories[target].dtype == result &&
             (is({t, result}, {result}) || is({t, result, result}, {result}));
    case Op::shuffle:
      return t != bool_ && is({t, int32}, {t});
    case Op::subgroup_any:
      return is({bool_}, {bool_});
    case Op::bind_address:
      return is({int64}, {});
    case Op::branch:
    case Op::break_if:
      return is({bool_}, {});
    case Op::for_range:
      return is_integer(t) && is({t, t, t}, {t});
    case Op::load_matrices:
      return is({int32}, {uint32, uint32, uint32, uint32});
    case Op::load_sums:
    case Op::store_sums:
      return is({int32}, {});
    case Op::mma:
    case Op::native:
      return std::count(in.begin(), in.end(), bool_) + std::count(out.begin(), out.end(), bool_) == 0;
    default:
      return is({}, {});
  }
}

std::string place(const Kernel& kernel, Location where) {
  return where.line == 0 ? kernel.name : fmt::format("{} ({}:{})", kernel.name, where.file, where.line);
}

class Verifier {
 public:
  Verifier(const Kernel& kernel, const DeviceInfo& device)
      : kernel_(kernel), device_(device), uniformity_(find_uniformity(kernel)), in_scope_(kernel.values.size()) {}

  void visit(Id block) {
    for (const Instruction& instruction : kernel_.blocks[block]) {
      check_types(kernel_, instruction);
      check_capabilities(instruction);
      for (const Id operand : instruction.operands) ensure(in_scope_[operand], "a pass left a value outside its scope");
      require(
          instruction.op != Op::barrier || uniformity_.blocks[block],
          "{}: not every thread reaches this barrier; a condition, loop bound or break_if around it differs between "
          "threads. Move the barrier out, or mark a value that all threads share with assume_uniform",
          place(kernel_, instruction.where));
      for (const Id result : instruction.results) in_scope_[result] = true;
      if (instruction.body != none) visit(instruction.body);
      if (instruction.otherwise != none) visit(instruction.otherwise);
      if (instruction.op == Op::for_range) in_scope_[instruction.results[0]] = false;
    }
    for (const Instruction& instruction : kernel_.blocks[block]) {
      for (const Id result : instruction.results) in_scope_[result] = false;
    }
  }

 private:
  void check_capabilities(const Instruction& instruction) const {
    const Capabilities& has = device_.capabilities;
    const auto need = [&](bool is_present, std::string_view what) {
      if (!is_present)
        fail<Unsupported>("{}: {} does not have {}", place(kernel_, instruction.where), device_.name, what);
    };
    for (const Id result : instruction.results) {
      need(has.float64 || kernel_.values[result] != float64,
           "float64 arithmetic; cast to float32, or move the arrays to a device that has it");
    }
    const Op op = instruction.op;
    need(has.pointers || (op != Op::bind_address && op != Op::address), "pointers");
    need(has.inline_ptx || op != Op::native, "inline PTX");
    need(has.fences || op != Op::fence, "fences between workgroups");
    need(has.matrix_loads || op != Op::load_matrices, "matrix loads");
    need(device_.subgroup_width > 0 || op < Op::shuffle || op > Op::subgroup_any, "subgroups");
    need(has.accurate_math || op != Op::intrinsic || static_cast<Intrinsic>(instruction.bits) <= Intrinsic::is_nan,
         "accurate intrinsics; use the functions of warploom/math.hpp");
  }

  const Kernel& kernel_;
  const DeviceInfo& device_;
  Uniformity uniformity_;
  std::vector<bool> in_scope_;
};

}  // namespace

void check_types(const Kernel& kernel, const Instruction& instruction) {
  std::vector<DType> in;
  std::vector<DType> out;
  for (const Id operand : instruction.operands) in.push_back(kernel.values[operand]);
  for (const Id result : instruction.results) out.push_back(kernel.values[result]);
  if (is_well_typed(kernel, instruction, in, out)) return;
  std::string given;
  for (const DType dtype : in) given += fmt::format("{}{}", given.empty() ? "" : ", ", dtype);
  const bool is_intrinsic = instruction.op == Op::intrinsic;
  fail("{}: {} cannot take ({})", place(kernel, instruction.where),
       is_intrinsic ? to_string(static_cast<Intrinsic>(instruction.bits)) : to_string(instruction.op), given);
}

void verify(const Kernel& kernel, const DeviceInfo& device) {
  const auto within = [&](std::int64_t used, std::int64_t limit, std::string_view what) {
    require<Unsupported>(used <= limit, "{}: the kernel needs {} {}, and {} allows {}", kernel.name, used, what,
                         device.name, limit);
  };
  const auto is_buffer = [](const Parameter& parameter) { return parameter.kind == Parameter::Kind::buffer; };
  within(kernel.workgroup_size, device.max_workgroup_size, "threads in a workgroup");
  within(kernel.cluster_size, device.max_cluster_size, "workgroups in a cluster");
  within(shared_layout(kernel).bytes, device.max_shared_bytes, "bytes of shared memory");
  within(std::count_if(kernel.parameters.begin(), kernel.parameters.end(), is_buffer), device.max_buffers,
         "array arguments");
  Verifier(kernel, device).visit(0);
}

}  // namespace warploom::ir
