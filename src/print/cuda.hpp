#pragma once

#include "print/printer.hpp"

namespace warploom::print {

/// The bytes of shared memory that a launch must ask for: 0 where the kernel's arrays are small enough to be static.
int dynamic_shared_bytes(const ir::Kernel& kernel);

/// CUDA C++ that needs no header.
class CudaPrinter : public Printer {
 public:
  CudaPrinter(const ir::Kernel& kernel, const DeviceInfo& device) : Printer(kernel, device) {}

 protected:
  std::string type_name(DType dtype) override;
  void begin_kernel() override;
  Text expression(const ir::Instruction& instruction) override;
  void statement(const ir::Instruction& instruction) override;
  std::vector<std::string> launch_notes() override;
  Text non_finite(DType dtype, std::uint64_t bits) override;

  /// The name of a function from two floats to their halves in a word, and from a word's low half to a float.
  virtual std::string pack_function(DType half);
  virtual std::string unpack_function(DType half);
  /// Whether loads and stores can ask caches not to keep their data.
  virtual bool has_streaming_access() { return true; }

 private:
  void declare_arrays();
  Text intrinsic(const ir::Instruction& instruction);
  Text bitcast(const ir::Instruction& instruction);
  std::string access_type(DType stored, int count);
  void load(const ir::Instruction& instruction);
  void store(const ir::Instruction& instruction);
  void native(const ir::Instruction& instruction);
};

std::string cuda_source(const ir::Kernel& kernel, const DeviceInfo& device);

}  // namespace warploom::print
