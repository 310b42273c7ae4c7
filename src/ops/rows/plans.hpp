#pragma once

#include "ops/rows/program.hpp"
#include "ops/rows/rows.hpp"

namespace warploom::ops::rows {

/// Chooses where lines are kept and how threads share them, and launches.
void run_program(Device device, const std::shared_ptr<const Program>& program, const RowCall& call);

}  // namespace warploom::ops::rows
