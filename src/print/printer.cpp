#include "print/printer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/require.hpp"
#include "core/text.hpp"
#include "print/comment.hpp"

namespace warploom::print {
namespace {

using ir::Id;
using ir::Op;

constexpr std::size_t longest_folded_expression = 60;
constexpr std::size_t longest_name = 48;

const char* binary_operator(Op op, DType dtype) {
  switch (op) {
    case Op::add:
      return "+";
    case Op::subtract:
      return "-";
    case Op::multiply:
      return "*";
    case Op::divide:
      return "/";
    case Op::modulo:
      return "%";
    case Op::bit_and:
      return dtype == bool_ ? "&&" : "&";
    case Op::bit_or:
      return dtype == bool_ ? "||" : "|";
    case Op::bit_xor:
      return dtype == bool_ ? "!=" : "^";
    case Op::shift_left:
      return "<<";
    case Op::shift_right:
      return ">>";
    case Op::equal:
      return "==";
    case Op::not_equal:
      return "!=";
    case Op::less:
      return "<";
    case Op::less_equal:
      return "<=";
    default:
      return nullptr;
  }
}

std::string with_point(std::string number) {
  return number.find_first_of(".e") == std::string::npos ? number + ".0" : number;
}

}  // namespace

std::string identifier(std::string_view text, std::string_view otherwise) {
  std::string name;
  for (const char c : lower_case(text.substr(0, longest_name))) {
    if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9' && !name.empty())) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? std::string(otherwise) : name;
}

std::string entry_point(const ir::Kernel& kernel) {
  return kernel.hand_written ? kernel.name : identifier(kernel.name, "unnamed") + "_kernel";
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text.append(text.empty() ? "" : separator).append(part);
  return text;
}

Printer::Printer(const ir::Kernel& kernel, const DeviceInfo& device)
    : kernel_(kernel),
      device_(device),
      memory_names_(kernel.memories.size()),
      slots_(kernel.values.size()),
      home_block_(kernel.values.size()),
      uses_(kernel.values.size()) {
  for (const ir::Parameter& parameter : kernel.parameters) {
    parameter_names_.push_back(unique_name(parameter.name, "argument"));
    if (parameter.memory != ir::none) memory_names_[parameter.memory] = parameter_names_.back();
  }
  for (std::size_t i = 0; i < memory_names_.size(); ++i) {
    if (memory_names_[i].empty()) memory_names_[i] = unique_name(kernel.memories[i].name, "memory");
  }
  for (const ir::Variable& variable : kernel.variables) variable_names_.push_back(unique_name(variable.name, "v"));
  count_uses(0);
}

std::string Printer::unique_name(std::string_view wanted, std::string_view otherwise) {
  const std::string stem = identifier(wanted, otherwise);
  const int count = ++name_counts_[stem];
  return count == 1 ? stem + "_" : fmt::format("{}_{}", stem, count);
}

void Printer::count_uses(Id block) {
  for (const ir::Instruction& instruction : kernel_.blocks[block]) {
    for (const Id used : instruction.operands) uses_[used] += home_block_[used] == block ? 1 : 2;
    for (const Id result : instruction.results) home_block_[result] = block;
    if (instruction.body != ir::none) count_uses(instruction.body);
    if (instruction.otherwise != ir::none) count_uses(instruction.otherwise);
  }
}

std::string Printer::print() {
  if (kernel_.hand_written) return *kernel_.hand_written;
  begin_kernel();
  block(0);
  close();
  return header() + "\n" + helpers_ + body_;
}

std::string Printer::header() {
  std::string text =
      fmt::format("// {}: launch with workgroups of {} threads", entry_point(kernel_), kernel_.workgroup_size);
  text += kernel_.cluster_size > 1 ? fmt::format(", in clusters of {}.\n", kernel_.cluster_size) : ".\n";
  for (const std::string& note : launch_notes()) text += "// " + note + "\n";
  text += "// Arguments:\n";
  for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) {
    const ir::Parameter& parameter = kernel_.parameters[i];
    std::string what(to_string(parameter.dtype));
    if (parameter.kind == ir::Parameter::Kind::descriptor) what = "tensor map";
    if (parameter.memory != ir::none)
      what += kernel_.memories[parameter.memory].writable ? " array, written" : " array";
    text += fmt::format("//   {}: {}\n", parameter_names_[i], what);
  }
  return text;
}

void Printer::block(Id id) {
  for (const ir::Instruction& instruction : kernel_.blocks[id]) {
    switch (instruction.op) {
      case Op::native:
      case Op::mma:
      case Op::load_sums:
        if (instruction.op != Op::native || !kernel_.snippets[instruction.target].updated.empty()) settle();
        [[fallthrough]];
      case Op::store_sums:
      case Op::load_matrices:
      case Op::fence:
      case Op::load:
      case Op::store:
      case Op::atomic:
      case Op::bind_address:
      case Op::barrier:
        statement(instruction);
        break;
      default:
        ir::is_statement(instruction.op) ? control(instruction) : value(instruction);
    }
  }
}

void Printer::value(const ir::Instruction& instruction) {
  const Id result = instruction.results[0];
  variables_fetched_.clear();
  if (instruction.op == Op::constant) return alias(result, literal(dtype(result), instruction.bits));
  if (instruction.op == Op::read) variables_fetched_.push_back(instruction.target);
  Text text = instruction.op == Op::read ? Text{variable_name(instruction.target)} : expression(instruction);

  const bool is_fixed_name = instruction.op >= Op::parameter && instruction.op <= Op::group_count && !text.compound;
  if (is_fixed_name) return alias(result, std::move(text));
  // Folding a subgroup op into a short-circuiting operator would let some threads skip it.
  const bool may_move = ir::is_pure(instruction.op) || instruction.op == Op::read;
  if (!may_move || uses_[result] != 1 || text.source.size() > longest_folded_expression) {
    return define(result, text.source);
  }
  slots_[result] = {std::move(text), true, variables_fetched_};
  if (!variables_fetched_.empty()) pending_reads_.push_back(result);
}

void Printer::control(const ir::Instruction& instruction) {
  const std::vector<Id>& operands = instruction.operands;
  switch (instruction.op) {
    case Op::declare:
      return line(declaration(dtype(operands[0]), variable_name(instruction.target), bare(operands[0]), true) + ";");
    case Op::assign: {
      const std::string source = bare(operands[0]);
      settle(instruction.target);
      return line(fmt::format("{} = {};", variable_name(instruction.target), source));
    }
    case Op::break_if:
      return line(fmt::format("if ({}) {{ break; }}", bare(operands[0])));
    case Op::comment:
      return line(comment(kernel_.comments[instruction.target]));
    case Op::branch: {
      const std::string condition = bare(operands[0]);
      settle();
      open(fmt::format("if ({})", condition));
      break;
    }
    case Op::for_range: {
      const std::string first = bare(operands[0]);
      const std::string limit = named(operands[1]);
      const std::string step = named(operands[2]);
      settle();
      const std::string counter = fmt::format("i{}", depth_);
      alias(instruction.results[0], {counter});
      if (instruction.bits != 0) unroll_hint(static_cast<int>(instruction.bits));
      const DType type = dtype(operands[0]);
      open(
          fmt::format("for ({}; {})", declaration(type, counter, first, true), loop_steps(type, counter, limit, step)));
      break;
    }
    default:
      settle();
      open("while (true)");
  }
  block(instruction.body);
  if (instruction.otherwise != ir::none) {
    --depth_;
    open("} else");
    block(instruction.otherwise);
  }
  close();
}

void Printer::settle(Id variable) {
  std::erase_if(pending_reads_, [&](Id value) {
    const Slot& slot = slots_[value];
    const auto& read = slot.variables_read;
    if (slot.pending && (variable == ir::none || std::find(read.begin(), read.end(), variable) != read.end()))
      named(value);
    return !slot.pending;
  });
}

Printer::Text Printer::expression(const ir::Instruction& instruction) {
  const std::vector<Id>& operands = instruction.operands;
  const DType result = dtype(instruction.results[0]);
  if (const char* symbol = binary_operator(instruction.op, result)) return infix(symbol, instruction);
  switch (instruction.op) {
    case Op::parameter:
      return {parameter_name(instruction.target)};
    case Op::negate:
      return {"-" + operand(operands[0]), true};
    case Op::bit_not:
      return {(result == bool_ ? "!" : "~") + operand(operands[0]), true};
    case Op::convert:
      return {fmt::format("({}){}", type_name(result), operand(operands[0])), true};
    case Op::assume_uniform:
      return {bare(operands[0]), true};
    case Op::select: {
      const std::string condition = operand(operands[0]);
      const std::string if_true = operand(operands[1]);
      return {fmt::format("{} ? {} : {}", condition, if_true, operand(operands[2])), true};
    }
    default:
      fail<Unsupported>("{}: {} cannot be printed for {}", kernel_.name, to_string(instruction.op), device_.backend);
  }
}

Printer::Text Printer::literal(DType dtype, std::uint64_t bits) {
  std::string source;
  if (dtype == bool_) {
    source = bits != 0 ? "true" : "false";
  } else if (dtype == uint32) {
    source = bits < 0x10000 ? fmt::format("{}u", bits) : fmt::format("{:#x}u", bits);
  } else if (dtype == int32) {
    // The least integer's digits alone do not fit its type.
    source = bits == 0x80000000U ? "-2147483647 - 1" : fmt::format("{}", static_cast<std::int32_t>(bits));
  } else if (dtype == int64) {
    const auto number = static_cast<std::int64_t>(bits);
    const bool is_least = number == std::numeric_limits<std::int64_t>::min();
    return {
        fmt::format("({}){}", type_name(int64), is_least ? "(-9223372036854775807 - 1)" : fmt::format("{}", number)),
        true};
  } else if (dtype == float32) {
    const auto number = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (!std::isfinite(number)) return non_finite(dtype, bits);
    source = with_point(fmt::format("{}", number)) + "f";
  } else {
    const auto number = std::bit_cast<double>(bits);
    if (!std::isfinite(number)) return non_finite(dtype, bits);
    source = with_point(fmt::format("{}", number));
  }
  return {source, source[0] == '-'};
}

std::string Printer::declaration(DType dtype, const std::string& name, const std::string& value, bool is_mutable) {
  return fmt::format("{}{} {} = {}", is_mutable ? "" : "const ", type_name(dtype), name, value);
}

void Printer::unroll_hint(int factor) { line(fmt::format("#pragma unroll {}", factor)); }

std::string Printer::loop_steps(DType /*dtype*/, const std::string& counter, const std::string& limit,
                                const std::string& step) {
  return fmt::format("{0} < {1}; {0} += {2}", counter, limit, step);
}

std::string Printer::bare(Id value) {
  Slot& slot = slots_[value];
  slot.pending = false;
  variables_fetched_.insert(variables_fetched_.end(), slot.variables_read.begin(), slot.variables_read.end());
  return slot.text.source;
}

std::string Printer::operand(Id value) { return slots_[value].text.compound ? "(" + bare(value) + ")" : bare(value); }

std::string Printer::named(Id value) {
  if (slots_[value].pending) define(value, std::string(slots_[value].text.source));
  return operand(value);
}

Printer::Text Printer::call(std::string_view function, const ir::Instruction& instruction) {
  std::string arguments;
  for (const Id used : instruction.operands) arguments += (arguments.empty() ? "" : ", ") + bare(used);
  return {fmt::format("{}({})", function, arguments)};
}

Printer::Text Printer::infix(std::string_view symbol, const ir::Instruction& instruction) {
  const std::string left = operand(instruction.operands[0]);
  return {fmt::format("{} {} {}", left, symbol, operand(instruction.operands[1])), true};
}

void Printer::define(Id value, const std::string& source) {
  const std::string name = temporary();
  line(declaration(dtype(value), name, source, false) + ";");
  alias(value, {name});
}

void Printer::alias(Id value, Text text) { slots_[value] = {std::move(text), false, {}}; }

std::string Printer::temporary() { return fmt::format("t{}", temporaries_++); }

void Printer::line(std::string_view source) {
  if (!source.empty()) body_.append(2 * static_cast<std::size_t>(depth_), ' ').append(source);
  body_ += '\n';
}

void Printer::open(std::string_view header) {
  line(fmt::format("{} {{", header));
  ++depth_;
}

void Printer::close(std::string_view after) {
  --depth_;
  line(fmt::format("}}{}", after));
}

std::string Printer::helper(const std::string& name, std::string_view definition) {
  if (std::find(helper_names_.begin(), helper_names_.end(), name) == helper_names_.end()) {
    helper_names_.push_back(name);
    helpers_.append(definition).append("\n\n");
  }
  return name;
}

}  // namespace warploom::print
