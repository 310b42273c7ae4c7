#pragma once

#include "runtime/driver.hpp"

namespace warploom::backends::webgpu {

/// With WARPLOOM_WEBGPU_BASELINE=1, each adapter offers only what WebGPU promises everywhere.
runtime::Drivers discover();

}  // namespace warploom::backends::webgpu
