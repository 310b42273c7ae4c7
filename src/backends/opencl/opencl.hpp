#pragma once

#include "runtime/driver.hpp"

namespace warploom::backends::opencl {

runtime::Drivers discover();

}  // namespace warploom::backends::opencl
