#pragma once

#include <span>
#include <vector>

#include "backends/cpu/listing.hpp"

// Links that do the work of several. Reductions and elementary functions are little else.
namespace warploom::backends::cpu {

inline constexpr int sibling_count = 4;

/// Stands before that many loads which differ only in their base, and skips them. It points their results at this
/// block's elements, in memory if they lie there in order and otherwise at a copy, `detail` bytes into the scratch.
/// Halves arrive as float32.
/// Until its Stream has a lead, it prefetches its own `detail` bytes further on.
StepFunction siblings_link(DType stored, Pattern pattern);

/// (a . b) . (c . d), of four lane arrays. Null for operations by which nothing reduces.
StepFunction tree_link(Math math, DType dtype);

/// (a - b) * (a - b) + c, rounded as a subtraction and an fma are. `a` is a lane array; see also `link_function`.
StepFunction squared_difference_link(DType dtype, Shape shape, int handed);

/// Takes the place of the first of `detail` links that each multiply the handed value by one array and add a scalar.
StepFunction polynomial_link(DType dtype);

/// (lanes, scalar mask, scalar limit) jumps if every int32, masked, is below the limit. It hands on what it was handed.
StepFunction range_guard_link();

/// Stands before a linear load of float16 and its conversion, or before a conversion and its store. Where the block is
/// contiguous it does both and skips them.
StepFunction float16_link(bool storing);

/// Joins the nodes of one chain where it can. Siblings come together with `neighbours` set, a tree is one node with
/// four operands, and an fma takes in the difference that it squares. `uses` counts those of each register in the whole
/// kernel.
std::vector<Node> fuse(std::span<const Node> chain, const Listing& listing, const std::vector<int>& uses);

/// Goes over one chain's finished links, which start at `first`, and puts in the last three kinds.
void fuse_links(std::vector<Node>& links, std::size_t first);

}  // namespace warploom::backends::cpu
