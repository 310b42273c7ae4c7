#pragma once

#include "cli/arguments.hpp"

namespace warploom::cli {

/// `run knn`, which reads the base a piece at a time, so that it may be larger than the device's memory.
registry::Results stream_knn(const TypedArguments& arguments);

}  // namespace warploom::cli
