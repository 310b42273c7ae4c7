#pragma once

#include <string>

#include "runtime/driver.hpp"

namespace warploom::api {

/// Runs a few small kernels whose results are known, and says what went wrong; empty if nothing did. The verdict is
/// kept in the disk cache, so they run once for each device, version of its driver, and version of the kernels.
std::string self_check(runtime::Driver& driver);

}  // namespace warploom::api
