#pragma once

#include "backends/cpu/machine.hpp"

// Steps that steer lanes or make them meet. Each comment starts with the step's operands.
namespace warploom::backends::cpu::steps {

const Step* stop(const Step& step, Frame& frame);
const Step* jump(const Step& step, Frame& frame);
/// (scalar bool)
const Step* jump_if(const Step& step, Frame& frame);
const Step* jump_unless(const Step& step, Frame& frame);

// Divergent control flow, at the level in `detail`. Those that can leave no lane active jump if they do, so that no
// other step ever runs without one.

const Step* enter(const Step& step, Frame& frame);
/// (bools) sets aside the lanes where it is false.
const Step* keep_if(const Step& step, Frame& frame);
/// (base, stride, limit) is `keep_if` for base + lane * stride < limit.
const Step* keep_below(const Step& step, Frame& frame);
/// Turns to the lanes that were set aside.
const Step* turn(const Step& step, Frame& frame);
const Step* leave(const Step& step, Frame& frame);
/// (bools, scalar level of the loop) takes lanes out until that loop is left.
const Step* break_if(const Step& step, Frame& frame);

/// Runs the steps up to the next `stop` on `detail` lanes at a time, so that their arrays stay in the nearest cache.
const Step* in_strips(const Step& step, Frame& frame);

/// (bools) jumps if they are false in all the lanes at hand, and otherwise copies them to its result.
const Step* guard(const Step& step, Frame& frame);
/// (lanes) copies the active ones to its result.
const Step* assign(const Step& step, Frame& frame);
/// (lanes) -> the first active lane's value, as a scalar.
const Step* first_active(const Step& step, Frame& frame);
/// (values, source lanes), in subgroups of `detail` lanes.
const Step* shuffle(const Step& step, Frame& frame);
/// (bools), in subgroups of `detail` lanes.
const Step* subgroup_any(const Step& step, Frame& frame);
/// (address, int64 indices, values, their DType as a scalar), with the Atomic in `detail`.
const Step* atomic(const Step& step, Frame& frame);
/// (address, int64 indices, values, expected values)
const Step* compare_and_swap(const Step& step, Frame& frame);
const Step* fence(const Step& step, Frame& frame);

}  // namespace warploom::backends::cpu::steps
