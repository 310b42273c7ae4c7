#include "backends/webgpu/webgpu.hpp"
#include "warploom/error.hpp"

namespace warploom::backends::webgpu {

runtime::Drivers discover() {
  throw Unsupported(
      "Warploom was built without it. Install conda-forge's wgpu-native 27 and webgpu-headers, and build again with "
      "-DWARPLOOM_TOOLS_PREFIX set to their prefix");
}

}  // namespace warploom::backends::webgpu
