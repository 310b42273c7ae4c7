#include "warploom/kernel/matrix/portable_loop.hpp"

#include "warploom/kernel/tiles/main_loop.hpp"

namespace warploom::kernel::matrix {

int PortablePlan::shared_bytes() const {
  // Two stages lie abreast, and each row ends in 16 bytes of padding.
  return tile.depth * 2 * ((tile.rows + tile.columns) * itemsize(dtype) + 16);
}

int PortablePlan::run(const DeviceInfo& device) const {
  return tiles::LoopPlan::of(*this, device).sums.unit.patch.column_run;
}

struct PortableLoop::State {
  tiles::MainLoop main_loop;
};

PortableLoop::PortableLoop(const PortablePlan& plan)
    : state_(std::make_shared<State>(State{tiles::MainLoop(tiles::LoopPlan::of(plan, target()))})) {}

Accumulators PortableLoop::multiply(const Tile& tile, const Loader& a, const Loader& b,
                                    const Accumulate& accumulate) const {
  return state_->main_loop.multiply(tile, {a}, {b}, {accumulate});
}

}  // namespace warploom::kernel::matrix
