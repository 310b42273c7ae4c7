#include "warploom/kernel/tiles/pipeline.hpp"

#include <algorithm>
#include <utility>

#include "blocks/tiles/boxes.hpp"
#include "blocks/tiles/copier.hpp"
#include "core/require.hpp"

namespace warploom::kernel::tiles {
namespace {

using Kind = TileLayout::Kind;

/// Whether wgmma may read these tiles, behind the threads' backs.
bool feeds_warpgroups(const TileLayout& layout) {
  return layout.kind == Kind::boxed && target().capabilities.warpgroup_mma;
}

void run_once(Body& action) {
  if (action) std::exchange(action, nullptr)();
}

void read_ahead(const PipelineHooks& hooks, const std::vector<SharedTile>& tiles) {
  Stage stage(tiles, {});
  if (hooks.read_ahead) hooks.read_ahead(stage);
}

}  // namespace

void copy(const SharedTile& destination, const TileSource& source) {
  for (int plane = 0; plane < destination.layout.planes; ++plane)
    Copier(destination.layout, source, plane).start_copy(destination, 0, true);
  sm80::commit_copies();
  sm80::wait_for_copies(0);
  if (feeds_warpgroups(destination.layout)) sm90::fence_shared_accesses();
}

const SharedTile& Stage::operator[](int tile) {
  run_once(actions_.wait);
  return tiles_[tile];
}

void Stage::take_turn() {
  run_once(actions_.wait);
  run_once(actions_.take_turn);
}

void Stage::prefetch() {
  take_turn();
  run_once(actions_.prefetch);
}

void Stage::read_next() {
  prefetch();
  run_once(actions_.read_next);
}

Pipeline::Pipeline(std::vector<TileLayout> tiles, int stages, int least_bytes) : stages_(stages) {
  require(!tiles.empty() && stages >= 1 &&
              (stages <= 2 || (target().capabilities.async_copies && tiles[0].kind != Kind::widened)),
          "tiles: a pipeline needs a tile, and 1 or 2 stages unless it feeds a matrix unit with async_copies; got {} "
          "tiles in {} stages",
          tiles.size(), stages);
  const TileLayout first = tiles[0];
  for (TileLayout& tile : tiles) {
    require(tile.word() == first.word(), "tiles: one pipeline cannot hold both {} and {}", first.dtype, tile.dtype);
    require((tile.kind == first.kind || std::max(tile.kind, first.kind) == Kind::swizzled) &&
                (stages > 1 || tile.kind != Kind::boxed),
            "tiles: a pipeline's tiles must all be boxed or widened if one is, and boxed ones need 2 stages or more");
    if (tile.kind == Kind::widened) tile.abreast = stages;
    first_stage_.push_back(tile.kind == Kind::widened ? SharedTile::allocate(tile)
                                                      : SharedTile{tile, {}, 0, stage_bytes_});
    stage_bytes_ += tile.bytes();
  }
  bytes_ = first.kind == Kind::widened ? tiles[0].bytes() : std::max(stages * stage_bytes_, least_bytes);
  if (first.kind == Kind::widened) return;
  const Memory memory =
      shared_memory(first.word(), bytes_ / itemsize(first.word()), {.name = "stages", .alignment = first.alignment()});
  for (SharedTile& tile : first_stage_) tile.memory = memory;
}

std::vector<SharedTile> Pipeline::stage(const Expr& index) const {
  std::vector<SharedTile> tiles = first_stage_;
  for (SharedTile& tile : tiles) {
    const int step = tile.layout.kind == Kind::widened ? tile.layout.row_bytes() : stage_bytes_;
    tile.first_word = index * (step / itemsize(tile.layout.word()));
  }
  return tiles;
}

// There is no barrier among the steps, so that one warpgroup may multiply while another does other work. The last warp
// to be done with a stage refills it.
void Pipeline::run_by_tma(const Expr& steps, const std::vector<TileSource>& sources, const Consume& consume,
                          const PipelineHooks& hooks) const {
  // For each stage: an mbarrier of two words, and a count of the warps that have released it.
  constexpr int state_words = 4, count_word = 2;
  const Memory state = shared_memory(uint32, stages_ * state_words, {.name = "ring_state"});
  const auto full = [&](const Expr& index) { return sm90::advance(state.address(), index * (4 * state_words)); };
  const BoxCopier copier(sources);
  const auto fill = [&](const Expr& step, const Expr& index) { copier.start(stage(index), step, full(index)); };
  when(sm90::warp_index() == 0, [&] {
    when(sm90::elect_one(), [&] {
      for (int index = 0; index < stages_; ++index) {
        sm90::init_mbarrier(full(index), 1);
        state[index * state_words + count_word] = 0;
      }
      sm90::fence_shared_accesses();
      for (auto step : loop(0, min(steps, stages_), 1, {.unroll = 1})) fill(step, step);
    });
  });
  if (hooks.prepare) hooks.prepare();
  barrier();

  const int warps = workgroup_size() / 32;
  const RingCursor cursor(stages_);
  const auto await = [&](const Expr& step) {
    const auto wait = [&] { sm90::wait_for_phase(full(cursor.index()), cursor.parity()); };
    hooks.read_ahead ? void(when(step < steps, wait)) : wait();
    read_ahead(hooks, stage(cursor.index()));
  };
  if (hooks.read_ahead) await(0);
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    if (!hooks.read_ahead) await(step);
    const auto release_last = [&] {
      const Expr last = select(cursor.index() == 0, stages_ - 1, cursor.index() - 1), later = step + (stages_ - 1);
      when((step > 0) & (later < steps), [&] {
        when(sm90::elect_one(), [&] {
          const Expr earlier = state.atomic(Atomic::add, last * state_words + count_word, 1);
          when(earlier % warps == warps - 1, [&] { fill(later, last); });
        });
      });
    };
    const auto move_on = [&] {
      if (feeds_warpgroups(first_stage_[0].layout)) sm90::wgmma_wait(0);
      cursor.advance();
      if (hooks.read_ahead) await(step + 1);
    };
    Stage current(stage(cursor.index()), {.prefetch = release_last, .read_next = move_on});
    consume(step, current);
    current.read_next();
  }
  barrier();
  // A later run makes them anew.
  when(local_id() < stages_, [&] { sm90::invalidate_mbarrier(full(local_id())); });
  sm90::sync_warp();
}

