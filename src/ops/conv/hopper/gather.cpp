#include "ops/conv/hopper/gather.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"

namespace warploom::ops::conv {

using namespace kernel;
using namespace kernel::tiles;

void Gather::multiply(const LoopPlan& plan, const Sums& sums, Stage& stage) const {
  const int planes = plan.planes(), blocks = plan.sums.rows / (16 * plan.sums.subgroups());
  const int per_layer = slices * blocks, count = plan.b.planes / planes * per_layer;
  // The products go in batches, each of which loads its rows while the one before is in flight. Planes go in one, since
  // the other consumer keeps the matrix units busy while this one adds.
  const int most = plan.sums_per_thread() > 96 ? 2 : plan.sums_per_thread() > 64 ? 4 : 8;
  const int batch = plan.adds_steps ? count : std::min(most, (count + 1) / 2);
  const Exprs rows = find();
  for (int first = 0; first < count; first += batch) {
    const int limit = std::min(first + batch, count);
    Planes a(planes), b(planes);
    for (int plane = 0; plane < planes; ++plane) {
      for (int i = first; i < limit; ++i) {
        const Expr row = rows[i / per_layer * blocks + i % blocks];
        const Expr address = sm90::advance(row, plane * plane_bytes + i % per_layer / blocks * 32);
        Operand& held = a[plane].emplace_back(Operand{std::vector<Exprs>(blocks)});
        held.blocks[i % blocks] = sm90::settled(sm80::load_matrices(address, false));
      }
    }
    for (int plane = 0; plane < planes; ++plane) {
      for (int i = first; i < limit; ++i) {
        const int k = i % per_layer / blocks * 32 / itemsize(plan.b.dtype);
        b[plane].push_back(sums.load_b(stage[1].plane(plane + i / per_layer), k));
      }
    }
    sums.mma(a, b);
    if (limit == count) release();
    if (plan.adds_steps) return;
    if (count == 1) sm90::wgmma_wait(0);
    // This too waits for all but the last batch.
    first == 0 ? stage.prefetch() : sm90::wgmma_wait(1);
  }
}

}  // namespace warploom::ops::conv
