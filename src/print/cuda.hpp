#pragma once

#include "print/c_printer.hpp"

namespace warploom::print {

/// The bytes of shared memory that a launch must ask for: 0 where the kernel's arrays are small enough to be static.
int dynamic_shared_bytes(const ir::Kernel& kernel);

/// Whether the kernel itself waits for the one before it, so that its start may overlap that one's end.
bool starts_early(const ir::Kernel& kernel, const DeviceInfo& device);

/// CUDA C++ that needs no header.
class CudaPrinter : public CPrinter {
 public:
  CudaPrinter(const ir::Kernel& kernel, const DeviceInfo& device);

 protected:
  std::string type_name(DType dtype) override;
  void begin_kernel() override;
  Text expression(const ir::Instruction& instruction) override;
  void statement(const ir::Instruction& instruction) override;
  std::vector<std::string> launch_notes() override;
  Text non_finite(DType dtype, std::uint64_t bits) override;
  std::string vector_type(DType element, int count) override;
  std::string make_vector(const std::string& type, const std::string& elements) override;
  std::string read(const Access& access) override;
  std::string write(const Access& access, const std::string& value) override;
  std::string pack_function(DType half) override;
  std::string unpack_function(DType half) override;

  /// The second of the launch bounds; 0 for none.
  virtual int least_occupancy() { return kernel().resident_workgroups; }
  /// Whether loads and stores can ask caches not to keep their data.
  virtual bool has_streaming_access() { return true; }
  virtual void mma(const ir::Instruction& instruction);
  virtual std::string device_fence();

 private:
  /// A type as the names of vectors and bitcasts spell it.
  std::string one_word_name(DType dtype);
  void declare_arrays();
  Text intrinsic(const ir::Instruction& instruction);
  Text bitcast(const ir::Instruction& instruction);
  void load_matrices(const ir::Instruction& instruction);
  /// `inputs` stand for the instruction's first operands.
  void native(const ir::Instruction& instruction, const ir::Snippet& snippet, std::vector<std::string> inputs = {});

  std::vector<bool> hidden_, hidden_routines_;
  int long_routines_ = 0;
};

std::string cuda_source(const ir::Kernel& kernel, const DeviceInfo& device);

}  // namespace warploom::print
