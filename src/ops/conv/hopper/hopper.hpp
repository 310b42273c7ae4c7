#pragma once

#include "ops/conv/convolution.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"

// Plans for the kernels that TMA's im2col mode feeds.
namespace warploom::ops::conv {

/// Channels in a step of a forward kernel: 128 bytes, unless half as many waste much less.
int forward_depth(const Convolution& problem);

/// Sets the tile's rows and columns, and the count of parts, to those that take the least time by a rough model: a step
/// waits for the tensor cores, for shared memory, or for TMA. Tiles are named rows * 1000 + columns.
void choose_tile(kernel::tiles::LoopPlan& plan, kernel::matrix::GridSizes& sizes, std::int64_t possible_parts,
                 const DeviceInfo& device);

}  // namespace warploom::ops::conv
