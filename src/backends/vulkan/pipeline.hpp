#pragma once

#include "backends/vulkan/adapter.hpp"
#include "ir/work.hpp"

namespace warploom::backends::vulkan {

/// A kernel, compiled by the driver or taken from the disk cache.
struct Pipeline {
  /// Throws CompileError or OutOfMemory.
  Pipeline(const OpenDevice& device, const ir::Kernel& kernel);

  print::SpirvInterface interface;
  ir::WorkEstimate work;
  /// For each parameter: the size of an array's elements, and whether it is written.
  struct Access {
    int element_bytes;
    bool is_written;
  };
  std::vector<Access> accesses;
  bool follows_pointers;

  /// None if every argument is a push constant.
  Owned set_layout;
  Owned layout;
  Owned handle;
};

}  // namespace warploom::backends::vulkan
