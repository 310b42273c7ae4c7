#include "blocks/sm90/main_loop.hpp"

#include "core/shape.hpp"

namespace warploom::kernel::sm90 {
namespace {

// After the stages come two mbarriers for each: one says that it is full, and one that it is empty. Two more
// follow for the consumers' turns.
Expr full_mbarrier_of(const LoopPlan& plan, const Expr& ring, const Expr& stage) {
  return advance(ring, plan.stages * plan.stage_bytes() + stage * 16);
}

}  // namespace

Expr OperandTile::offset(const Expr& line, const Expr& k, int more_lines) const {
  const int size = itemsize(dtype);
  if (along == matrix::Along::k) {
    return swizzle(line * swizzle_bytes() + k * size, swizzle_bytes()) + more_lines * swizzle_bytes();
  }
  const Expr near_line = line + more_lines % slab_lines();
  const Expr byte = (complex ? near_line * 2 + (k & 1) : near_line) * size;
  const Expr row = complex ? k >> 1 : k;
  const int slab_bytes = slab_depth() * 128;
  return (byte >> 7) * slab_bytes + swizzle(row * 128 + (byte & 127), 128) + more_lines / slab_lines() * slab_bytes;
}

RingCursor::RingCursor(const LoopPlan& plan, const Memory& ring)
    : plan_(plan), ring_(ring.address()), stage_(0, "stage"), parity_(0, "parity") {}

Stage RingCursor::stage() const {
  const Expr start = sm90::advance(ring_, stage_ * plan_.stage_bytes());
  return {start, start + plan_.a_tile().bytes(), full_mbarrier_of(plan_, ring_, stage_)};
}

Expr RingCursor::empty_mbarrier() const { return full_mbarrier_of(plan_, ring_, stage_) + 8; }

void RingCursor::advance() const {
  const Expr wraps = stage_ == plan_.stages - 1;
  parity_ = select(wraps, parity_ ^ 1, parity_);
  stage_ = select(wraps, 0, stage_ + 1);
}

void RingCursor::skip(const Expr& steps) const {
  const Expr place = stage_ + steps;
  const Expr laps = place / plan_.stages;
  parity_ = parity_ ^ (laps & 1);
  stage_ = place - laps * plan_.stages;
}

Expr RingCursor::turn_mbarrier(const Expr& consumer) const {
  return sm90::advance(full_mbarrier_of(plan_, ring_, plan_.stages), consumer * 8);
}

void Producer::load(const Expr& steps, const std::function<void(const Expr&, const Stage&)>& copy) const {
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    wait_for_phase(cursor_.empty_mbarrier(), cursor_.parity() ^ 1);
    copy(step, cursor_.stage());
    cursor_.advance();
  }
}

MainLoop::MainLoop(const LoopPlan& plan) : plan_(plan) {
  set_workgroup_size(32 * plan.consumer_warps() + 128);
  set_resident_workgroups(1);
  if (plan.cluster > 1) set_cluster_size(plan.cluster);
  ring_ = shared_memory(uint32, plan.shared_bytes() / 4, {.name = "ring", .alignment = 1024});
}

void MainLoop::run(const std::function<void(const Producer&)>& produce,
                   const std::function<void(const Consumer&)>& consume,
                   const std::function<void(const Expr&)>& assist) const {
  when(local_id() < plan_.stages, [&] {
    const Expr full = full_mbarrier_of(plan_, ring_.address(), local_id());
    init_mbarrier(full, plan_.loading_threads);
    init_mbarrier(full + 8, plan_.tile_warps() * plan_.cluster);
  });
  if (plan_.alternates) {
    when(local_id() < 2,
         [&] { init_mbarrier(RingCursor(plan_, ring_).turn_mbarrier(local_id()), plan_.tile_warps()); });
  }
  publish_mbarriers(plan_.cluster);
  await_earlier_kernels();

  const auto run_producer = [&] {
    const Producer producer(plan_, ring_);
    produce(producer);
    // A workgroup may not end while the others in its cluster can still arrive on its mbarriers.
    if (plan_.cluster > 1) producer.load(plan_.stages, [](const Expr&, const Stage&) {});
  };
  // Three warpgroups start with 168 registers a thread, and four with 128.
  const int consumers = plan_.consumer_warps() / 4;
  const bool trades_registers = consumers > 1;
  const bool one_loader = plan_.loading_threads == 1;
  const bool light_producer = one_loader && !plan_.busy_producer;
  const Expr warp = warp_index();
  when(warp >= plan_.consumer_warps(), [&] {
    if (trades_registers) shrink_registers(consumers == 3 ? 32 : light_producer ? 40 : 88);
    if (one_loader) {
      when(warp == plan_.consumer_warps(), [&] { when(elect_one(), run_producer); });
      if (assist) when(warp > plan_.consumer_warps(), [&] { assist(local_id() - 32 * (plan_.consumer_warps() + 1)); });
    } else {
      run_producer();
    }
  }).otherwise([&] {
    if (trades_registers) grow_registers(consumers == 3 ? 160 : light_producer ? 232 : 208);
    consume(Consumer(plan_, ring_, warp));
  });
}

Loop resident_tiles(const LoopPlan& plan, const Expr& count) {
  return loop(group_id() / plan.cluster, count, group_count() / plan.cluster, {.unroll = 1});
}

std::int64_t resident_workgroups(const LoopPlan& plan, const DeviceInfo& device, std::int64_t count) {
  // No more than finish in the same number of turns: those at work together then cover a neater block of tiles.
  const std::int64_t turns = ceil_div(count, device.compute_units / plan.cluster);
  return count == 0 ? 0 : ceil_div(count, turns) * plan.cluster;
}

}  // namespace warploom::kernel::sm90
