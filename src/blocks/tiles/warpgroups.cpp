#include "blocks/tiles/warpgroups.hpp"

#include <utility>

namespace warploom::kernel::tiles {
namespace {

constexpr int slab_row_bytes = 128;
constexpr int state_words = BoxRing::bytes_per_stage / 4, count_word = 2;

Expr address_of(const SharedTile& tile) { return sm90::advance(tile.memory.address(), tile.first_word * 4); }

/// Of an element at the start of a chunk, in a row that the swizzle leaves in order.
int offset_of(const TileLayout& layout, int line, int k) {
  const auto [row, element] = layout.along == Along::k ? std::pair(line, k) : std::pair(k, line);
  return (element / box_side * layout.row_count() + row) * slab_row_bytes + element % box_side * 2;
}

}  // namespace

sm90::SharedOperand warpgroup_operand(const SharedTile& tile, const Expr& first_box, int k) {
  const TileLayout& layout = tile.layout;
  const int box_bytes = offset_of(layout, box_side, 0);
  return {sm90::advance(address_of(tile), first_box * box_bytes), offset_of(layout, 0, k), slab_row_bytes,
          layout.along == Along::k ? 0 : box_bytes};
}

BoxRing::BoxRing(int stages, const Expr& steps, const std::vector<TileSource>& sources,
                 std::function<Stage(const Expr&)> stage)
    : stages_(stages),
      steps_(steps),
      sources_(sources),
      stage_(std::move(stage)),
      state_(shared_memory(uint32, stages * state_words, {.name = "ring_state"})) {
  when(sm90::warp_index() == 0, [&] {
    when(sm90::elect_one(), [&] {
      for (int index = 0; index < stages; ++index) {
        sm90::init_mbarrier(mbarrier(index), 1);
        state_[index * state_words + count_word] = 0;
      }
      sm90::fence_shared_accesses();
      for (auto step : loop(0, min(steps, stages), 1, {.unroll = 1})) fill(step, step);
    });
  });
}

Expr BoxRing::mbarrier(const Expr& index) const { return sm90::advance(state_.address(), index * bytes_per_stage); }

void BoxRing::fill(const Expr& step, const Expr& index) const {
  const Stage stage = stage_(index);
  const int count = static_cast<int>(sources_.size());
  int bytes = 0;
  for (int i = 0; i < count; ++i) bytes += stage[i].layout.bytes();
  sm90::arrive_expecting(mbarrier(index), bytes);
  for (int i = 0; i < count; ++i) {
    const TileLayout& layout = stage[i].layout;
    const TileSource& source = sources_[i];
    for (int line = 0; line < layout.lines; line += box_side) {
      for (int k = 0; k < layout.depth; k += box_side) {
        const auto [map, coordinates] =
            source.operand.box(source.first_line + line, source.first_k + step * layout.depth + k);
        sm90::tma_load(sm90::advance(address_of(stage[i]), offset_of(layout, line, k)), map, coordinates,
                       mbarrier(index));
      }
    }
  }
}

void BoxRing::run(const std::function<void(const Expr&, const Expr&, const Body&)>& consume) const {
  const int warps = workgroup_size() / 32;
  const Var<int> index(0, "stage"), parity(0, "parity");
  for (auto step : loop(0, steps_, 1, {.unroll = 1})) {
    sm90::wait_for_phase(mbarrier(index), parity);
    consume(step, index, [&] {
      const Expr last = select(index == 0, stages_ - 1, index - 1), later = step + (stages_ - 1);
      when((step > 0) & (later < steps_), [&] {
        when(sm90::elect_one(), [&] {
          const Expr earlier = state_.atomic(Atomic::add, last * state_words + count_word, 1);
          when(earlier % warps == warps - 1, [&] { fill(later, last); });
        });
      });
    });
    sm90::wgmma_wait(0);
    const Expr wraps = index == stages_ - 1;
    parity = select(wraps, parity ^ 1, parity);
    index = select(wraps, 0, index + 1);
  }
  barrier();
  // A later run makes them anew.
  when(local_id() < stages_, [&] { sm90::invalidate_mbarrier(mbarrier(local_id())); });
  sm90::sync_warp();
}

}  // namespace warploom::kernel::tiles
