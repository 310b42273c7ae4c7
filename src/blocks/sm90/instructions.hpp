#pragma once

#include <span>

#include "blocks/sm80/instructions.hpp"

// Hopper's instructions, on devices with `warpgroup_mma`. Addresses in shared memory are uint32 and count bytes.
namespace warploom::kernel::sm90 {

using sm80::advance;
using sm80::lane_index;
using sm80::sync_warp;
using sm80::warp_index;

/// A kernel that calls this may start while the one before it on the queue is still running. Each thread must call it
/// before it touches global memory; from then on the next such kernel may start in turn. On other devices it does
/// nothing.
void await_earlier_kernels();

/// True in one lane of the warp, all of which must call it. It is the same lane every time.
Expr elect_one();
/// Waits for `threads` threads, a multiple of 32, that name the same `id`, an int32 from 1 to 15.
void named_barrier(const Expr& id, int threads);
/// Counts as one of those, but does not wait.
void arrive_at_named_barrier(const Expr& id, int threads);
/// A whole warpgroup gives up or claims registers, to have `count` a thread. The kernel must be one if/else of roles.
void shrink_registers(int count);
void grow_registers(int count);

// An mbarrier is 8 bytes of shared memory. Its phase ends when all arrivals and all expected bytes have come.
// -----------

void init_mbarrier(const Expr& mbarrier, int arrivals);
void invalidate_mbarrier(const Expr& mbarrier);
/// Every thread calls this after `init_mbarrier`. It waits for the workgroup, or the whole cluster if there is one.
void publish_mbarriers(int cluster_size);
void arrive(const Expr& mbarrier);
/// On the mbarrier at the same place in the cluster's workgroup `rank`.
void arrive_in_cluster(const Expr& mbarrier, const Expr& rank);
void arrive_expecting(const Expr& mbarrier, const Expr& bytes);
/// Waits for the end of the phase with this parity. On a fresh mbarrier, parity 1 counts as ended.
void wait_for_phase(const Expr& mbarrier, const Expr& parity);

// The tensor memory accelerator. Coordinates are int32, in the array's axis order, and may lie outside it; the last
// must fall on a multiple of 16 bytes. One thread issues a copy.
// -----------------------------------------------------------

void prefetch_tensor_map(const Expr& map);
/// Copies a box into shared memory, and counts its bytes on `mbarrier`. With `workgroups` above 1, the box goes to the
/// same place, and is counted, in each of that many workgroups of the cluster.
void tma_load(const Expr& destination, const Expr& map, const Exprs& coordinates, const Expr& mbarrier,
              int workgroups = 1);
/// Copies a box out of shared memory, as a group of its own, and drops what lies outside the array.
void tma_store(const Expr& map, const Exprs& coordinates, const Expr& source, bool evict_first = false);
/// Waits until at most `pending` of this thread's stores have yet to read their source.
void wait_for_store_sources(int pending);
/// Orders this thread's earlier loads and stores of shared memory before TMA's and wgmma's, once a barrier has
/// followed.
void fence_shared_accesses();
/// Where byte `offset` of a box lies, in a buffer aligned to 8 rows of `swizzle_bytes`.
Expr swizzle(const Expr& offset, int swizzle_bytes);

/// The reverse of `sm80::load_matrices`.
void store_matrices(const Expr& row_address, std::span<const Expr> words);

// wgmma. A whole warpgroup calls each of these.
// ------------------------------------------------------------------------

/// A swizzled matrix in shared memory, 32 bytes deep in k.
struct SharedOperand {
  Expr address;
  /// Added to the address, at no cost.
  int offset = 0;
  int swizzle_bytes = 128;
  /// 0 if neighbours lie along k. Else they lie along the lines, in slabs of 64 lines that are this many bytes apart.
  int slab_bytes = 0;
};

/// Comes before a run of `wgmma`.
void wgmma_fence();
/// Starts sums = a * b + sums on 64 rows by 2 * sums.size() columns, or sums = a * b where the int32 `keep` is 0.
/// float32 means tf32.
void wgmma(DType dtype, std::span<const Var<>> sums, const SharedOperand& a, const SharedOperand& b, const Expr& keep);
/// The same with a in registers, laid out as for mma.sync. They must be `settle`d before the `wgmma_fence`.
void wgmma(DType dtype, std::span<const Var<>> sums, const Exprs& a, const SharedOperand& b, const Expr& keep);
/// Makes the compiler finish computing these by this point.
void settle(std::span<const Var<>> variables);
Exprs settled(const Exprs& values);
void wgmma_commit();
/// Waits until at most `pending` committed groups are unfinished. Name the `sums` that are read next.
void wgmma_wait(int pending, std::span<const Var<>> sums = {});

}  // namespace warploom::kernel::sm90
