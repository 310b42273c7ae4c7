#include "ops/fft/plane.hpp"

#include <algorithm>
#include <limits>

#include "warploom/kernel/language.hpp"

namespace warploom::ops::fft {
namespace {

using namespace kernel;

/// A stage along one axis: it joins `radix` transforms of length `span`. Positions are int on the host, or Expr.
struct AxisStage {
  int length;
  int radix;
  int span;
  /// Where the axis's twiddles start in the table.
  int twiddles;

  int butterflies() const { return length / radix; }
  int joined() const { return span * radix; }
};

struct Stage {
  AxisStage down, across;

  int butterflies() const { return down.butterflies() * across.butterflies(); }
};

/// An exchange in shared memory. `gap` unused points follow each of a row's blocks, which are the transforms that
/// `from` has made.
struct Exchange {
  Stage from, to;
  int gap = 0;
  int row_pitch = 0;
  int pitch = 0;

  auto written(const auto& j, int q_down = 0, int q_across = 0) const {
    const auto row = j / from.across.butterflies(), column = j % from.across.butterflies();
    return (row / from.down.span * from.down.joined() + row % from.down.span) * row_pitch +
           column / from.across.span * (from.across.joined() + gap) + column % from.across.span +
           (q_down * from.down.span * row_pitch + q_across * from.across.span);
  }
  auto read(const auto& j, int q_down = 0, int q_across = 0) const {
    const auto padded = [&](const auto& column) { return column + column / from.across.joined() * gap; };
    return j / to.across.butterflies() * row_pitch + padded(j % to.across.butterflies()) +
           (q_down * to.down.butterflies() * row_pitch + q_across * padded(to.across.butterflies()));
  }
};

/// The padding with the fewest bank conflicts among those that fit.
Exchange plan_exchange(const TilePlan& plan, const Stage& from, const Stage& to) {
  const int room = shared_bytes(plan, target()) / itemsize(plan.dtype) / plan.sequences;
  const int choices = padding_choices(plan);
  Exchange best{from, to, 0, plan.width(), plan.length};
  int fewest = std::numeric_limits<int>::max();
  for (int gap = 0; gap < choices; ++gap) {
    const int least = plan.width() + gap * (plan.width() / from.across.joined() - 1);
    for (int row_pitch = least; row_pitch < least + choices; ++row_pitch) {
      for (int more = 0; more < (plan.sequences > 1 ? choices : 1); ++more) {
        const Exchange exchange{from, to, gap, row_pitch, row_pitch * plan.height + more};
        if (exchange.pitch > room) break;
        const int cycles =
            bank_cycles(plan, Mapping::along, exchange.pitch, [&](int j) { return exchange.written(j); }) +
            bank_cycles(plan, Mapping::along, exchange.pitch, [&](int j) { return exchange.read(j); });
        if (cycles < fewest) {
          fewest = cycles;
          best = exchange;
        }
      }
    }
  }
  return best;
}

std::vector<Stage> stages_of(const TilePlan& plan) {
  std::vector<Stage> stages;
  AxisStage down{plan.height, 1, 1, plan.width()}, across{plan.width(), 1, 1, 0};
  for (std::size_t i = 0; i < plan.radices.size(); ++i) {
    down = {down.length, plan.height_radices[i], down.joined(), down.twiddles};
    across = {across.length, plan.radices[i] / plan.height_radices[i], across.joined(), across.twiddles};
    stages.push_back({down, across});
  }
  return stages;
}

/// A butterfly's points, as rows.
using Block = std::vector<Values>;

Block transposed(const Block& block) {
  Block columns(block[0].size());
  for (const Values& row : block) {
    for (std::size_t i = 0; i < row.size(); ++i) columns[i].push_back(row[i]);
  }
  return columns;
}

Block combine_rows(const AxisStage& stage, const Expr& butterfly_number, Block block, const TileOptions& options,
                   const Buffer& table) {
  const Expr start = butterfly_number % stage.span + stage.twiddles;
  Values twiddles(stage.radix);
  const auto twiddle = [&](int q) {
    if (!twiddles[q].re.defined()) twiddles[q] = parts(table[start + q * stage.span]);
    return twiddles[q];
  };
  for (Values& row : block) {
    if (stage.span > 1 && options.derive_twiddles) {
      row = multiply_by_powers(std::move(row), twiddle);
    } else if (stage.span > 1) {
      for (int q = 1; q < stage.radix; ++q) row[q] = row[q] * twiddle(q);
    }
    row = butterfly(row);
  }
  return block;
}

/// The runs of positions that a butterfly reads in the first stage, or writes in the last: one for each of its rows.
Run run_of(const TilePlan& plan, const Stage& stage, const Expr& sequence, const Expr& j, int q_down) {
  const int columns = stage.across.butterflies();
  return {sequence, (j / columns + q_down * stage.down.butterflies()) * plan.width() + j % columns, columns,
          stage.across.radix};
}

}  // namespace

void transform_planes_on_chip(const TilePlan& plan, const TileOptions& options, const TileMemory& memory,
                              const Source& source, const Sink& sink) {
  const std::vector<Stage> stages = stages_of(plan);
  const Expr sequence = plan.sequences == 1 ? Expr(0) : local_id() / plan.threads;
  const Expr number = plan.sequences == 1 ? local_id() : local_id() % plan.threads;
  Exchange before{};
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const Stage& stage = stages[i];
    const bool first = i == 0, last = i + 1 == stages.size();
    const Exchange after = last ? Exchange() : plan_exchange(plan, stage, stages[i + 1]);
    const auto is_whole = [&](int done) { return done + plan.threads <= stage.butterflies(); };

    std::vector<Block> blocks;
    for (int done = 0; done < stage.butterflies(); done += plan.threads) {
      const Expr j = is_whole(done) ? number + done : min(number + done, stage.butterflies() - 1);
      Block& block = blocks.emplace_back(stage.down.radix);
      for (int q = 0; q < stage.down.radix; ++q) {
        if (first) block[q] = source.load(run_of(plan, stage, sequence, j, q));
        for (int p = 0; !first && p < stage.across.radix; ++p) {
          block[q].push_back(parts(memory.shared[sequence * before.pitch + before.read(j, q, p)]));
        }
      }
    }
    if (first && source.after_loads) source.after_loads();
    if (!first && !last) barrier();

    for (int done = 0; done < stage.butterflies(); done += plan.threads) {
      const Expr j = number + done;
      const Body finish = [&] {
        const int columns = stage.across.butterflies();
        Block block = combine_rows(stage.across, j % columns, blocks[done / plan.threads], options, memory.table);
        block = transposed(combine_rows(stage.down, j / columns, transposed(block), options, memory.table));
        for (int q = 0; q < stage.down.radix; ++q) {
          if (last) sink.store(run_of(plan, stage, sequence, j, q), block[q]);
          for (int p = 0; !last && p < stage.across.radix; ++p) {
            memory.shared.store(sequence * after.pitch + after.written(j, q, p),
                                make_complex(block[q][p].re, block[q][p].im));
          }
        }
      };
      is_whole(done) ? finish() : void(when(j < stage.butterflies(), finish));
    }
    if (!last) barrier();
    before = after;
  }
}

}  // namespace warploom::ops::fft
