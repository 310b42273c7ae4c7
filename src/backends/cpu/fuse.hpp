#pragma once

#include <span>
#include <vector>

#include "backends/cpu/listing.hpp"

// Links that do the work of several. A loop that is unrolled over loads and reduces them is little else.
namespace warploom::backends::cpu {

inline constexpr int sibling_count = 4;

/// Stands before that many loads which differ only in their base, and skips them. It points their results at this
/// block's elements, in memory if they lie there in order and otherwise at a copy, `detail` bytes into the scratch.
/// Until its Stream has a lead, it prefetches its own `detail` bytes further on.
StepFunction siblings_link(DType stored, Pattern pattern);

/// (a . b) . (c . d), of four lane arrays. Null for operations by which nothing reduces.
StepFunction tree_link(Math math, DType dtype);

/// Joins the nodes of one chain where it can. Siblings come together with `neighbours` set, and a tree is one node
/// with four operands. `uses` counts those of each register in the whole kernel.
std::vector<Node> fuse(std::span<const Node> chain, const Listing& listing, const std::vector<int>& uses);

}  // namespace warploom::backends::cpu
