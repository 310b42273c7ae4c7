#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "warploom/operand.hpp"
#include "warploom/registry.hpp"

namespace warploom {

struct SourceKernelOptions {
  /// WGSL source must declare the same.
  int workgroup_size = 256;
  /// The element type that the source was written for. It binds only the elementwise call.
  DType dtype = float32;
  /// In which real numbers are passed: float32, or float64 as `double` in CUDA, HIP and OpenCL.
  DType scalar_dtype = float32;
};

/// A kernel written by hand, for any of "cuda", "hip" (which falls back on "cuda"), "opencl", "wgsl" and "metal".
///
/// Its entry point has the kernel's name. It takes a pointer for each input, one for each output, and then the numbers:
/// integers as int, and reals as float or double. In WGSL the arrays are bindings 1, 2, ... of group 0, `read` and
/// `read_write`, and the numbers are the fields of a uniform struct at binding 0.
class SourceKernel {
 public:
  using Sources = std::map<std::string, std::string, std::less<>>;
  SourceKernel(std::string name, Sources sources, const SourceKernelOptions& options = {});

  const std::string& name() const;
  const SourceKernelOptions& options() const;
  bool supports(Device device) const;

  /// The kernel sees every array as row-major; one that is not is copied. It compiles on its first launch.
  void launch(std::int64_t workgroups, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
              const std::vector<Scalar>& numbers = {}) const;
  /// The elementwise call: the arrays, of one shape, are the inputs; the result, shaped likewise, is the output; the
  /// count of elements follows the numbers; and there is at least a thread for each.
  Array operator()(const std::vector<Operand>& arguments) const;

  /// A new op that makes the elementwise call, with a signature of arrays and numbers: "x: array, slope: float = 0.1".
  registry::Definition as_op(std::string signature = "x: array") const;
  /// A variant that makes the elementwise call with the op's arrays and numbers. It accepts what that call does, if the
  /// op's operands are all arrays and its other parameters have their defaults.
  registry::Variant as_variant(std::string op) const;

  struct Parts;

 private:
  std::shared_ptr<const Parts> parts_;
};

namespace registry {
inline const Op& add(const SourceKernel& kernel) { return add(kernel.as_op()); }
}  // namespace registry

}  // namespace warploom
