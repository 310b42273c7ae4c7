#include "warploom/kernel/tiles/main_loop.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "blocks/tiles/roles.hpp"
#include "blocks/variables.hpp"
#include "core/require.hpp"

namespace warploom::kernel::tiles {
namespace {

/// One step's loads and products. Warpgroups start them all at once, and other units take a slice of k at a time.
class Step {
 public:
  Step(const LoopPlan& plan, const Sums& sums)
      : plan_(plan),
        sums_(sums),
        slice_(plan.sums.unit.on(target()).depth),
        batch_(plan.sums.by_warpgroups ? plan.depth() : slice_) {}

  /// Holds a stage's first operands until its step.
  void read_ahead(Stage& stage) {
    first_ = load(stage, 0);
    Exprs registers;
    for_each_register(first_, [&](Expr& value) { registers.push_back(value); });
    if (!held_.empty()) return assign(held_, registers);
    for (const Expr& value : registers) held_.emplace_back(value, "ahead");
  }

  void multiply(Stage& stage, const Accumulate& accumulate) const {
    Operands next = first_;
    auto held = held_.begin();
    for_each_register(next, [&](Expr& value) { value = *held++; });
    for (int k = 0; k < plan_.depth(); k += batch_) {
      const Operands now = plan_.reads_ahead ? next : load(stage, k);
      if (plan_.reads_ahead && k + batch_ < plan_.depth()) {
        next = load(stage, k + batch_);
      } else if (plan_.reads_ahead) {
        stage.read_next();
      }
      stage.take_turn();
      sums_.mma(now[0], now[1], accumulate);
      stage.prefetch();
    }
  }

 private:
  using Operands = std::array<Planes, 2>;

  Operands load(Stage& stage, int first_k) const {
    Planes a(plan_.planes()), b(plan_.planes());
    for (int plane = 0; plane < plan_.planes(); ++plane) {
      for (int k = first_k; k < first_k + batch_; k += slice_) {
        b[plane].push_back(sums_.load_b(stage[1].plane(plane), k));
        a[plane].push_back(sums_.load_a(stage[0].plane(plane), k));
      }
    }
    return {a, b};
  }

  static void for_each_register(Operands& operands, const std::function<void(Expr&)>& visit) {
    for (Planes& planes : operands) {
      for (std::vector<Operand>& slices : planes) {
        for (Operand& slice : slices) {
          for (Exprs& block : slice.blocks) std::ranges::for_each(block, visit);
        }
      }
    }
  }

