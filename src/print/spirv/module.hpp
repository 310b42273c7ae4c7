#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace warploom::print::spirv {

/// The id of a result: a value, type, label or variable.
struct Ref {
  std::uint32_t number = 0;
  explicit operator bool() const { return number != 0; }
  bool operator==(const Ref&) const = default;
};

/// An id, a literal number or string, or enumerants by their names in the specification: "Aligned|Nontemporal".
struct Operand {
  enum class Kind : std::uint8_t { id, number, string, enumerants };
  Operand(Ref id) : kind(Kind::id), word(id.number) {}
  Operand(int number) : kind(Kind::number), word(number), text(std::to_string(number)) {}
  Operand(const char* enumerants) : kind(Kind::enumerants), text(enumerants) {}
  Operand(Kind is, std::string spelling, std::uint32_t value = 0) : kind(is), word(value), text(std::move(spelling)) {}

  Kind kind;
  std::uint32_t word = 0;
  std::string text{};
};
using Operands = std::vector<Operand>;

enum Scope : std::uint8_t { device_scope = 1, workgroup_scope = 2, subgroup_scope = 3, queue_family_scope = 5 };

/// The number of an opcode or enumerant, and of a capability; their names overlap.
std::uint32_t number_of(std::string_view name);
std::uint32_t number_of_capability(std::string_view name);

/// A SPIR-V module with one compute entry point, being written. Integer types are all unsigned, since it is the
/// instruction that says whether a number has a sign.
class Module {
 public:
  explicit Module(bool version_1_4);

  void need(const char* capability, const char* extension = nullptr);
  void need_extension(const char* extension);
  void add_execution_mode(Operands mode);
  void decorate(Ref target, Operands decoration);
  void decorate_member(Ref structure, int member, Operands decoration);

  // Types and constants, each declared once.

  /// The type or constant of that name. Only if there is none yet is it declared, and then passed to `decorate_new`.
  Ref declare(const std::string& name, const char* op, Ref type, Operands operands,
              const std::function<void(Ref)>& decorate_new = {});
  Ref bool_type();
  Ref integer_type(int bits = 32);
  Ref float_type(int bits = 32);
  /// One lane is the scalar itself.
  Ref vector_type(Ref scalar, int lanes);
  Ref pointer_type(const char* storage, Ref pointee);
  /// An integer or float of 32 or 64 bits. `spelling` is how assembly writes it.
  Ref constant(Ref type, int bits, std::uint64_t value, const std::string& spelling);
  Ref constant(std::uint32_t value);
  /// Whether anything has asked for floats of this width.
  bool has_floats(int bits) const;
  const std::string& name_of(Ref id) const { return names_[id.number]; }

  /// `name` may be any text.
  Ref variable(const char* storage, Ref type, std::string_view name);

  // The entry point's body.

  Ref compute(const char* op, Ref type, Operands operands);
  /// An instruction of GLSL.std.450.
  Ref call(const char* function, Ref type, const std::vector<Ref>& arguments);
  void perform(const char* op, Operands operands);

  using Code = std::function<void()>;
  void branch(Ref condition, const Code& then, const Code& otherwise = {});
  /// Repeats `body` and `step` while `condition`, if there is one, holds. `control` is the Loop Control operand.
  void loop(const std::function<Ref()>& condition, const Code& body, const Code& step, Operands control = {"None"});
  void break_if(Ref condition);

  /// Nothing may be added after this.
  void finish(const std::string& entry_point, const char* addressing, const char* memory_model);
  std::vector<std::uint32_t> binary() const;
  std::string assembly() const;

 private:
  struct Instruction {
    std::string_view op;
    Ref type, result;
    Operands operands;
  };
  /// In the order that the specification lays down.
  enum Section : std::uint8_t {
    capabilities,
    extensions,
    preamble,
    execution_modes,
    decorations,
    globals,
    function_start,
    body,
    section_count
  };

  Ref new_id(std::string name = {});
  void add(Section section, std::string_view op, Operands operands, Ref type = {}, Ref result = {});
  void place(Ref label) { add(body, "OpLabel", {}, {}, label); }

  bool version_1_4_;
  std::array<std::vector<Instruction>, section_count> sections_;
  /// By id. Assembly shows the number where there is no name.
  std::vector<std::string> names_{1};
  std::map<std::string, Ref> declared_;
  std::set<std::string_view> needed_;
  Operands interface_;
  std::vector<Ref> loop_exits_;
  Ref glsl_, entry_;
};

}  // namespace warploom::print::spirv
