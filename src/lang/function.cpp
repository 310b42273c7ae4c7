#include "warploom/kernel/function.hpp"

#include "core/hash.hpp"
#include "core/require.hpp"
#include "ir/wrapping.hpp"
#include "lang/access.hpp"

namespace warploom {
namespace lang {

/// The arguments' parts are the first scalar parameters of `code`.
struct TracedFunction {
  ir::Kernel code;
  std::vector<kernel::ValueType> argument_types;
  std::vector<kernel::ValueType> result_types;
  std::vector<Id> result_parts;
  Fingerprint identity{};
};

namespace {

void append_parts(std::vector<Id>& ids, Parts parts) {
  ids.push_back(parts.real);
  if (parts.imag != ir::none) ids.push_back(parts.imag);
}

/// Copies a function's instructions into the current trace.
class Inliner {
 public:
  Inliner(const ir::Kernel& code, std::vector<Id> arguments, std::span<const kernel::Buffer> buffers)
      : code_(code), arguments_(std::move(arguments)), values_(code.values.size()), variables_(code.variables.size()) {
    std::size_t bound = 0;
    for (const ir::Memory& memory : code.memories) {
      if (memory.space != ir::Space::buffer) {
        memories_.push_back(trace_.add_memory(memory));
        continue;
      }
      require(bound < buffers.size() && real_dtype(buffers[bound].dtype()) == memory.dtype,
              "{}: the function needs a {} buffer for '{}'", trace_.kernel().name, memory.dtype, memory.name);
      memories_.push_back(Access::id(buffers[bound++]));
    }
    copy_block(0);
  }

  Id value(Id original) const { return values_[original]; }

 private:
  Id copy_target(const ir::Instruction& instruction) {
    ir::Kernel& into = trace_.kernel();
    const Id target = instruction.target;
    switch (instruction.op) {
      case Op::declare:
        return variables_[target] = trace_.add_variable(code_.variables[target]);
      case Op::read:
      case Op::assign:
        return variables_[target];
      case Op::comment:
        into.comments.push_back(code_.comments[target]);
        return static_cast<Id>(into.comments.size()) - 1;
      case Op::native:
        for (Id& variable : into.snippets.emplace_back(code_.snippets[target]).updated) variable = variables_[variable];
        return static_cast<Id>(into.snippets.size()) - 1;
      default:
        return target == ir::none ? ir::none : memories_[target];
    }
  }

  Id copy_nested(Id block, ir::Instruction& owner) {
    const Id copy = trace_.open_block(owner.op == Op::branch ? "when" : "loop", owner.where);
    for (Id& counter : owner.results) counter = values_[counter] = trace_.add_counter(code_.values[counter]);
    copy_block(block);
    trace_.close_block(copy);
    return copy;
  }

  void copy_block(Id block) {
    for (const ir::Instruction& original : code_.blocks[block]) {
      if (original.op == Op::parameter) {
        values_[original.results[0]] = arguments_[original.target];
        continue;
      }
      ir::Instruction copy = original;
      for (Id& operand : copy.operands) operand = values_[operand];
      copy.target = copy_target(original);
      if (ir::is_pure(copy.op)) {
        values_[copy.results[0]] =
            trace_.pure(copy.op, code_.values[copy.results[0]], copy.operands, copy.bits, copy.target);
      } else if (copy.body != ir::none) {
        copy.body = copy_nested(original.body, copy);
        if (copy.otherwise != ir::none) copy.otherwise = copy_nested(original.otherwise, copy);
        trace_.append(std::move(copy));
      } else {
        std::vector<DType> dtypes;
        for (const Id result : original.results) dtypes.push_back(code_.values[result]);
        copy.results.clear();
        const std::vector<Id> results = trace_.append(std::move(copy), dtypes);
        for (std::size_t i = 0; i < results.size(); ++i) values_[original.results[i]] = results[i];
      }
    }
  }

  Trace& trace_ = Trace::current();
  const ir::Kernel& code_;
  std::vector<Id> arguments_, values_, variables_, memories_;
};

Fingerprint identify(const TracedFunction& function) {
  std::string text = to_string(function.code);
  for (const auto* types : {&function.argument_types, &function.result_types}) {
    for (const kernel::ValueType& type : *types)
      text += fmt::format("{} {},", type.dtype, static_cast<int>(type.firmness));
    text += ';';
  }
  for (const Id part : function.result_parts) text += fmt::format(" %{}", part);
  return fingerprint(text);
}

}  // namespace
}  // namespace lang

namespace kernel {

using lang::Access;
using lang::Id;

Function::Function(const DeviceInfo& device, std::span<const ValueType> arguments, const Definition& definition) {
  lang::Trace trace("function", device);
  auto traced = std::make_shared<lang::TracedFunction>();
  traced->argument_types.assign(arguments.begin(), arguments.end());

  Exprs values;
  for (const ValueType& type : arguments) {
    const auto declare = [&, part = compute_dtype(real_dtype(type.dtype))] {
      return trace.pure(ir::Op::parameter, part, {}, 0, trace.add_parameter({ir::Parameter::Kind::scalar, part, ""}));
    };
    values.push_back(
        Access::make(type.dtype, {declare(), is_complex(type.dtype) ? declare() : ir::none}, type.firmness));
  }
  const std::size_t argument_parts = trace.kernel().parameters.size();

  for (const Expr& result : definition(values)) {
    const DType dtype = result.firmness() == Firmness::number && is_integer(result.dtype()) ? int64 : result.dtype();
    traced->result_types.push_back({dtype, result.firmness()});
    lang::append_parts(traced->result_parts, lang::lower_parts(result, dtype));
  }
  for (const ir::Parameter& parameter : std::span(trace.kernel().parameters).subspan(argument_parts)) {
    require(parameter.kind == ir::Parameter::Kind::buffer,
            "a traced function cannot declare the scalar '{}'; pass it as an argument", parameter.name);
  }
  traced->code = trace.finish(traced->result_parts);
  ir::expect_overflow(traced->code);
  traced->identity = lang::identify(*traced);
  traced_ = std::move(traced);
}

const std::vector<ValueType>& Function::argument_types() const { return traced_->argument_types; }
const std::vector<ValueType>& Function::result_types() const { return traced_->result_types; }
int Function::instruction_count() const { return static_cast<int>(traced_->code.values.size()); }

Exprs Function::operator()(std::span<const Expr> arguments, std::span<const Buffer> buffers) const {
  const std::vector<ValueType>& types = argument_types();
  require(arguments.size() == types.size(), "a function of {} arguments was given {}", types.size(), arguments.size());
  std::vector<Id> parts;
  for (std::size_t i = 0; i < types.size(); ++i)
    lang::append_parts(parts, Access::parts(cast(arguments[i], types[i].dtype)));

  const lang::Inliner inlined(traced_->code, parts, buffers);
  Exprs results;
  auto next = [&, part = traced_->result_parts.begin()]() mutable { return inlined.value(*part++); };
  for (const ValueType& type : result_types()) {
    results.push_back(Access::make(type.dtype, {next(), is_complex(type.dtype) ? next() : ir::none}, type.firmness));
  }
  return results;
}

std::strong_ordering Function::operator<=>(const Function& other) const {
  if (!defined() || !other.defined()) return defined() <=> other.defined();
  return traced_->identity <=> other.traced_->identity;
}

}  // namespace kernel
}  // namespace warploom
