#pragma once

#include "runtime/driver.hpp"

namespace warploom::backends::metal {

/// An Allocation's handle is an MTLBuffer, which may also be another library's.
runtime::Drivers discover();

}  // namespace warploom::backends::metal
