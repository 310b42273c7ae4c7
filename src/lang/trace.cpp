#include "lang/trace.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "core/element.hpp"
#include "core/require.hpp"
#include "ir/coarsen.hpp"
#include "ir/float_atomics.hpp"
#include "ir/passes.hpp"
#include "lang/fold.hpp"
#include "lang/unsigned.hpp"

namespace warploom::lang {
namespace {

static_assert(std::endian::native == std::endian::little, "a narrow value's bytes are the start of a wider one's");

thread_local Trace* current_trace = nullptr;
std::atomic<std::uint32_t> traces_begun{0};

}  // namespace

Trace::Trace(std::string_view name, const DeviceInfo& device)
    : device_(device), serial_(++traces_begun), outer_(std::exchange(current_trace, this)) {
  kernel_.name = name;
}

Trace::~Trace() { current_trace = outer_; }

Trace& Trace::current() {
  require(current_trace != nullptr, "a traced value was used outside the kernel or fused function that made it");
  return *current_trace;
}

std::string Trace::place(kernel::Location where) const {
  return fmt::format("{} ({}:{})", kernel_.name, where.file, where.line);
}

Id Trace::constant(DType dtype, Scalar number) {
  std::uint64_t bits = 0;
  write_element(&bits, dtype, number);
  return pure(Op::constant, dtype, {}, bits);
}

std::optional<Scalar> Trace::constant_value(Id value) const {
  const auto found = constant_bits_.find(value);
  if (found == constant_bits_.end()) return std::nullopt;
  return read_element(&found->second, dtype(value));
}

std::optional<Id> Trace::fold(Op op, DType dtype, const std::vector<Id>& operands) {
  if (operands.empty()) return std::nullopt;
  const std::optional<Scalar> a = constant_value(operands[0]);
  if (op == Op::select) return a ? std::optional(operands[a->nonzero() ? 1 : 2]) : std::nullopt;
  if (operands.size() == 1) {
    const bool is_defined = op == Op::convert && a && (is_floating(dtype) || a->kind() == Scalar::Kind::integer);
    if (is_defined) return constant(dtype, *a);
    if (op == Op::bitcast && a) return pure(Op::constant, dtype, {}, constant_bits_.at(operands[0]));
    if (op == Op::bit_not && a && dtype == bool_) return constant(dtype, !a->nonzero());
    return std::nullopt;
  }
  const std::optional<Scalar> b = constant_value(operands[1]);
  if (a && b) {
    if (const std::optional<Scalar> result = fold_numbers(op, *a, *b)) return constant(dtype, *result);
  }
  if (b && is_right_identity(op, *b)) return operands[0];
  if (a && is_commutative(op) && is_right_identity(op, *a)) return operands[1];
  if (b && absorbs(op, *b)) return operands[1];
  if (a && absorbs(op, *a)) return operands[0];
  return std::nullopt;
}

Id Trace::pure(Op op, DType dtype, std::vector<Id> operands, std::uint64_t bits, Id target) {
  dtype = ir_dtype(dtype);
  if (const std::optional<Id> folded = fold(op, dtype, operands)) return *folded;
  Id& known = pure_values_.try_emplace({op, dtype, bits, target, operands}, ir::none).first->second;
  if (known != ir::none && is_in_scope(known)) return known;

  // A branch or loop joins its parent only when it closes, so what goes to block 0 meanwhile comes before it.
  const Id block = op <= Op::group_count ? 0 : open_blocks_.back();
  known = append_to(block, {.op = op, .operands = std::move(operands), .target = target, .bits = bits}, {dtype})[0];
  if (op == Op::constant) constant_bits_[known] = bits;
  // Hiding a value costs an instruction in most dialects, and once is enough.
  if (op == Op::opaque) pure_values_[{op, dtype, bits, target, {known}}] = known;
  return known;
}

std::vector<Id> Trace::append(ir::Instruction instruction, const std::vector<DType>& results) {
  return append_to(open_blocks_.back(), std::move(instruction), results);
}

std::vector<Id> Trace::append_to(Id block, ir::Instruction instruction, const std::vector<DType>& results) {
  for (const DType dtype : results) {
    instruction.results.push_back(kernel_.add_value(ir_dtype(dtype)));
    value_blocks_.push_back(block);
  }
  ir::check_types(kernel_, instruction);
  return kernel_.blocks[block].emplace_back(std::move(instruction)).results;
}

Id Trace::add_parameter(ir::Parameter parameter) {
  parameter.dtype = ir_dtype(parameter.dtype);
  kernel_.parameters.push_back(std::move(parameter));
  return static_cast<Id>(kernel_.parameters.size()) - 1;
}

Id Trace::add_variable(ir::Variable variable) {
  kernel_.variables.push_back(std::move(variable));
  variable_blocks_.push_back(open_blocks_.back());
  return static_cast<Id>(kernel_.variables.size()) - 1;
}

Id Trace::add_memory(ir::Memory memory) {
  memory_blocks_.push_back(memory.space == ir::Space::pointer ? open_blocks_.back() : 0);
  memory.dtype = ir_dtype(memory.dtype);
  kernel_.memories.push_back(std::move(memory));
  return static_cast<Id>(kernel_.memories.size()) - 1;
}

Id Trace::open_block(std::string_view construct, kernel::Location where) {
  open_blocks_.push_back(static_cast<Id>(kernel_.blocks.size()));
  kernel_.blocks.emplace_back();
  scopes_.push_back({construct, where});
  return open_blocks_.back();
}

Id Trace::add_counter(DType dtype) {
  value_blocks_.push_back(open_blocks_.back());
  return kernel_.add_value(ir_dtype(dtype));
}

void Trace::check_innermost(Id block) const {
  if (open_blocks_.back() == block) return;
  fail("{}: this loop was left by a break or return, which act while tracing; use break_if",
       place(scopes_[open_blocks_.back()].where));
}

void Trace::close_block(Id block) {
  check_innermost(block);
  scopes_[block].is_open = false;
  open_blocks_.pop_back();
}

ir::Instruction Trace::reopen_branch(Id body, kernel::Location where) {
  ir::Block& block = kernel_.blocks[open_blocks_.back()];
  require(!block.empty() && block.back().body == body, "{}: otherwise must follow its when directly", place(where));
  ir::Instruction branch = std::move(block.back());
  block.pop_back();
  return branch;
}

bool Trace::inside_loop() const {
  return std::any_of(open_blocks_.begin(), open_blocks_.end(),
                     [&](Id block) { return scopes_[block].construct == "loop"; });
}

void Trace::check_open(Id block, std::string_view what) const {
  const Scope& scope = scopes_[block];
  if (scope.is_open) return;
  fail("{}: a {} made inside this {} is used after it; carry it out in a Var declared before", place(scope.where), what,
       scope.construct);
}

ir::Kernel Trace::finish(std::span<Id> outputs) {
  check_innermost(0);
  ir::canonicalize(kernel_, outputs);
  return std::move(kernel_);
}

TracedKernel trace_kernel(std::string_view name, const DeviceInfo& device, const std::function<void()>& definition) {
  Trace trace(name, device);
  definition();
  if (!device.capabilities.inline_ptx && !device.capabilities.host_memory) ir::lower_float_atomics(trace.kernel());
  TracedKernel traced{trace.finish(), trace.imaginary_parameters};
  ir::Kernel& code = traced.code;
  // Any kernel may count on a workgroup of the default size.
  if (code.workgroup_size > device.max_workgroup_size && code.workgroup_size <= ir::Kernel().workgroup_size) {
    DeviceInfo roomier = device;
    roomier.max_workgroup_size = code.workgroup_size;
    ir::verify(code, roomier);
    ir::coarsen(code, device.max_workgroup_size, device.subgroup_width);
  }
  ir::verify(code, device);
  return traced;
}

}  // namespace warploom::lang
