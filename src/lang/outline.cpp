#include "lang/outline.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "ir/wrapping.hpp"
#include "lang/access.hpp"
#include "lang/unsigned.hpp"

namespace warploom::lang {
namespace {

using kernel::Exprs;
using kernel::ValueType;

void append_parts(std::vector<Id>& ids, Parts parts) {
  ids.push_back(parts.real);
  if (parts.imag != ir::none) ids.push_back(parts.imag);
}

std::size_t part_count(std::span<const ValueType> types) {
  return types.size() + std::ranges::count_if(types, is_complex, &ValueType::dtype);
}

std::vector<Id> ids_of(std::span<const Expr> values) {
  std::vector<Id> ids;
  for (const Expr& value : values) append_parts(ids, lower_parts(value, value.dtype()));
  return ids;
}

Exprs values_of(std::span<const Id> ids) {
  Exprs values;
  for (const Id id : ids) values.push_back(Access::make(Trace::current().dtype(id), id));
  return values;
}

std::vector<Id> record_call(Trace& trace, Primitive primitive, std::string text, std::vector<Id> operands) {
  std::vector<DType> parts;
  for (const DType dtype : primitive.results) parts.insert(parts.end(), is_complex(dtype) ? 2 : 1, real_dtype(dtype));
  trace.kernel().snippets.push_back({.text = std::move(text), .updated = {}, .pure = true, .touches_memory = false});
  trace.primitives->push_back(std::move(primitive));
  return trace.append({.op = Op::native,
                       .operands = std::move(operands),
                       .target = static_cast<Id>(trace.kernel().snippets.size()) - 1,
                       .bits = trace.primitives->size()},
                      parts);
}

/// From the bytes of the code and not its listing, since a solve traces its function at every call.
Fingerprint identify(const Outline& outline) {
  std::string bytes;
  const auto add = [&](const auto&... numbers) {
    (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  };
  const auto add_all = [&](const auto& list) {
    add(list.size());
    for (const auto& each : list) add(each);
  };
  const ir::Kernel& code = outline.code;
  ir::for_each_instruction(code, [&](const ir::Instruction& instruction) {
    add(instruction.op, instruction.target, instruction.bits);
    add_all(instruction.results);
    add_all(instruction.operands);
    for (const Id block : {instruction.body, instruction.otherwise})
      add(block == ir::none ? -1 : std::ssize(code.blocks[block]));
  });
  add_all(code.values);
  add_all(outline.result_parts);
  add(code.memories.size(), code.snippets.size(), outline.argument_types.size(), outline.result_types.size());
  for (const ir::Memory& memory : code.memories) {
    add(memory.space, memory.dtype, memory.length, memory.alignment, memory.writable, memory.streaming);
  }
  for (const ir::Snippet& snippet : code.snippets) {
    add(snippet.pure, snippet.touches_memory);
    add_all(snippet.text);
    add_all(snippet.updated);
  }
  for (const auto* types : {&outline.argument_types, &outline.result_types}) {
    for (const ValueType& type : *types) add(type.dtype, type.firmness);
  }
  return fingerprint(bytes);
}

}  // namespace

Exprs split_parts(std::span<const Expr> values) {
  Exprs parts;
  for (const Expr& value : values) {
    parts.push_back(real(value));
    if (is_complex(value.dtype())) parts.push_back(imag(value));
  }
  return parts;
}

Exprs join_parts(std::span<const Expr> parts, std::span<const DType> dtypes) {
  Exprs values;
  auto part = parts.begin();
  for (const DType dtype : dtypes) {
    values.push_back(is_complex(dtype) ? make_complex(part[0], part[1])
                     : dtype == uint64 ? cast(part[0], dtype)
                                       : part[0]);
    part += is_complex(dtype) ? 2 : 1;
  }
  return values;
}

Exprs call(Primitive primitive, std::span<const Expr> operands) {
  Trace& trace = Trace::current();
  primitive.operands.clear();
  for (const Expr& operand : operands) primitive.operands.push_back(operand.dtype());
  const std::vector<DType> dtypes = primitive.results;
  const std::string text = fmt::format("{} {} {}", primitive.name, primitive.variant, dtypes[0]);
  const std::vector<Id> ids = ids_of(operands);
  std::vector<Id>& known = trace.calls[{text, ids}];
  if (known.empty() || !trace.is_in_scope(known[0]) || !trace.is_in_scope(known.back())) {
    require(trace.primitives != nullptr || primitive.definition, "{}: {} of a traced value works only inside fuse",
            trace.kernel().name, primitive.name);
    known = trace.primitives != nullptr ? record_call(trace, std::move(primitive), text, ids)
                                        : ids_of(primitive.definition(operands));
  }
  return join_parts(values_of(known), dtypes);
}

const Primitive* Outline::called(const ir::Instruction& instruction) const {
  return instruction.op == Op::native && instruction.bits != 0 ? &primitives[instruction.bits - 1] : nullptr;
}

int Outline::argument_of(const ir::Instruction& parameter) const {
  int argument = -1;
  for (int parts = 0; parts <= parameter.target;) parts += is_complex(argument_types[++argument].dtype) ? 2 : 1;
  return argument;
}

std::span<const Id> Outline::parts_of_result(std::size_t index) const {
  const std::span types(result_types);
  return std::span(result_parts).subspan(part_count(types.first(index)), part_count(types.subspan(index, 1)));
}

Exprs Outline::operator()(std::span<const Expr> arguments, std::span<const kernel::Buffer> buffers) const {
  Inliner inliner(*this, arguments, buffers);
  inliner.copy_all();
  return inliner.results();
}

Outline trace_outline(std::string_view name, const DeviceInfo& device, std::span<const ValueType> arguments,
                      const kernel::Function::Definition& definition, Calls calls) {
  Outline outline;
  outline.argument_types.assign(arguments.begin(), arguments.end());
  Trace trace(name, device);
  trace.hides_zeros = !device.capabilities.exact_fma;
  if (calls == Calls::kept) trace.primitives = &outline.primitives;

  Exprs values;
  for (const ValueType& type : arguments) {
    const auto declare = [&, part = compute_dtype(real_dtype(type.dtype))] {
      return trace.pure(Op::parameter, part, {}, 0, trace.add_parameter({ir::Parameter::Kind::scalar, part, ""}));
    };
    values.push_back(
        Access::make(type.dtype, {declare(), is_complex(type.dtype) ? declare() : ir::none}, type.firmness));
  }
  const std::size_t argument_parts = trace.kernel().parameters.size();

  for (const Expr& result : definition(values)) {
    const DType dtype = result.firmness() == Firmness::number && is_integer(result.dtype()) && result.dtype() != uint64
                            ? int64
                            : result.dtype();
    outline.result_types.push_back({dtype, result.firmness()});
    append_parts(outline.result_parts, lower_parts(result, dtype));
  }
  for (const ir::Parameter& parameter : std::span(trace.kernel().parameters).subspan(argument_parts)) {
    require(parameter.kind == ir::Parameter::Kind::buffer,
            "a traced function cannot declare the scalar '{}'; pass it as an argument", parameter.name);
  }
  outline.code = trace.finish(outline.result_parts);
  ir::expect_overflow(outline.code);
  outline.identity = identify(outline);
  return outline;
}

Inliner::Inliner(const Outline& outline, std::span<const Expr> arguments, std::span<const kernel::Buffer> buffers)
    : outline_(outline), values_(outline.code.values.size(), ir::none), variables_(outline.code.variables.size()) {
  const std::vector<ValueType>& types = outline.argument_types;
  require(arguments.size() == types.size(), "a function of {} arguments was given {}", types.size(), arguments.size());
  arguments_.resize(part_count(types), ir::none);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (arguments[i].defined()) set_argument(i, arguments[i]);
  }
  Trace& trace = Trace::current();
  std::size_t bound = 0;
  for (const ir::Memory& memory : outline.code.memories) {
    if (memory.space != ir::Space::buffer) {
      memories_.push_back(trace.add_memory(memory));
      continue;
    }
    require(bound < buffers.size() && ir_dtype(real_dtype(buffers[bound].dtype())) == memory.dtype,
            "{}: the function needs a {} buffer for '{}'", trace.kernel().name, memory.dtype, memory.name);
    memories_.push_back(Access::id(buffers[bound++]));
  }
}

void Inliner::set_argument(std::size_t index, const Expr& value) {
  const Parts parts = Access::parts(cast(value, outline_.argument_types[index].dtype));
  const std::size_t first = part_count(std::span(outline_.argument_types).first(index));
  arguments_[first] = parts.real;
  if (parts.imag != ir::none) arguments_[first + 1] = parts.imag;
}

Expr Inliner::value(Id original) const { return Access::make(outline_.code.values[original], values_[original]); }

Exprs Inliner::values(std::span<const Id> originals) const {
  Exprs found;
  for (const Id original : originals) found.push_back(value(original));
  return found;
}

void Inliner::set(std::span<const Id> originals, std::span<const Expr> values) {
  const Exprs parts = split_parts(values);
  for (std::size_t i = 0; i < parts.size(); ++i)
    values_[originals[i]] = lower(parts[i], outline_.code.values[originals[i]]);
}

Expr Inliner::result(std::size_t index) const {
  const std::span<const Id> part = outline_.parts_of_result(index);
  const auto [dtype, firmness] = outline_.result_types[index];
  return Access::make(dtype, {values_[part[0]], is_complex(dtype) ? values_[part[1]] : ir::none}, firmness);
}

Exprs Inliner::results() const {
  Exprs all;
  for (std::size_t i = 0; i < outline_.result_types.size(); ++i) all.push_back(result(i));
  return all;
}

Id Inliner::copy_target(const ir::Instruction& instruction) {
  const ir::Kernel& from = outline_.code;
  ir::Kernel& into = Trace::current().kernel();
  const Id target = instruction.target;
  switch (instruction.op) {
    case Op::declare:
      return variables_[target] = Trace::current().add_variable(from.variables[target]);
    case Op::read:
    case Op::assign:
      return variables_[target];
    case Op::comment:
      into.comments.push_back(from.comments[target]);
      return static_cast<Id>(into.comments.size()) - 1;
    case Op::native:
      for (Id& variable : into.snippets.emplace_back(from.snippets[target]).updated) variable = variables_[variable];
      return static_cast<Id>(into.snippets.size()) - 1;
    default:
      return target == ir::none ? ir::none : memories_[target];
  }
}

void Inliner::copy(const ir::Instruction& instruction) {
  if (instruction.op == Op::parameter) {
    values_[instruction.results[0]] = arguments_[instruction.target];
    return;
  }
  if (const Primitive* primitive = outline_.called(instruction))
    return set(instruction.results, call(*primitive, join_parts(values(instruction.operands), primitive->operands)));

  Trace& trace = Trace::current();
  ir::Instruction copied = instruction;
  for (Id& operand : copied.operands) operand = values_[operand];
  copied.target = copy_target(instruction);
  if (ir::is_pure(copied.op)) {
    const Id result = instruction.results[0];
    values_[result] = trace.pure(copied.op, outline_.code.values[result], copied.operands, copied.bits, copied.target);
    return;
  }
  std::vector<DType> dtypes;
  for (const Id result : instruction.results) dtypes.push_back(outline_.code.values[result]);
  copied.results.clear();
  const std::vector<Id> results = trace.append(std::move(copied), dtypes);
  for (std::size_t i = 0; i < results.size(); ++i) values_[instruction.results[i]] = results[i];
}

Id Inliner::copy_nested(Id block, ir::Instruction& owner, const Visitor& after) {
  Trace& trace = Trace::current();
  const Id copied = trace.open_block(owner.op == Op::branch ? "when" : "loop", owner.where);
  for (Id& counter : owner.results) counter = values_[counter] = trace.add_counter(outline_.code.values[counter]);
  copy_block(block, after);
  trace.close_block(copied);
  return copied;
}

void Inliner::copy_block(Id block, const Visitor& after) {
  for (const ir::Instruction& instruction : outline_.code.blocks[block]) {
    if (instruction.body == ir::none) {
      copy(instruction);
      if (after) after(instruction);
      continue;
    }
    ir::Instruction owner = instruction;
    for (Id& operand : owner.operands) operand = values_[operand];
    owner.body = copy_nested(instruction.body, owner, after);
    if (owner.otherwise != ir::none) owner.otherwise = copy_nested(instruction.otherwise, owner, after);
    Trace::current().append(std::move(owner));
  }
}

}  // namespace warploom::lang
