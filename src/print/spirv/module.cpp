#include "print/spirv/module.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "print/printer.hpp"

namespace warploom::print::spirv {
namespace {

using Kind = Operand::Kind;

void encode(const Operand& operand, std::vector<std::uint32_t>& words) {
  const std::string_view text = operand.text;
  words.push_back(operand.word);
  if (operand.kind == Kind::enumerants) {
    for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find('|', start), text.size());
      words.back() |= number_of(text.substr(start, end - start));
    }
  } else if (operand.kind == Kind::string) {
    for (std::size_t i = 0; i < text.size(); ++i) {
      words.back() |= std::uint32_t{static_cast<unsigned char>(text[i])} << (8 * (i % 4));
      if (i % 4 == 3) words.push_back(0);
    }
  }
}

Operands after(Operands first, const Operands& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

}  // namespace

Module::Module(bool version_1_4) : version_1_4_(version_1_4), glsl_(new_id("glsl")), entry_(new_id("entry")) {
  need("Shader");
  add(preamble, "OpExtInstImport", {{Kind::string, "GLSL.std.450"}}, {}, glsl_);
  const Ref nothing = declare("void", "OpTypeVoid", {}, {});
  add(function_start, "OpFunction", {"None", declare("entry_type", "OpTypeFunction", {}, {nothing})}, nothing, entry_);
  add(function_start, "OpLabel", {}, {}, new_id());
}

Ref Module::new_id(std::string name) {
  names_.push_back(std::move(name));
  return {static_cast<std::uint32_t>(names_.size() - 1)};
}

void Module::add(Section section, std::string_view op, Operands operands, Ref type, Ref result) {
  sections_[section].push_back({op, type, result, std::move(operands)});
}

void Module::need(const char* capability, const char* extension) {
  if (!needed_.insert(capability).second) return;
  add(capabilities, "OpCapability", {{Kind::number, capability, number_of_capability(capability)}});
  if (extension != nullptr) need_extension(extension);
}

void Module::need_extension(const char* extension) {
  if (needed_.insert(extension).second) add(extensions, "OpExtension", {{Kind::string, extension}});
}

void Module::add_execution_mode(Operands mode) { add(execution_modes, "OpExecutionMode", after({entry_}, mode)); }
void Module::decorate(Ref target, Operands decoration) { add(decorations, "OpDecorate", after({target}, decoration)); }

void Module::decorate_member(Ref structure, int member, Operands decoration) {
  add(decorations, "OpMemberDecorate", after({structure, member}, decoration));
}

Ref Module::declare(const std::string& name, const char* op, Ref type, Operands operands,
                    const std::function<void(Ref)>& decorate_new) {
  const auto [entry, is_new] = declared_.try_emplace(name);
  if (is_new) {
    entry->second = new_id(name);
    add(globals, op, std::move(operands), type, entry->second);
    if (decorate_new) decorate_new(entry->second);
  }
  return entry->second;
}

Ref Module::bool_type() { return declare("bool", "OpTypeBool", {}, {}); }

Ref Module::integer_type(int bits) {
  if (bits == 64) need("Int64");
  return declare(fmt::format("u{}", bits), "OpTypeInt", {}, {bits, 0});
}

Ref Module::float_type(int bits) {
  if (bits != 32) need(bits == 16 ? "Float16" : "Float64");
  return declare(fmt::format("f{}", bits), "OpTypeFloat", {}, {bits});
}

bool Module::has_floats(int bits) const { return declared_.contains(fmt::format("f{}", bits)); }

Ref Module::vector_type(Ref scalar, int lanes) {
  if (lanes == 1) return scalar;
  return declare(fmt::format("{}x{}", name_of(scalar), lanes), "OpTypeVector", {}, {scalar, lanes});
}

Ref Module::pointer_type(const char* storage, Ref pointee) {
  return declare(fmt::format("{}_{}", storage, name_of(pointee)), "OpTypePointer", {}, {storage, pointee});
}

Ref Module::constant(Ref type, int bits, std::uint64_t value, const std::string& spelling) {
  Operands words{{Kind::number, spelling, static_cast<std::uint32_t>(value)}};
  if (bits == 64) words.emplace_back(Kind::number, "", static_cast<std::uint32_t>(value >> 32));
  const std::string name = value >> 16 == 0 ? std::to_string(value) : fmt::format("{:#x}", value);
  return declare(fmt::format("{}_{}", name_of(type), name), "OpConstant", type, std::move(words));
}

Ref Module::constant(std::uint32_t value) { return constant(integer_type(), 32, value, std::to_string(value)); }

