#include "blocks/sm90/main_loop.hpp"

namespace warploom::kernel::sm90 {
namespace {

constexpr int wgmma_depth_bytes = 32;

/// The `slice`th 32 bytes of k in one plane of a tile, from its line `first_line` on.
SharedOperand slice_of(const OperandTile& tile, const Expr& address, int first_line, int plane, int slice) {
  const int start = plane * tile.plane_bytes() + first_line * tile.depth * itemsize(tile.dtype);
  if (tile.along == matrix::Along::k) return {address, start + slice * wgmma_depth_bytes, tile.swizzle_bytes()};
  return {address, start + slice * 16 * 128, 128, tile.depth * 128};
}

int blocks_per_warp(const LoopPlan& plan) { return plan.tile.rows / (16 * plan.tile_warps()); }

/// The four words that wgmma takes of 16 rows, from `offset` bytes into each.
Exprs fragment(const Expr& row, int offset) { return settled(sm80::load_matrices(advance(row, offset), false)); }

void do_chores(const Chores& chores, const Expr& step, const Expr& steps) {
  if (chores.count == 0) return;
  when(step < chores.count, [&] {
    for (int i = 0; i < chores.count; ++i) when(min(steps - 1, i) == step, [&] { chores.run(i); });
  });
}

}  // namespace

Consumer::Consumer(const LoopPlan& plan, const Memory& ring, const Expr& warp)
    : plan_(plan),
      cursor_(plan, ring),
      warp_(warp),
      sums_(make_vars(plan.sums_per_thread(), constant(0, compute_dtype(plan.dtype)), "sum")),
      turn_(0, "turn") {}

Expr Consumer::warpgroup() const { return plan_.alternates ? Expr(0) : warp_ >> 2; }

void Consumer::in_turn(const Expr& steps, const std::function<void()>& work) const {
  // wgmma ignores the sums at first, but the compiler would keep the last tile's for it, through all of the epilogue.
  const auto forget_sums = [&] {
    for (const Var<>& sum : sums_) sum = constant(0, sum.dtype());
  };
  if (!plan_.alternates) {
    if (sums_.size() > 128) forget_sums();
    return work();
  }
  when((turn_ & 1) == warp_ >> 2, [&] {
    forget_sums();
    // Without this wait, a stage that was filled laps ago would pass for this tile's.
    wait_for_phase(cursor_.turn_mbarrier(warp_ >> 2), ((turn_ + 3) >> 1) & 1);
    work();
  }).otherwise([&] { cursor_.skip(steps); });
  turn_ += 1;
}

Expr Consumer::first_row(int block) const {
  return warpgroup() * (64 * blocks_per_warp(plan_)) + (warp_ & 3) * 16 + block * 64;
}

std::vector<std::vector<Exprs>> Consumer::split_a(const Expr& address) const {
  const OperandTile tile = plan_.a_tile();
  const Expr row = first_row(0) + (lane_index() >> 2);
  std::vector<std::vector<Exprs>> words(plan_.planes, std::vector<Exprs>(tile.depth / 16));
  for (int first_k = 0; first_k < tile.depth; first_k += 8) {
    const Expr k = (lane_index() & 3) * 2 + first_k;
    for (const int more_rows : {0, 8}) {
      const auto at = [&](const Expr& own_k) { return advance(address, tile.offset(row, own_k, more_rows)); };
      Exprs pair = tile.along == matrix::Along::k || tile.complex
                       ? sm80::load_shared_pair(at(k))
                       : Exprs{sm80::load_shared(at(k), float32), sm80::load_shared(at(k + 1), float32)};
      for (std::vector<Exprs>& plane : words) {
        const Expr word = pack_halves(pair[0], pair[1], plan_.dtype);
        plane[first_k / 16].push_back(word);
        for (int half = 0; half < 2; ++half) pair[half] = pair[half] - unpack_half(word, half, plan_.dtype);
      }
    }
  }
  // All of them must be ready before the first wgmma starts.
  for (std::vector<Exprs>& plane : words) {
    for (Exprs& slice : plane) slice = settled(slice);
  }
  return words;
}

void Consumer::start_products(const Expr& keep) const {
  const Stage stage = cursor_.stage();
  const int row_bytes = plan_.tile.depth * itemsize(plan_.dtype);
  const int blocks = blocks_per_warp(plan_);
  const int sums_per_block = plan_.tile.columns / 2;
  const Expr own_rows = advance(stage.a, warpgroup() * (64 * blocks * row_bytes));

  wait_for_phase(stage.full, cursor_.parity());
  const auto a_words = plan_.splits_a ? split_a(stage.a) : std::vector<std::vector<Exprs>>();
  wgmma_fence();
  Expr keeps = keep;
  // The smallest products come first, so that truncation against the largest happens as seldom as it can.
  for (int order = plan_.planes - 1; order >= 0; --order) {
    for (int plane = 0; plane <= order; ++plane) {
      for (int slice = 0; slice < row_bytes / wgmma_depth_bytes; ++slice, keeps = 1) {
        const SharedOperand b = slice_of(plan_.b_tile(), stage.b, 0, order - plane, slice);
        for (int block = 0; block < blocks; ++block) {
          const auto sums = std::span(sums_).subspan(block * sums_per_block, sums_per_block);
          if (plan_.splits_a) {
            wgmma(plan_.dtype, sums, a_words[plane][slice], b, keeps);
          } else {
            wgmma(plan_.dtype, sums, slice_of(plan_.a_tile(), own_rows, 64 * block, plane, slice), b, keeps);
          }
        }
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

Exprs Consumer::sum_overlapped(const Expr& steps, const Chores& chores) const {
  // One step's products are always in flight, so a stage is released during the step after it.
  const Var previous(cursor_.empty_mbarrier(), "previous");
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    start_products(step);
    if (plan_.alternates) {
      when((step == steps - 1) & (lane_index() == 0), [&] { arrive(cursor_.turn_mbarrier((warp_ >> 2) ^ 1)); });
    }
    wgmma_wait(1);
    when(step > 0, [&] { release(previous); });
    if (chores.read_stage) {
      chores.read_stage(cursor_.stage());
      sync_warp();
    }
    previous = cursor_.empty_mbarrier();
    cursor_.advance();
    do_chores(chores, step, steps);
  }
  wgmma_wait(0, sums_);
  release(previous);
  return read(sums_);
}

Exprs Consumer::sum_planes(const Expr& steps, const Chores& chores) const {
  const auto sum_steps = [&](const Expr& first, const Expr& limit) {
    // While one consumer splits and adds, the other keeps the tensor cores busy.
    const Vars totals = make_vars(plan_.sums_per_thread(), 0.0f, "total");
    for (auto step : loop(first, limit, 1, {.unroll = 1})) {
      start_products(0);
      if (!plan_.splits_a) do_chores(chores, step, steps);
      wgmma_wait(0, sums_);
      release(cursor_.empty_mbarrier());
      cursor_.advance();
      for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += sums_[i];
      // Until here, a's registers belong to wgmma.
      if (plan_.splits_a) do_chores(chores, step, steps);
    }
    return read(totals);
  };
  if (!plan_.groups_steps) return sum_steps(0, steps);

  constexpr int group = 32;
  const Vars totals = make_vars(plan_.sums_per_thread(), 0.0f, "grand_total");
  for (auto first : loop(0, steps, group, {.unroll = 1})) {
    const Exprs sums = sum_steps(first, min(first + group, steps));
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += sums[i];
  }
  return read(totals);
}

Exprs Consumer::sum_gathered(const Expr& steps, const Gather& a, const Chores& chores) const {
  const int blocks = blocks_per_warp(plan_);
  const int sums_per_block = plan_.tile.columns / 2;
  const int per_layer = a.slices * blocks;
  const int count = plan_.layers * per_layer;
  // A step's products go in turns, each of which loads its fragments while the one before is in flight.
  const int most = plan_.sums_per_thread() > 96 ? 2 : plan_.sums_per_thread() > 64 ? 4 : 8;
  const int turn = std::min(most, (count + 1) / 2);
  const Var previous(cursor_.empty_mbarrier(), "previous");
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    const Stage stage = cursor_.stage();
    const Exprs rows = a.find();
    for (int first = 0; first < count; first += turn) {
      const int limit = std::min(first + turn, count);
      std::vector<Exprs> fragments;
      for (int i = first; i < limit; ++i)
        fragments.push_back(
            fragment(rows[i / per_layer * blocks + i % blocks], i % per_layer / blocks * wgmma_depth_bytes));
      if (first == 0) wait_for_phase(stage.full, cursor_.parity());
      wgmma_fence();
      for (int i = first; i < limit; ++i) {
        wgmma(plan_.dtype, std::span(sums_).subspan(i % blocks * sums_per_block, sums_per_block), fragments[i - first],
              slice_of(plan_.b_tile(), stage.b, 0, i / per_layer, i % per_layer / blocks), i < blocks ? step : Expr(1));
      }
      wgmma_commit();
      if (limit == count) a.release();
      wgmma_wait(count > 1 ? 1 : 0);
      if (first == 0) when(step > 0, [&] { release(previous); });
    }
    previous = cursor_.empty_mbarrier();
    cursor_.advance();
    do_chores(chores, step, steps);
  }
  wgmma_wait(0, sums_);
  release(previous);
  return read(sums_);
}

Exprs Consumer::sum_gathered_planes(const Expr& steps, const Gather& a, const Chores& chores) const {
  const int blocks = blocks_per_warp(plan_);
  const int sums_per_block = plan_.tile.columns / 2;
  const int count = a.slices * blocks;
  const Vars totals = make_vars(plan_.sums_per_thread(), 0.0f, "total");
  for (auto step : loop(0, steps, 1, {.unroll = 1})) {
    const Stage stage = cursor_.stage();
    const Exprs rows = a.find();
    std::vector<Exprs> fragments;
    for (int plane = 0; plane < plan_.planes; ++plane) {
      for (int i = 0; i < count; ++i) {
        fragments.push_back(fragment(rows[i % blocks], plane * a.plane_bytes + i / blocks * wgmma_depth_bytes));
      }
    }
    wait_for_phase(stage.full, cursor_.parity());
    wgmma_fence();
    for (int order = plan_.planes - 1; order >= 0; --order) {
      for (int plane = 0; plane <= order; ++plane) {
        for (int i = 0; i < count; ++i) {
          const bool starts = order == plan_.planes - 1 && plane == 0 && i < blocks;
          wgmma(plan_.dtype, std::span(sums_).subspan(i % blocks * sums_per_block, sums_per_block),
                fragments[plane * count + i], slice_of(plan_.b_tile(), stage.b, 0, order - plane, i / blocks),
                starts ? 0 : 1);
        }
      }
    }
    wgmma_commit();
    a.release();
    wgmma_wait(0, sums_);
    release(cursor_.empty_mbarrier());
    cursor_.advance();
    for (std::size_t i = 0; i < totals.size(); ++i) totals[i] += sums_[i];
    do_chores(chores, step, steps);
  }
  return read(totals);
}

matrix::Accumulators Consumer::sum_float64(const Expr& steps) const {
  constexpr int row_blocks = 2;
  const int column_blocks = plan_.tile.columns / 16;
  const Expr corner_row = (warp_ >> 1) * (16 * row_blocks);
  const Expr corner_column = (warp_ & 1) * (8 * column_blocks);
  const Expr line = lane_index() >> 2;
  const Expr in_quad = lane_index() & 3;
  // The threads of a quad may take any k, if they take the same of a and b. These fall in different banks of a swizzled
  // tile, along either axis.
  const auto own_k = [&](int i) { return (in_quad & 1) + (in_quad & 2) * 4 + (in_quad ^ i) * 2; };
  // Complex lines of b are taken in the order 0, 2, 1, 3, for the same reason.
  const auto complex_line = [](const Expr& pair) { return (pair & 1) * 2 + (pair >> 1); };
  const Expr imaginary_column = line & 1;
  const Expr sign = cast(in_quad & (imaginary_column ^ 1), int64) << 63;

  for (const Var<>& sum : sums_) sum = constant(0, float64);
  for ([[maybe_unused]] auto step : loop(0, steps, 1, {.unroll = 1})) {
    const Stage stage = cursor_.stage();
    wait_for_phase(stage.full, cursor_.parity());
    const auto a = [&](int more_rows, int i) {
      return sm80::load_shared(advance(stage.a, plan_.a_tile().offset(corner_row + line, own_k(i), more_rows)),
                               float64);
    };
    const auto load_b = [&](const Expr& own_line, const Expr& k, int more_lines) {
      return sm80::load_shared(advance(stage.b, plan_.b_tile().offset(own_line, k, more_lines)), float64);
    };
    const auto b = [&](int more_columns, int i) {
      if (!plan_.complex) return load_b(corner_column + line, own_k(i), more_columns);
      // x + iy counts as the column (x, -y) and the column (y, x).
      const Expr own_line = (corner_column >> 1) + complex_line(line >> 1) + more_columns / 2 % 8;
      const Expr part = load_b(own_line, own_k(i) ^ imaginary_column, more_columns / 16 * 8);
      return bitcast(bitcast(part, int64) ^ sign, float64);
    };
    for (int i = 0; i < 4; i += 2) {
      std::vector<Exprs> a_fragments;
      for (int row = 0; row < 16 * row_blocks; row += 16) {
        a_fragments.push_back({a(row, i), a(row + 8, i), a(row, i + 1), a(row + 8, i + 1)});
      }
      for (int column = 0; column < column_blocks; ++column) {
        const Exprs b_fragment{b(8 * column, i), b(8 * column, i + 1)};
        for (int row = 0; row < row_blocks; ++row) {
          sm80::mma(float64, std::span(sums_).subspan((row * column_blocks + column) * 4, 4), a_fragments[row],
                    b_fragment);
        }
      }
    }
    // TMA is not ordered after loads that are still in flight, and zeros past an edge reach the stage at once.
    fence_shared_accesses();
    sync_warp();
    release(cursor_.empty_mbarrier());
    cursor_.advance();
  }
  return sm80::accumulators_of(read(sums_), {corner_row, corner_row + 16},
                               plan_.complex ? corner_column + (complex_line(in_quad) - in_quad) * 2 : corner_column);
}

matrix::Accumulators Consumer::multiply(const Expr& steps, const Chores& chores) const {
  if (plan_.dtype == float64) return sum_float64(steps);
  Exprs first_rows;
  for (int block = 0; block < blocks_per_warp(plan_); ++block) first_rows.push_back(first_row(block));
  return sm80::accumulators_of(plan_.adds_steps() ? sum_planes(steps, chores) : sum_overlapped(steps, chores),
                               first_rows, 0);
}

matrix::Accumulators Consumer::multiply(const Expr& steps, const Gather& a, const Chores& chores) const {
  Exprs first_rows;
  for (int block = 0; block < blocks_per_warp(plan_); ++block) first_rows.push_back(first_row(block));
  return sm80::accumulators_of(
      plan_.planes == 1 ? sum_gathered(steps, a, chores) : sum_gathered_planes(steps, a, chores), first_rows, 0);
}

}  // namespace warploom::kernel::sm90
