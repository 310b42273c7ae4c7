#pragma once

#include "runtime/driver.hpp"

namespace warploom::backends::cpu {

runtime::Drivers discover();

}  // namespace warploom::backends::cpu
