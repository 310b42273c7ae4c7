#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/ir.hpp"
#include "warploom/device.hpp"

namespace warploom::print {

/// Lower-case letters, digits and single underscores, starting with a letter.
std::string identifier(std::string_view text, std::string_view otherwise);

/// The name of the function that a kernel is printed as, in every language.
std::string entry_point(const ir::Kernel& kernel);

std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// Prints a kernel in a C-like language. It names things, folds short expressions into their one use, and lays out
/// control flow; a dialect supplies the spellings, the signature and the memory accesses.
class Printer {
 public:
  virtual ~Printer() = default;
  std::string print();

 protected:
  Printer(const ir::Kernel& kernel, const DeviceInfo& device);

  /// Source for a value. A compound one needs parentheses to be an operand.
  struct Text {
    std::string source;
    bool compound = false;
  };

  // What a dialect must supply.

  /// Of a value dtype.
  virtual std::string type_name(DType dtype) = 0;
  /// Everything up to the first statement, ending inside the entry point's open brace.
  virtual void begin_kernel() = 0;
  /// The one result of a pure instruction or subgroup op. This one knows C's operators and passes on nothing else.
  virtual Text expression(const ir::Instruction& instruction);
  /// An access, bind_address, barrier, fence, matrix instruction or native: emits lines, and defines any results.
  virtual void statement(const ir::Instruction& instruction) = 0;
  /// Comment lines that tell a caller how this language's arguments and grid are passed.
  virtual std::vector<std::string> launch_notes() = 0;

  // What it may change.

  /// This one spells finite numbers as C does, and leaves the rest to `non_finite`.
  virtual Text literal(DType dtype, std::uint64_t bits);
  virtual Text non_finite(DType dtype, std::uint64_t bits) = 0;
  /// Without its semicolon: "const float name = value".
  virtual std::string declaration(DType dtype, const std::string& name, const std::string& value, bool is_mutable);
  virtual void unroll_hint(int factor);
  /// The last two clauses of a counting loop: "i < limit; i += step".
  virtual std::string loop_steps(DType dtype, const std::string& counter, const std::string& limit,
                                 const std::string& step);

  // What it can use.

  const ir::Kernel& kernel() const { return kernel_; }
  const DeviceInfo& device() const { return device_; }
  DType dtype(ir::Id value) const { return kernel_.values[value]; }

  // An operand is fetched once by `bare` or `operand`, or any number of times by `named`.
  std::string bare(ir::Id value);
  /// In parentheses if need be.
  std::string operand(ir::Id value);
  /// A name or literal; declares a temporary if the value had none.
  std::string named(ir::Id value);
  /// `function(operands...)`.
  Text call(std::string_view function, const ir::Instruction& instruction);

  /// `left symbol right`.
  Text infix(std::string_view symbol, const ir::Instruction& instruction);
  /// Declares the value under a name.
  void define(ir::Id value, const std::string& source);
  /// Lets `text` stand for the value, so it must not depend on anything that changes.
  void alias(ir::Id value, Text text);
  std::string temporary();

  // Authors' names are lower-cased and end in "_" or "_N", so they meet no keyword, macro or name of a dialect's own.
  const std::string& parameter_name(ir::Id parameter) const { return parameter_names_[parameter]; }
  const std::string& memory_name(ir::Id memory) const { return memory_names_[memory]; }
  const std::string& variable_name(ir::Id variable) const { return variable_names_[variable]; }

  void line(std::string_view source);
  /// `header {`, and indents.
  void open(std::string_view header);
  void close(std::string_view after = {});
  /// Puts a definition above the kernel, once, and returns its name.
  std::string helper(const std::string& name, std::string_view definition);

 private:
  struct Slot {
    Text text;
    /// Not yet printed: it waits to be folded into its one use.
    bool pending = false;
    std::vector<ir::Id> variables_read;
  };

  std::string unique_name(std::string_view wanted, std::string_view otherwise);
  void count_uses(ir::Id block);
  std::string header();
  void block(ir::Id id);
  void value(const ir::Instruction& instruction);
  void control(const ir::Instruction& instruction);
  /// Names the pending values that read `variable` (any, for none), before it changes.
  void settle(ir::Id variable = ir::none);

  const ir::Kernel& kernel_;
  const DeviceInfo& device_;
  std::vector<std::string> parameter_names_, memory_names_, variable_names_;
  std::map<std::string, int> name_counts_;
  std::vector<Slot> slots_;
  std::vector<ir::Id> home_block_;
  /// A use in another block counts twice, since nothing is folded into a loop or branch.
  std::vector<int> uses_;
  std::vector<ir::Id> pending_reads_;
  std::vector<ir::Id> variables_fetched_;
  std::vector<std::string> helper_names_;
  std::string helpers_, body_;
  int depth_ = 0;
  int temporaries_ = 0;
};

}  // namespace warploom::print
