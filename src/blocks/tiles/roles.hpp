#pragma once

#include <memory>

#include "blocks/sm90/turns.hpp"
#include "blocks/tiles/boxes.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"

namespace warploom::kernel::tiles {

/// The pipeline of a plan with Roles. Its ring lasts across tiles, so both roles must walk the same tiles and steps.
class RoleRing {
 public:
  /// Sets the cluster's size, and takes the shared memory.
  RoleRing(const LoopPlan& plan, const Roles& roles);

  /// Traces each role.
  void run(const Body& produce, const std::function<void(const Expr& warp)>& consume,
           const std::function<void(const Expr& thread)>& assist);

  /// For the producer: fills a stage for each step, once it is free.
  void fill(const Expr& steps, const std::vector<TileSource>& sources) const;

  // The rest is for consumers.

  /// Runs `work`, which multiplies one tile of `steps` and finishes it, unless that tile is the other consumer's.
  void in_turn(const Expr& steps, const Body& work) const;
  /// It must call the stage's `prefetch`, and then `release` once it has read its sums, if it does so in each step.
  using ConsumeAndRelease = std::function<void(const Expr& step, Stage& stage, const Body& release)>;
  /// Runs `consume` for each step, and then `finish`, which must wait for the products.
  void consume(const Expr& steps, const ConsumeAndRelease& consume, const Body& finish) const;

 private:
  std::vector<SharedTile> stage() const;
  Expr full_mbarrier(const Expr& stage) const;
  /// On which a consumer is told that its turn has come.
  Expr turn_mbarrier(const Expr& consumer) const;
  void release_if(const Expr& condition, const Expr& empty) const;

  const LoopPlan& plan_;
  Roles roles_;
  Memory ring_;
  // These are of the role that is being traced.
  std::unique_ptr<RingCursor> cursor_;
  std::unique_ptr<sm90::Turns> named_turns_;
  /// 0 or 1, for ping-pong.
  Expr consumer_;
  /// The tiles that both consumers have passed.
  std::unique_ptr<Var<int>> passed_;
};

}  // namespace warploom::kernel::tiles
