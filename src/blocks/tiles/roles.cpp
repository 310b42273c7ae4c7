#include "blocks/tiles/roles.hpp"

#include "core/require.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel::tiles {

using Turns = Roles::Turns;

RoleRing::RoleRing(const LoopPlan& plan, const Roles& roles) : plan_(plan), roles_(roles) {
  require<Unsupported>(target().capabilities.warpgroup_mma, "tiles: {} cannot run a plan with roles", target().name);
  require(roles_.turns == Turns::none || plan.consumer_warps() == 8, "tiles: only two consumers can take turns");
  require(plan.stages >= 2, "tiles: a plan with roles needs 2 stages or more; got {}", plan.stages);
  set_resident_workgroups(1);
  if (plan.cluster() > 1) set_cluster_size(plan.cluster());
  const DType word = plan.b.word();
  ring_ = shared_memory(word, plan.shared_bytes(target()) / itemsize(word), {.name = "ring", .alignment = 1024});
}

std::vector<SharedTile> RoleRing::stage() const {
  const Expr first_word = cursor_->index() * (plan_.stage_bytes() / itemsize(ring_.dtype()));
  return {{plan_.a, ring_, first_word}, {plan_.b, ring_, first_word, plan_.a.bytes()}};
}

// After the stages come two mbarriers for each: one says that it is full, and one that it is empty. Two more follow for
// the consumers' turns.
Expr RoleRing::full_mbarrier(const Expr& stage) const {
  return sm90::advance(ring_.address(), plan_.stages * plan_.stage_bytes() + stage * 16);
}

Expr RoleRing::turn_mbarrier(const Expr& consumer) const {
  return sm90::advance(full_mbarrier(plan_.stages), consumer * 8);
}

void RoleRing::run(const Body& produce, const std::function<void(const Expr&)>& consume,
                   const std::function<void(const Expr&)>& assist) {
  when(local_id() < plan_.stages, [&] {
    sm90::init_mbarrier(full_mbarrier(local_id()), 1);
    sm90::init_mbarrier(full_mbarrier(local_id()) + 8, plan_.sums.subgroups() * plan_.cluster());
  });
  if (roles_.turns == Turns::tiles)
    when(local_id() < 2, [&] { sm90::init_mbarrier(turn_mbarrier(local_id()), plan_.sums.subgroups()); });
  sm90::publish_mbarriers(plan_.cluster());
  sm90::await_earlier_kernels();

  const auto run_producer = [&] {
    cursor_ = std::make_unique<RingCursor>(plan_.stages);
    produce();
    // A workgroup may not end while the others in its cluster can still arrive on its mbarriers.
    if (plan_.cluster() > 1) fill(plan_.stages, {});
  };
  const auto run_assistant = [&] {
    assist(local_id() - 32 * (plan_.consumer_warps() + 1));
    sm80::wait_for_all_copies();
  };
  // Three warpgroups start with 168 registers a thread, and four with 128.
  const int consumers = plan_.consumer_warps() / 4;
  const bool is_busy = roles_.busy_producer;
  const Expr warp = sm90::warp_index();
  when(warp >= plan_.consumer_warps(), [&] {
    if (consumers > 1) sm90::shrink_registers(consumers == 3 ? 32 : is_busy ? 88 : 40);
    when(warp == plan_.consumer_warps(), [&] { when(sm90::elect_one(), run_producer); });
    if (assist) when(warp > plan_.consumer_warps(), run_assistant);
  }).otherwise([&] {
    if (consumers > 1) sm90::grow_registers(consumers == 3 ? 160 : is_busy ? 208 : 232);
    cursor_ = std::make_unique<RingCursor>(plan_.stages);
    passed_ = std::make_unique<Var<int>>(0, "passed");
    consumer_ = warp >> 2;
    if (roles_.turns == Turns::halves || roles_.turns == Turns::steps)
      named_turns_ = std::make_unique<sm90::Turns>(warp);
    consume(warp);
    if (named_turns_) named_turns_->finish();
  });
}

void RoleRing::fill(const Expr& steps, const std::vector<TileSource>& sources) const {
  const BoxCopier copier(sources);
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    const Expr full = full_mbarrier(cursor_->index());
    sm90::wait_for_phase(full + 8, cursor_->parity() ^ 1);
    if (!sources.empty()) copier.start(stage(), step, full);
    cursor_->advance();
  }
}

void RoleRing::in_turn(const Expr& steps, const Body& work) const {
  if (roles_.turns != Turns::tiles) return work();
  when((*passed_ & 1) == consumer_, [&] {
    // Without this wait, a stage that was filled laps ago would pass for this tile's.
    sm90::wait_for_phase(turn_mbarrier(consumer_), ((*passed_ + 3) >> 1) & 1);
    work();
  }).otherwise([&] { cursor_->skip(steps); });
  *passed_ += 1;
}

void RoleRing::release_if(const Expr& condition, const Expr& empty) const {
  when(condition & (sm90::lane_index() < plan_.cluster()),
       [&] { plan_.cluster() == 1 ? sm90::arrive(empty) : sm90::arrive_in_cluster(empty, sm90::lane_index()); });
}

void RoleRing::consume(const Expr& steps, const ConsumeAndRelease& consume, const Body& finish) const {
  // One step's products are then always in flight, so a stage is released during the step after it.
  const bool overlaps = plan_.sums.by_warpgroups && !plan_.adds_steps;
  if (roles_.turns == Turns::halves) named_turns_->take();
  const Var previous(full_mbarrier(0), "previous");
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    const Expr full = full_mbarrier(cursor_->index()), empty = full + 8;
    Stage::Actions actions{[&] {
      sm90::wait_for_phase(full, cursor_->parity());
      cursor_->advance();
    }};
    if (overlaps) {
      actions.prefetch = [&] {
        if (roles_.turns == Turns::tiles)
          when((step == steps - 1) & (sm90::lane_index() == 0), [&] { sm90::arrive(turn_mbarrier(consumer_ ^ 1)); });
        sm90::wgmma_wait(1);
        release_if(step > 0, previous);
        previous = empty;
      };
    } else if (roles_.turns == Turns::steps) {
      actions.take_turn = [&] { named_turns_->take(); };
      actions.prefetch = [&] { named_turns_->pass(); };
    }
    Stage current(stage(), actions);
    consume(step, current, [&] {
      if (overlaps) return;
      if (!plan_.sums.by_warpgroups) {
        // TMA is not ordered after loads that are still in flight, and zeros past an edge reach the stage at once.
        sm90::fence_shared_accesses();
        sm90::sync_warp();
      }
      release_if(true, empty);
    });
  }
  finish();
  if (overlaps) release_if(true, previous);
  if (roles_.turns == Turns::halves) named_turns_->pass();
}

}  // namespace warploom::kernel::tiles
