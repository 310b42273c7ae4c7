#pragma once

#include "print/printer.hpp"

namespace warploom::print {

/// Loads and stores in the dialects that have pointers, where a wide access is a cast to a vector type.
class CPrinter : public Printer {
 protected:
  using Printer::Printer;

  struct Access {
    const ir::Memory& memory;
    /// Of all `count` elements together.
    std::string type;
    /// The first, as `name[index]`.
    std::string element;
    int count;
  };

  /// The name of a function from two floats to their halves in a word, and from a word's low half to a float.
  virtual std::string pack_function(DType half) = 0;
  virtual std::string unpack_function(DType half) = 0;
  virtual std::string make_vector(const std::string& type, const std::string& elements) = 0;
  virtual std::string vector_type(DType element, int count);
  /// What goes before a pointer's type, with its space.
  virtual std::string qualifier(ir::Space /*space*/) { return {}; }
  virtual std::string read(const Access& access);
  /// Without its semicolon.
  virtual std::string write(const Access& access, const std::string& value);

  Text expression(const ir::Instruction& instruction) override;

  /// The type of one access to `count` neighbours. Narrow elements travel packed in words.
  std::string access_type(DType stored, int count);
  virtual std::string element(const ir::Instruction& access);
  void load(const ir::Instruction& instruction);
  void store(const ir::Instruction& instruction);
};

/// What OpenCL C and Metal spell alike. A kernel starts by defining local_id, group_id, group_count, and a `zero` that
/// the compiler cannot see through.
class ShaderPrinter : public CPrinter {
 protected:
  using CPrinter::CPrinter;

  virtual std::string bitcast_function(DType to) = 0;

  std::string type_name(DType dtype) override;
  Text expression(const ir::Instruction& instruction) override;
  Text non_finite(DType dtype, std::uint64_t bits) override;

  std::string pack_bfloat16();
  std::string unpack_bfloat16();
  void declare_arrays();

 private:
  Text intrinsic(const ir::Instruction& instruction);
};

}  // namespace warploom::print
