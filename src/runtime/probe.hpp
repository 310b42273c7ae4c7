#pragma once

#include <cstdint>
#include <vector>

#include "runtime/driver.hpp"

namespace warploom::runtime {

/// Runs a kernel that asks a device about itself, and returns what it wrote. The kernel takes an array of int32, which
/// starts as zeros, and the number 1. It goes straight to the driver, so it needs no Context, and no capture sees it.
std::vector<std::int32_t> run_probe(Driver& driver, const ir::Kernel& code, int workgroups, std::size_t length);

}  // namespace warploom::runtime
