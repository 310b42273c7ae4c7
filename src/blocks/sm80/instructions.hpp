#pragma once

#include <span>

#include "warploom/kernel/matrix/tile.hpp"
#include "warploom/kernel/native.hpp"

// Ampere's instructions for matrices, on devices with `warp_mma`. Addresses in shared memory are uint32 and count
// bytes.
namespace warploom::kernel::sm80 {

/// This thread's warp, as a value that the compiler knows to be the same across it. The whole warp must call this.
Expr warp_index();
Expr lane_index();
/// Also orders the warp's accesses to shared memory.
void sync_warp();

/// `offset` bytes past an address in shared memory.
Expr advance(const Expr& address, const Expr& offset);

/// A simulator has `async_copies` without the instruction. There `commit_copies` and `wait_for_copies` do nothing.
inline bool has_cp_async(const DeviceInfo& device) {
  return device.capabilities.async_copies && device.capabilities.inline_ptx;
}
/// Starts copying `bytes`, from 0 to 16, and fills the rest of the 16 with zeros. Both addresses are multiples of 16.
void copy_async(const Expr& shared_address, const Expr& global_address, const Expr& bytes);
void copy_async_if(const Expr& condition, const Expr& shared_address, const Expr& global_address, const Expr& bytes);
void commit_copies();
/// Waits until at most `pending` of this thread's committed groups are unfinished.
void wait_for_copies(int pending);
/// Committed or not.
void wait_for_all_copies();

/// A float32 or float64.
Expr load_shared(const Expr& address, DType dtype);
/// Two float32.
Exprs load_shared_pair(const Expr& address);
/// Four 8 by 8 matrices of 16-bit elements; lanes 8i to 8i + 7 give the addresses of matrix i's rows.
Exprs load_matrices(const Expr& row_address, bool transposed);
/// The bits of a float32, rounded to tf32.
Expr round_to_tf32(const Expr& x);

/// sums += a * b on a 16 by 8 block, for kernels that fill the registers themselves: four of a, two of b and four sums.
/// float64 needs sm_90.
void mma(DType dtype, std::span<const Var<>> sums, std::span<const Expr> a, std::span<const Expr> b);

/// Names the sums of a warp's blocks of 16 by 8, which come in rows of blocks that start at `first_rows`.
matrix::Accumulators accumulators_of(const Exprs& sums, const Exprs& first_rows, const Expr& first_column);

}  // namespace warploom::kernel::sm80
