#include "warploom/kernel/workgroup.hpp"

#include "core/require.hpp"
#include "lang/access.hpp"

namespace warploom::kernel {
namespace {

using ir::Id;
using ir::Op;
using lang::Access;
using lang::Trace;

Expr builtin(Op op) { return Access::make(int32, Trace::current().pure(op, int32, {})); }

int positive(std::string_view setting, int value) {
  require(value > 0, "{}: {} must be positive; got {}", Trace::current().kernel().name, setting, value);
  return value;
}

/// Exchanges each part of a value between lanes; a bool travels as an int32.
Expr exchange(const Expr& value, const ir::Instruction& pattern) {
  if (value.dtype() == bool_) return exchange(cast(value, int32), pattern) != 0;
  return lang::map_parts(value, [&](Id part) {
    ir::Instruction instruction = pattern;
    instruction.operands.insert(instruction.operands.begin(), part);
    return Trace::current().append(std::move(instruction), {Trace::current().dtype(part)})[0];
  });
}

}  // namespace

const DeviceInfo& target() { return Trace::current().device(); }

void set_workgroup_size(int threads) {
  Trace& trace = Trace::current();
  require(!trace.workgroup_size_was_read || threads == trace.kernel().workgroup_size,
          "{}: set_workgroup_size must come before whatever depends on the size", trace.kernel().name);
  trace.kernel().workgroup_size = positive("the workgroup size", threads);
}

int workgroup_size() {
  Trace::current().workgroup_size_was_read = true;
  return Trace::current().kernel().workgroup_size;
}

void set_cluster_size(int workgroups) {
  Trace::current().kernel().cluster_size = positive("the cluster size", workgroups);
}

void set_resident_workgroups(int workgroups) {
  Trace::current().kernel().resident_workgroups = positive("the number of resident workgroups", workgroups);
}

Expr local_id() { return builtin(Op::local_id); }
Expr group_id() { return builtin(Op::group_id); }
Expr group_count() { return builtin(Op::group_count); }
Expr global_id(DType index_dtype) {
  return cast(group_id(), index_dtype) * workgroup_size() + cast(local_id(), index_dtype);
}

void barrier(Location where) { Trace::current().append({.op = Op::barrier, .where = where}); }

void fence(Location where) { Trace::current().append({.op = Op::fence, .where = where}); }

Expr assume_uniform(const Expr& x, Location where) {
  return lang::map_parts(x, [&](Id part) {
    Trace& trace = Trace::current();
    return trace.append({.op = Op::assume_uniform, .operands = {part}, .where = where}, {trace.dtype(part)})[0];
  });
}

Expr shuffle(const Expr& value, const Expr& lane) {
  return exchange(value, {.op = Op::shuffle, .operands = {lang::lower(lane, int32)}});
}

Expr shuffle_xor(const Expr& value, int mask) {
  return exchange(value, {.op = Op::shuffle_xor, .bits = static_cast<std::uint64_t>(mask)});
}

Expr subgroup_any(const Expr& condition) {
  return Access::make(
      bool_, Trace::current().append({.op = Op::subgroup_any, .operands = {lang::lower(condition)}}, {bool_})[0]);
}

}  // namespace warploom::kernel
