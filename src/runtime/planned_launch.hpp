#pragma once

#include "runtime/kernel_cache.hpp"
#include "warploom/plan.hpp"

namespace warploom::runtime {

/// As in `PlannedArgument::buffer`.
std::uintptr_t buffer_id(const Array& x);

/// One for each of the kernel's parameters, from arguments that have been checked against them.
std::vector<PlannedArgument> planned_arguments(const CompiledKernel& kernel, const kernel::Arguments& arguments);

}  // namespace warploom::runtime
