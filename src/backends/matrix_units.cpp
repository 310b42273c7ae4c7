#include "backends/matrix_units.hpp"

#include <algorithm>

namespace warploom::backends {
namespace {

using Kind = MatrixUnit::Kind;
using Steps = std::vector<FragmentLayout::Step>;

/// Steps that count through the rows, or the columns, from `first` up to `limit`.
Steps down(int first, int limit) {
  Steps steps;
  for (int step = first; step < limit; step *= 2) steps.push_back({step, 0});
  return steps;
}

Steps across(int first, int limit) {
  Steps steps = down(first, limit);
  for (FragmentLayout::Step& step : steps) std::swap(step.row, step.column);
  return steps;
}

Steps operator+(Steps low, const Steps& high) {
  low.insert(low.end(), high.begin(), high.end());
  return low;
}

/// In PTX's fragments four neighbouring lanes share a line, and each has one register's worth of k at a time.
MatrixUnit mma_sync(DType dtype, int rows, int depth, double speedup) {
  const int run = std::max(4 / itemsize(dtype), 1);
  const Steps lanes = across(run, 4 * run) + down(1, 8);
  return {.kind = Kind::mma_sync,
          .rows = rows,
          .columns = 8,
          .depth = depth,
          .operand_dtype = dtype,
          .sum_dtype = compute_dtype(dtype),
          .speedup = speedup,
          .a = {lanes, across(1, run) + down(8, rows) + across(4 * run, depth)},
          .b = {lanes, across(1, run) + across(4 * run, depth)},
          .sums = {across(2, 8) + down(1, 8), across(1, 2) + down(8, rows)}};
}

// AMD's instructions are given b as their first operand, so the sums here are the transpose of those in its manuals.

MatrixUnit mfma(DType dtype, int depth, double speedup) {
  const FragmentLayout operand{down(1, 16) + across(depth / 4, depth), across(1, depth / 4)};
  return {Kind::mfma,
          16,
          16,
          depth,
          dtype,
          compute_dtype(dtype),
          64,
          speedup,
          operand,
          operand,
          {down(1, 16) + across(4, 16), across(1, 4)}};
}

/// RDNA 3 has both halves of a wave hold the same operands, and deals its sums to them in turn. b's lines are shuffled
/// to match, so that a thread's sums come out as eight neighbours. RDNA 4 halves k instead.
MatrixUnit wmma(DType dtype, bool is_rdna3, double speedup) {
  const FragmentLayout halves{down(1, 16) + across(8, 16), across(1, 8)};
  MatrixUnit unit{Kind::wmma, 16, 16, 16, dtype, compute_dtype(dtype), 32, speedup, halves, halves, halves};
  if (!is_rdna3) return unit;
  const Steps copy{{0, 0}};
  unit.a = {down(1, 16) + copy, across(1, 16)};
  unit.b = {down(8, 16) + down(1, 8) + copy, across(1, 16)};
  return unit;
}

}  // namespace

// The speedups are the makers' peak rates for float32 sums, but for Hopper's: mma.sync reaches two thirds of wgmma
// there. From 8.6 on, an architecture has the lower rate of its GeForce cards.
std::vector<MatrixUnit> nvidia_matrix_units(int capability) {
  if (capability < 75) return {};
  if (capability == 75) return {mma_sync(float16, 16, 8, 4), mma_sync(int8, 8, 16, 16)};
  const double half = capability == 80 ? 16 : capability >= 90 && capability < 110 ? 10 : 2;
  return {mma_sync(float16, 16, 16, half), mma_sync(bfloat16, 16, 16, half), mma_sync(float32, 16, 8, half / 2),
          capability >= 90 ? mma_sync(float64, 16, 8, 1) : mma_sync(float64, 8, 4, 1),
          mma_sync(int8, 16, 32, 2 * half)};
}

std::vector<MatrixUnit> amd_matrix_units(std::string_view architecture) {
  if (architecture.starts_with("gfx90a")) return {mfma(float16, 16, 8), mfma(bfloat16, 16, 8), mfma(int8, 16, 8)};
  if (architecture.starts_with("gfx94") || architecture.starts_with("gfx950")) {
    return {mfma(float16, 16, 8), mfma(bfloat16, 16, 8), mfma(int8, 32, 16)};
  }
  const bool is_rdna3 = architecture.starts_with("gfx11");
  if (!is_rdna3 && !architecture.starts_with("gfx120")) return {};
  const double half = is_rdna3 ? 2 : 4;
  return {wmma(float16, is_rdna3, half), wmma(bfloat16, is_rdna3, half), wmma(int8, is_rdna3, is_rdna3 ? 2 : 8)};
}

}  // namespace warploom::backends