Ref Module::variable(const char* storage, Ref type, std::string_view name) {
  const Ref pointer = pointer_type(storage, type);
  // The number keeps it apart from every other name, and the prefix from those of types and constants.
  const Ref id = new_id(fmt::format("v{}_{}", names_.size(), identifier(name, "unnamed")));
  const std::string_view space = storage;
  add(space == "Function" ? function_start : globals, "OpVariable", {storage}, pointer, id);
  if (space == "Input" || (version_1_4_ && space != "Function")) interface_.emplace_back(id);
  return id;
}

Ref Module::compute(const char* op, Ref type, Operands operands) {
  const Ref result = new_id();
  add(body, op, std::move(operands), type, result);
  return result;
}

Ref Module::call(const char* function, Ref type, const std::vector<Ref>& arguments) {
  return compute("OpExtInst", type, after({glsl_, function}, {arguments.begin(), arguments.end()}));
}

void Module::perform(const char* op, Operands operands) { add(body, op, std::move(operands)); }

void Module::branch(Ref condition, const Code& then, const Code& otherwise) {
  const Ref taken = new_id();
  const Ref merge = new_id();
  const Ref other = otherwise ? new_id() : merge;
  perform("OpSelectionMerge", {merge, "None"});
  perform("OpBranchConditional", {condition, taken, other});
  place(taken);
  then();
  perform("OpBranch", {merge});
  if (otherwise) {
    place(other);
    otherwise();
    perform("OpBranch", {merge});
  }
  place(merge);
}

void Module::loop(const std::function<Ref()>& condition, const Code& code, const Code& step, Operands control) {
  const Ref header = new_id();
  const Ref start = new_id();
  const Ref next = new_id();
  const Ref exit = new_id();
  perform("OpBranch", {header});
  place(header);
  const Ref goes_on = condition ? condition() : Ref{};
  perform("OpLoopMerge", after({exit, next}, control));
  goes_on ? perform("OpBranchConditional", {goes_on, start, exit}) : perform("OpBranch", {start});
  place(start);
  loop_exits_.push_back(exit);
  code();
  loop_exits_.pop_back();
  perform("OpBranch", {next});
  place(next);
  if (step) step();
  perform("OpBranch", {header});
  place(exit);
}

void Module::break_if(Ref condition) {
  const Ref leave = new_id();
  const Ref stay = new_id();
  perform("OpSelectionMerge", {stay, "None"});
  perform("OpBranchConditional", {condition, leave, stay});
  place(leave);
  perform("OpBranch", {loop_exits_.back()});
  place(stay);
}

void Module::finish(const std::string& entry_point, const char* addressing, const char* memory_model) {
  perform("OpReturn", {});
  perform("OpFunctionEnd", {});
  add(preamble, "OpMemoryModel", {addressing, memory_model});
  add(preamble, "OpEntryPoint", after({"GLCompute", entry_, {Kind::string, entry_point}}, interface_));
}

std::vector<std::uint32_t> Module::binary() const {
  constexpr std::uint32_t magic = 0x07230203;
  const std::uint32_t version = version_1_4_ ? 0x10400 : 0x10300;
  std::vector<std::uint32_t> words{magic, version, 0, static_cast<std::uint32_t>(names_.size()), 0};
  for (const std::vector<Instruction>& section : sections_) {
    for (const Instruction& instruction : section) {
      const std::size_t start = words.size();
      words.push_back(number_of(instruction.op));
      if (instruction.type) words.push_back(instruction.type.number);
      if (instruction.result) words.push_back(instruction.result.number);
      for (const Operand& operand : instruction.operands) encode(operand, words);
      words[start] |= static_cast<std::uint32_t>(words.size() - start) << 16;
    }
  }
  return words;
}

std::string Module::assembly() const {
  const auto spell = [&](std::uint32_t id) { return "%" + (names_[id].empty() ? std::to_string(id) : names_[id]); };
  std::string text;
  for (const std::vector<Instruction>& section : sections_) {
    for (const Instruction& instruction : section) {
      if (&section == &sections_[body] && instruction.op != "OpLabel") text += "  ";
      if (instruction.result) text += spell(instruction.result.number) + " = ";
      text += instruction.op;
      if (instruction.type) text += " " + spell(instruction.type.number);
      for (const Operand& operand : instruction.operands) {
        if (operand.kind == Kind::id) {
          text += " " + spell(operand.word);
        } else if (!operand.text.empty()) {
          text += operand.kind == Kind::string ? " \"" + operand.text + "\"" : " " + operand.text;
        }
      }
      text += '\n';
    }
  }
  return text;
}

}  // namespace warploom::print::spirv