void Pipeline::run(const Expr& steps, const std::vector<TileSource>& sources, const Consume& consume,
                   const PipelineHooks& hooks) const {
  require(sources.size() == first_stage_.size(), "tiles: the pipeline has {} tiles, but got {} sources",
          first_stage_.size(), sources.size());
  const TileLayout& first = first_stage_[0].layout;
  require(!hooks.read_ahead || stages_ > 1, "tiles: a pipeline of one stage cannot read ahead");
  if (first.kind == Kind::boxed &&
      std::ranges::all_of(sources, [](const TileSource& x) { return x.operand.boxes != nullptr; })) {
    return run_by_tma(steps, sources, consume, hooks);
  }

  if (hooks.prepare) hooks.prepare();
  std::vector<std::pair<std::size_t, Copier>> copiers;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const TileLayout& layout = first_stage_[i].layout;
    for (int plane = 0; plane < layout.planes; ++plane) copiers.emplace_back(i, Copier(layout, sources[i], plane));
  }

  if (target().capabilities.async_copies && stages_ > 1 && first.kind != Kind::widened) {
    // A group is committed even when empty, so that a fixed count of them is always ahead.
    const auto fill = [&](const Expr& step, const Expr& index) {
      const auto start = [&, into = stage(index)](const Expr& wanted) {
        for (const auto& [tile, copier] : copiers) copier.start_copy(into[tile], step, wanted);
      };
      if (hooks.predicates_copies && sources[0].operand.chunks.is_strided) {
        start(step < steps);
      } else {
        when(step < steps, [&] { start(true); });
      }
      sm80::commit_copies();
    };
    for (int step = 0; step < stages_ - 1; ++step) fill(step, step);
    const Var<int> index(0, "stage");
    const auto await = [&] {
      sm80::wait_for_copies(stages_ - 2);
      if (feeds_warpgroups(first)) sm90::fence_shared_accesses();
      barrier();
      read_ahead(hooks, stage(index));
    };
    if (hooks.read_ahead) await();
    for (auto step : loop(0, steps, 1, {.unroll = 1})) {
      if (!hooks.read_ahead) await();
      const auto refill_last = [&] { fill(step + (stages_ - 1), select(index == 0, stages_ - 1, index - 1)); };
      const auto move_on = [&] {
        if (feeds_warpgroups(first)) sm90::wgmma_wait(0);
        index = select(index == stages_ - 1, 0, index + 1);
        if (hooks.read_ahead) await();
      };
      Stage current(stage(index), {.prefetch = refill_last, .read_next = move_on});
      consume(step, current);
      current.read_next();
    }
    return barrier();
  }

  // Starts to fetch a step's tiles, and returns what puts them in their stage. Those of the step after the last go
  // unused.
  const auto fetch = [&](const Expr& step) -> Body {
    std::vector<std::vector<Copier::Fetched>> fetched;
    for (const auto& [tile, copier] : copiers) fetched.push_back(copier.fetch(step));
    return [&, fetched, into = stage(step & (stages_ - 1))] {
      for (std::size_t i = 0; i < copiers.size(); ++i) copiers[i].second.put(into[copiers[i].first], fetched[i]);
      barrier();
      read_ahead(hooks, into);
    };
  };
  fetch(constant(0, int32))();
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    const Body put = fetch(step + 1);
    const auto move_on = [&] {
      if (stages_ == 1) barrier();
      put();
    };
    Stage current(stage(step & (stages_ - 1)), {.read_next = move_on});
    consume(step, current);
    current.read_next();
  }
  // A later run's first stores must not overtake that last read.
  if (hooks.read_ahead) barrier();
}

}  // namespace warploom::kernel::tiles
