#include "blocks/sm90/main_loop.hpp"

#include <algorithm>

namespace warploom::kernel::sm90 {
namespace {

constexpr int wgmma_depth_bytes = 32;

// After the stages come two mbarriers for each: one says that it is full, and one that it is empty.
Expr full_mbarrier_of(const LoopPlan& plan, const Expr& ring, const Expr& stage) {
  return advance(ring, plan.stages * plan.stage_bytes() + stage * 16);
}

/// The `slice`th 32 bytes of k in one plane of a tile, from its line `first_line` on.
SharedOperand slice_of(const OperandTile& tile, const Expr& address, int first_line, int plane, int slice) {
  const int start = plane * tile.plane_bytes() + first_line * tile.depth * itemsize(tile.dtype);
  if (tile.along == matrix::Along::k) return {address, start + slice * wgmma_depth_bytes, tile.swizzle_bytes()};
  return {address, start + slice * 16 * 128, 128, tile.depth * 128};
}

int blocks_per_warp(const LoopPlan& plan) { return plan.tile.rows / (16 * plan.consumer_warps()); }

}  // namespace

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

void Producer::load(const Expr& steps, const std::function<void(const Expr&, const Stage&)>& copy) const {
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    wait_for_phase(cursor_.empty_mbarrier(), cursor_.parity() ^ 1);
    copy(step, cursor_.stage());
    cursor_.advance();
  }
}

Consumer::Consumer(const LoopPlan& plan, const Memory& ring, const Expr& warp)
    : plan_(plan), cursor_(plan, ring), warp_(warp), sums_(make_vars(plan.sums_per_thread(), 0.0f, "sum")) {}

Expr Consumer::first_row(int block) const {
  return (warp_ >> 2) * (64 * blocks_per_warp(plan_)) + (warp_ & 3) * 16 + block * 64;
}

void Consumer::start_products(const Expr& keep) const {
  const Stage stage = cursor_.stage();
  const int row_bytes = plan_.tile.depth * itemsize(plan_.dtype);
  const int blocks = blocks_per_warp(plan_);
  const int sums_per_block = plan_.tile.columns / 2;
  const Expr own_rows = advance(stage.a, (warp_ >> 2) * (64 * blocks * row_bytes));

  wait_for_phase(stage.full, cursor_.parity());
  wgmma_fence();
  bool first = true;
  // The smallest products come first, so that truncation against the largest happens as seldom as it can.
  for (int order = plan_.planes - 1; order >= 0; --order) {
    for (int plane = 0; plane <= order; ++plane) {
      for (int slice = 0; slice < row_bytes / wgmma_depth_bytes; ++slice) {
        for (int block = 0; block < blocks; ++block) {
          wgmma(plan_.dtype, std::span(sums_).subspan(block * sums_per_block, sums_per_block),
                slice_of(plan_.a_tile(), own_rows, 64 * block, plane, slice),
                slice_of(plan_.b_tile(), stage.b, 0, order - plane, slice), first ? keep : Expr(1));
        }
        first = false;
      }
    }
  }
  wgmma_commit();
}

void Consumer::release(const Expr& empty_mbarrier) const {
  when(lane_index() < plan_.cluster, [&] {
    if (plan_.cluster == 1) {
      arrive(empty_mbarrier);
    } else {
      arrive_in_cluster(empty_mbarrier, lane_index());
    }
  });
}

matrix::Accumulators Consumer::multiply(const Expr& steps, const Chores& chores) const {
  const auto do_chores = [&](const Expr& step) {
    if (chores.count == 0) return;
    when(step < chores.count, [&] {
      for (int i = 0; i < chores.count; ++i) when(min(steps - 1, i) == step, [&] { chores.run(i); });
    });
  };

  Exprs sums;
  if (plan_.planes == 1) {
    // One step's products are always in flight, so a stage is released during the step after it.
    const Var previous(cursor_.empty_mbarrier(), "previous");
    for (auto step : loop(0, steps, 1, {.unroll = 1})) {
      start_products(step);
      wgmma_wait(1);
      when(step > 0, [&] { release(previous); });
      previous = cursor_.empty_mbarrier();
      cursor_.advance();
      do_chores(step);
    }
    wgmma_wait(0, sums_);
    release(previous);
    sums = read(sums_);
  } else {
    // While one consumer adds, the other keeps the tensor cores busy.
    const Vars totals = make_vars(plan_.sums_per_thread(), 0.0f, "total");
    for (auto step : loop(0, steps, 1, {.unroll = 1})) {
      start_products(0);
      do_chores(step);
      wgmma_wait(0, sums_);
      release(cursor_.empty_mbarrier());
      cursor_.advance();
      for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += sums_[i];
    }
    sums = read(totals);
  }

  matrix::Accumulators result{.run = 2};
  const int columns = plan_.tile.columns / 4;
  for (int j = 0; j < columns; ++j) result.columns.push_back((lane_index() & 3) * 2 + (j / 2 * 8 + j % 2));
  for (int i = 0; i < 2 * blocks_per_warp(plan_); ++i) {
    result.rows.push_back(first_row(i / 2) + (lane_index() >> 2) + i % 2 * 8);
    for (int j = 0; j < columns; ++j)
      result.values.push_back(sums[i / 2 * 2 * columns + j / 2 * 4 + i % 2 * 2 + j % 2]);
  }
  return result;
}

MainLoop::MainLoop(const LoopPlan& plan) : plan_(plan) {
  set_workgroup_size(32 * plan.consumer_warps() + 128);
  set_resident_workgroups(1);
  if (plan.cluster > 1) set_cluster_size(plan.cluster);
  ring_ = shared_memory(uint32, plan.shared_bytes() / 4, {.name = "ring", .alignment = 1024});
}

void MainLoop::run(const std::function<void(const Producer&)>& produce,
                   const std::function<void(const Consumer&)>& consume) const {
  when(local_id() < plan_.stages, [&] {
    const Expr full = full_mbarrier_of(plan_, ring_.address(), local_id());
    init_mbarrier(full, plan_.loading_threads);
    init_mbarrier(full + 8, plan_.consumer_warps() * plan_.cluster);
  });
  publish_mbarriers(plan_.cluster);
  await_earlier_kernels();

  const auto run_producer = [&] {
    const Producer producer(plan_, ring_);
    produce(producer);
    // A workgroup may not end while the others in its cluster can still arrive on its mbarriers.
    if (plan_.cluster > 1) producer.load(plan_.stages, [](const Expr&, const Stage&) {});
  };
  // Three warpgroups start with 168 registers a thread.
  const bool trades_registers = plan_.consumer_warps() == 8;
  const bool one_loader = plan_.loading_threads == 1;
  const Expr warp = warp_index();
  when(warp >= plan_.consumer_warps(), [&] {
    if (trades_registers) shrink_registers(one_loader ? 40 : 88);
    if (one_loader) {
      when(warp == plan_.consumer_warps(), [&] { when(elect_one(), run_producer); });
    } else {
      run_producer();
    }
  }).otherwise([&] {
    if (trades_registers) grow_registers(one_loader ? 232 : 208);
    consume(Consumer(plan_, ring_, warp));
  });
}

Loop resident_tiles(const LoopPlan& plan, const Expr& count) {
  return loop(group_id() / plan.cluster, count, group_count() / plan.cluster, {.unroll = 1});
}

std::int64_t resident_workgroups(const LoopPlan& plan, const DeviceInfo& device, std::int64_t count) {
  return std::min<std::int64_t>(count, device.compute_units / plan.cluster) * plan.cluster;
}

}  // namespace warploom::kernel::sm90
