#include "blocks/sm80/instructions.hpp"

#include <string>

#include "lang/matrix.hpp"
#include "warploom/kernel/tiles/unit.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::kernel::sm80 {

Expr warp_index() { return shuffle(local_id() >> 5, 0); }

Expr lane_index() { return local_id() & 31; }

void sync_warp() { native({.text = "bar.warp.sync 0xffffffff;"}); }

Expr advance(const Expr& address, const Expr& offset) { return address + cast(offset, uint32); }

void copy_async(const Expr& shared_address, const Expr& global_address, const Expr& bytes) {
  native({.text = "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;",
          .inputs = {shared_address, global_address, bytes}});
}

void copy_async_if(const Expr& condition, const Expr& shared_address, const Expr& global_address, const Expr& bytes) {
  native({.text = "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }",
          .inputs = {shared_address, global_address, bytes, cast(condition, int32)}});
}

void commit_copies() {
  if (has_cp_async(target())) native({.text = "cp.async.commit_group;"});
}

void wait_for_copies(int pending) {
  if (has_cp_async(target())) native({.text = "cp.async.wait_group " + std::to_string(pending) + ";"});
}

void wait_for_all_copies() { native({.text = "cp.async.wait_all;"}); }

Expr load_shared(const Expr& address, DType dtype) {
  const char* text = dtype == float64 ? "ld.shared.f64 %0, [%1];" : "ld.shared.f32 %0, [%1];";
  return native({.text = text, .results = {dtype}, .inputs = {address}})[0];
}

Exprs load_shared_pair(const Expr& address) {
  return native({.text = "ld.shared.v2.f32 {%0, %1}, [%2];", .results = {float32, float32}, .inputs = {address}});
}

Exprs load_matrices(const Expr& row_address, bool transposed) {
  return native({.text = std::string("ldmatrix.sync.aligned.m8n8.x4") + (transposed ? ".trans" : "") +
                         ".shared.b16 {%0, %1, %2, %3}, [%4];",
                 .results = {uint32, uint32, uint32, uint32},
                 .inputs = {row_address}});
}

Expr round_to_tf32(const Expr& x) {
  // The matrix unit drops the 13 lowest bits, so adding half of them rounds.
  if (!target().capabilities.inline_ptx) return bitcast(x, uint32) + select(isfinite(x), constant(0x1000, uint32), 0);
  return native({.text = "cvt.rna.tf32.f32 %0, %1;",
                 .results = {uint32},
                 .inputs = {x},
                 .pure = true,
                 .touches_memory = false})[0];
}

void mma(DType dtype, std::span<const Var<>> sums, std::span<const Expr> a, std::span<const Expr> b) {
  lang::mma(tiles::Unit::best(target(), dtype, true).index, sums, a, b);
}

matrix::Accumulators accumulators_of(const Exprs& sums, const Exprs& first_rows, const Expr& first_column) {
  const int rows = 2 * static_cast<int>(first_rows.size());
  const int columns = static_cast<int>(sums.size()) / rows;
  matrix::Accumulators result{.run = 2};
  for (int j = 0; j < columns; ++j)
    result.columns.push_back(first_column + (lane_index() & 3) * 2 + (j / 2 * 8 + j % 2));
  for (int i = 0; i < rows; ++i) {
    result.rows.push_back(first_rows[i / 2] + (lane_index() >> 2) + i % 2 * 8);
    for (int j = 0; j < columns; ++j)
      result.values.push_back(sums[i / 2 * 2 * columns + j / 2 * 4 + i % 2 * 2 + j % 2]);
  }
  return result;
}

}  // namespace warploom::kernel::sm80