  const LoopPlan& plan_;
  const Sums& sums_;
  int slice_, batch_;
  Operands first_;
  Vars held_;
};

void do_pieces(const std::vector<DeferredWork>& deferred, const Expr& step, const Expr& steps) {
  for (const DeferredWork& work : deferred) {
    if (work.pieces == 0) continue;
    when(step < work.pieces, [&] {
      for (int i = 0; i < work.pieces; ++i) when(min(steps - 1, i) == step, [&] { work.run(i); });
    });
  }
}

void add_to(const Vars& totals, const Exprs& terms) {
  for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += terms[i];
}

}  // namespace

struct MainLoop::State {
  LoopPlan plan;
  /// One of these two.
  std::unique_ptr<const Pipeline> pipeline{};
  std::unique_ptr<RoleRing> ring{};
  bool is_producer = false;
  /// A consumer's.
  std::unique_ptr<const Sums> sums{};
  Expr warp{};
  std::vector<DeferredWork> deferred{};
  int multiplies = 0;
};

MainLoop::MainLoop(const LoopPlan& plan) : state_(std::make_shared<State>(State{plan})) {
  require(!plan.reads_ahead ||
              (!plan.roles && !plan.sums.by_warpgroups && plan.sums.unit.on(target()).kind != MatrixUnit::Kind::opaque),
          "tiles: only a plan without roles, whose unit takes its operands from registers, can read ahead");
  set_workgroup_size(plan.threads(target()));
  if (plan.roles) {
    state_->ring = std::make_unique<RoleRing>(state_->plan, *plan.roles);
  } else {
    state_->pipeline =
        std::make_unique<Pipeline>(std::vector{plan.a, plan.b}, plan.stages, plan.sums.staging_bytes(target()));
  }
}

const LoopPlan& MainLoop::plan() const { return state_->plan; }
bool MainLoop::is_producer() const { return state_->is_producer; }
const Expr& MainLoop::warp() const { return state_->warp; }

void MainLoop::defer(DeferredWork work) const {
  require(state_->ring != nullptr, "tiles: only a plan with roles can defer work");
  state_->deferred.push_back(std::move(work));
}

const Sums& MainLoop::sums() const {
  require(state_->sums != nullptr, "tiles: a plan with roles multiplies only inside for_each_tile or for_each_task");
  return *state_->sums;
}

void MainLoop::for_each_task(const Expr& count, const std::function<void(const Expr&)>& work,
                             const Assist& assist) const {
  require(!state_->plan.is_ping_pong(), "tiles: a plan with ping-pong runs only in for_each_tile");
  run_tasks(count, work, assist);
}

void MainLoop::run_tasks(const Expr& count, const std::function<void(const Expr&)>& work, const Assist& assist) const {
  State& state = *state_;
  if (!state.ring) {
    require(!assist, "tiles: only a plan with roles has threads that can assist");
    sm90::await_earlier_kernels();
    return work(group_id());
  }
  const auto each_task = [&, cluster = state.plan.cluster()](const std::function<void(const Expr&)>& body) {
    for (auto task : loop(group_id() / cluster, count, group_count() / cluster, {.unroll = 1})) body(task);
  };
  const auto produce = [&] {
    state.is_producer = true;
    each_task(work);
    state.is_producer = false;
  };
  const auto consume = [&](const Expr& warp) {
    state.warp = warp;
    state.sums = std::make_unique<Sums>(state.plan.sums, std::nullopt, state.plan.is_ping_pong() ? warp & 3 : warp);
    each_task(work);
    require(!state.plan.is_ping_pong() || state.multiplies == 1, "tiles: with ping-pong, a tile is multiplied once");
    for (const DeferredWork& deferred : state.deferred) {
      if (deferred.finish) deferred.finish();
    }
  };
  const std::function<void(const Expr&)> assist_each = [&](const Expr& thread) {
    each_task([&](const Expr& task) { assist(task, thread); });
  };
  state.ring->run(produce, consume, assist ? assist_each : nullptr);
}

void MainLoop::for_each_tile(const matrix::TileGrid& grid, const std::function<void(const matrix::Tile&)>& work) const {
  const LoopPlan& plan = state_->plan;
  const auto run_tile = [&](const Expr& task) {
    matrix::Tile tile = grid.tile(task);
    if (plan.roles && plan.roles->walks_across) std::swap(tile.row, tile.column);
    if (plan.sharers(Side::b) > 1) tile.row = tile.row + (group_id() & 1) * plan.sums.rows;
    if (plan.sharers(Side::a) > 1) tile.column = tile.column + (group_id() & 1) * plan.sums.columns;
    if (!state_->ring || is_producer()) return work(tile);
    state_->ring->in_turn(tile.steps, [&] { work(tile); });
  };
  run_tasks(grid.tile_count(), run_tile, {});
}

Fragment MainLoop::multiply(const matrix::Tile& tile, const GlobalTile& a, const GlobalTile& b,
                            const StepHooks& hooks) const {
  const LoopPlan& plan = state_->plan;
  const RoleRing* ring = state_->ring.get();
  const Pipeline* pipeline = state_->pipeline.get();
  const Expr first_k = tile.first_step * plan.depth();
  const std::vector<TileSource> sources{{a, tile.row, first_k},
                                        {b, plan.b.complex ? tile.column >> 1 : tile.column, first_k}};
  if (is_producer()) {
    require((a.boxes || plan.a.planes == 0) && b.boxes, "tiles: a plan with roles needs operands that have boxes");
    ring->fill(tile.steps, sources);
    return {};
  }

  ++state_->multiplies;
  std::optional<Sums> own;
  const Sums& sums = ring ? this->sums() : own.emplace(plan.sums, Sums::Staging{pipeline->memory(), pipeline->bytes()});
  // wgmma ignores the last tile's sums. But unless they are cleared, the compiler keeps them through the epilogue.
  if (ring && (!plan.sums.by_warpgroups || plan.is_ping_pong() || plan.sums_per_thread() > 128)) sums.clear();
  const Expr zero = constant(0, plan.sums.unit.on(target()).sum_dtype);
  const Vars totals = make_vars(plan.adds_steps ? sums.slot_count() : 0, zero, "total");
  const Vars groups = make_vars(plan.group_steps > 0 ? sums.slot_count() : 0, zero, "groups");
  const auto running = [&]() -> const Vars& { return plan.adds_steps ? totals : sums.slots(); };
  Step plain_step(plan, sums);

  const auto consume = [&](const Expr& step, Stage& stage, const Body& release) {
    if (plan.sums.by_warpgroups && (ring || plan.adds_steps)) {
      sums.overwrite_unless(plan.adds_steps ? Expr(0) : step);
    } else if (plan.adds_steps) {
      sums.clear();
    }
    hooks.products ? hooks.products(sums, stage) : plain_step.multiply(stage, hooks.accumulate);
    stage.prefetch();
    // Until its products are done, a hook's registers belong to wgmma.
    if (!hooks.products) do_pieces(state_->deferred, step, tile.steps);
    const Exprs done = plan.adds_steps ? read(sums.slots()) : Exprs();
    release();
    add_to(totals, done);
    if (hooks.products) do_pieces(state_->deferred, step, tile.steps);
    if (groups.empty()) return;
    when(((step + 1) & (plan.group_steps - 1)) == 0, [&] {
      add_to(groups, read(running()));
      assign(running(), Exprs(groups.size(), zero));
    });
  };
  Exprs values;
  const auto finish = [&] {
    values = read(running());
    for (std::size_t i = 0; i < groups.size(); ++i) values[i] = values[i] + groups[i];
  };
  if (ring) {
    ring->consume(tile.steps, consume, finish);
  } else {
    PipelineHooks more{.predicates_copies = plan.predicates_copies};
    if (plan.reads_ahead) more.read_ahead = [&](Stage& stage) { plain_step.read_ahead(stage); };
    pipeline->run(tile.steps, sources, [&](const Expr& step, Stage& stage) { consume(step, stage, [] {}); }, more);
    finish();
  }
  return ring || plan.adds_steps || !groups.empty() ? sums.values(values) : sums.values();
}

}  // namespace warploom::kernel::tiles
