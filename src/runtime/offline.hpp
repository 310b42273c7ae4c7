#pragma once

#include "runtime/driver.hpp"

namespace warploom::runtime {

/// A driver that prints kernels for `target`, hands out addresses with no memory behind them, and runs nothing.
std::unique_ptr<Driver> make_offline_driver(const SourceTarget& target, std::string_view architecture);

}  // namespace warploom::runtime
