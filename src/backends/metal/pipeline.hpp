#pragma once

#include "backends/metal/api.hpp"
#include "ir/ir.hpp"
#include "warploom/device.hpp"

namespace warploom::backends::metal {

/// Compiles a kernel with fast math off, through the disk cache. Throws CompileError. Needs an AutoreleasePool.
Owned make_pipeline(Id device, const DeviceInfo& info, const ir::Kernel& kernel);

}  // namespace warploom::backends::metal
