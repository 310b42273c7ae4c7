#pragma once

#include "warploom/kernel/memory.hpp"

// Passing work and results between the workgroups of one launch. Nothing here waits for another workgroup, which a
// device need not have started. The whole workgroup calls each function together, and all its threads get the same
// result. Counters are int32.
namespace warploom::kernel {

/// Numbers the workgroups from 0 in the order in which they come here, if the counter starts at 0. One that holds a
/// ticket knows that those with lower tickets have started.
Expr take_ticket(const Buffer& counters, const Expr& index = 0);

/// True in the last of `count` workgroups to come here. That one sees what the others stored before they came, so it
/// can combine their results in a fixed order. It also sets the counter back to 0, for the next launch. Needs `fences`;
/// without them, combine the results in a second launch.
Expr is_last_to_arrive(const Buffer& counters, const Expr& index, const Expr& count);

}  // namespace warploom::kernel
