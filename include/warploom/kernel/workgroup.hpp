#pragma once

#include "warploom/device.hpp"
#include "warploom/kernel/value.hpp"

// Threads and how they meet. Workgroups and grids have one axis; a grid may have up to 2^31 - 1 workgroups everywhere.
namespace warploom::kernel {

/// The device for which the kernel is being traced.
const DeviceInfo& target();

/// 256 unless set. Set it before anything that depends on it, such as a collective.
void set_workgroup_size(int threads);
int workgroup_size();
/// Consecutive workgroups that run together and can reach each other's shared memory. It must divide the grid.
void set_cluster_size(int workgroups);
/// Asks the compiler to use so few registers that this many workgroups fit on a compute unit.
void set_resident_workgroups(int workgroups);

// All three are int32.
Expr local_id();
Expr group_id();
Expr group_count();
/// group_id() * workgroup_size() + local_id().
Expr global_id(DType index_dtype = int32);

/// Waits for the whole workgroup, whose earlier stores to Shared memory and Buffers it then sees. Every thread must
/// reach it: the conditions and loop bounds around it may not depend on `local_id()` or on writable memory.
void barrier(Location where = Location::here());
/// Orders this thread's accesses to Buffers for the whole device: a thread that sees an atomic made after this fence,
/// and then passes a fence of its own, also sees the stores made before it. Needs `fences`.
void fence(Location where = Location::here());
/// Promises that every thread holds the same value, such as a flag read from Shared, so that it may guard a barrier.
Expr assume_uniform(const Expr& x, Location where = Location::here());

// A subgroup is `target().subgroup_width` consecutive threads, all of which must call these together.

/// The `value` of the thread at `lane` in this subgroup.
Expr shuffle(const Expr& value, const Expr& lane);
/// The `value` of the thread whose lane differs from this one's by the bits in `mask`.
Expr shuffle_xor(const Expr& value, int mask);
Expr subgroup_any(const Expr& condition);

}  // namespace warploom::kernel
