#pragma once

#include <vector>

#include "runtime/kernel_cache.hpp"

namespace warploom::runtime {

/// Checks a kernel's arguments, given one at a time and in order, and converts them for its driver. The arrays must
/// outlive the launch call.
class Binder {
 public:
  Binder(const CompiledKernel& kernel, Device device, std::size_t argument_count);

  void add(const Array& array, const Descriptor* descriptor = nullptr);
  void add(Scalar number);
  /// Once all have been added.
  std::vector<BoundArgument>& bound();

 private:
  const CompiledKernel::Slot& next_slot(ir::Parameter::Kind given) const;

  const CompiledKernel& kernel_;
  Device device_;
  std::vector<BoundArgument> bound_;
  /// Those whose writing has to be noted (runtime/access.hpp), which is seldom any.
  std::vector<Array> written_;
};

}  // namespace warploom::runtime
