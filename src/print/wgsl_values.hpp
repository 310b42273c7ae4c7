#pragma once

#include "print/printer.hpp"
#include "print/wgsl.hpp"

namespace warploom::print {

/// The half of the WGSL dialect that knows nothing of memory: types, literals and expressions.
class WgslValuePrinter : public Printer {
 protected:
  WgslValuePrinter(const ir::Kernel& kernel, const DeviceInfo& device, const WgslOptions& options);

  std::string type_name(DType type) override;
  std::string declaration(DType type, const std::string& name, const std::string& value, bool is_mutable) override;
  void unroll_hint(int factor) override;
  std::string loop_steps(DType type, const std::string& counter, const std::string& limit,
                         const std::string& step) override;
  Text literal(DType type, std::uint64_t bits) override;
  Text non_finite(DType type, std::uint64_t bits) override;
  Text expression(const ir::Instruction& instruction) override;

  bool is_two_words(DType type) const;
  /// Defines one of `wgsl_function`'s functions, with those that it calls, and returns its name.
  std::string library(const std::string& name);
  std::string half_function(std::string_view verb, DType half);
  /// The instruction behind a value that is a constant, else null.
  const ir::Instruction* constant(ir::Id value) const { return constants_[value]; }

  /// WGSL refuses a constant expression that overflows, divides by zero or leaves an array, even where it never runs.
  /// While `print` runs, the constant is spelled as a call, which is no constant expression.
  template <class Print>
  auto hiding_constant(ir::Id value, const Print& print) {
    const Text text = literal(dtype(value), constants_[value]->bits);
    alias(value, {identity_function(dtype(value)) + "(" + text.source + ")"});
    auto printed = print();
    alias(value, text);
    return printed;
  }

 private:
  std::string identity_function(DType type);
  /// The function that stands for an instruction on two-word integers; empty where vectors of words do the same.
  std::string two_word_function(const ir::Instruction& instruction);
  Text float_equality(const ir::Instruction& instruction);
  Text shuffle(const ir::Instruction& instruction);
  Text operation(const ir::Instruction& instruction);

  WgslOptions options_;
  std::vector<const ir::Instruction*> constants_;
};

}  // namespace warploom::print
