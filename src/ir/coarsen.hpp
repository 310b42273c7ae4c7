#pragma once

#include "ir/ir.hpp"

namespace warploom::ir {

/// Thread coarsening: makes the workgroup at most `threads` large, by having each thread do the work of several. The
/// results are the same to the bit. Subgroups, if `subgroup_width` is not 0, stay whole.
///
/// The kernel's barriers must be uniform. Returns false, and leaves the kernel alone, if it has source of its author's
/// own or matrix instructions, or if no factor up to 16 will do.
bool coarsen(Kernel& kernel, int threads, int subgroup_width);

}  // namespace warploom::ir
