#pragma once

#include <span>

#include "runtime/driver.hpp"

namespace warploom::api {

/// In order of preference.
std::span<const runtime::Backend> backends();
std::span<const runtime::SourceTarget> source_targets();

}  // namespace warploom::api
