#include "ops/conv/hopper/tile_writer.hpp"

#include "blocks/sm90/instructions.hpp"
#include "warploom/kernel/collectives.hpp"

namespace warploom::ops::conv {

using namespace kernel;
using namespace kernel::matrix;

namespace {

/// In a quad, each lane has two of every 8 columns. This trades them so that each has 8 of every 32, rounded to a
/// 16-bit dtype, and can store 16 bytes at once.
Accumulators in_runs_of_8(const Accumulators& sums, DType dtype) {
  const Expr lane = sm90::lane_index() & 3;
  Accumulators traded{.rows = sums.rows, .run = 8};
  for (int j = 0; j < sums.column_count(); ++j) traded.columns.push_back(lane * 8 + (j / 8 * 32 + j % 8));
  for (std::size_t first = 0; first < sums.values.size(); first += 8) {
    Exprs words;
    for (int i = 0; i < 8; i += 2)
      words.push_back(pack_halves(sums.values[first + i], sums.values[first + i + 1], dtype));
    for (const int bit : {1, 2}) {
      const Expr upper = (lane & bit) != 0;
      for (const int i : {0, 3 - bit}) {
        const Expr received = shuffle_xor(select(upper, words[i], words[i + bit]), bit);
        words[i] = select(upper, received, words[i]);
        words[i + bit] = select(upper, words[i + bit], received);
      }
    }
    for (int i = 0; i < 8; ++i) traded.values.push_back(unpack_half(words[i / 2], i % 2, dtype));
  }
  return traded;
}

}  // namespace

void raise_if_not_finite(const Buffer& alarm, const Accumulators& sums) {
  when(!isfinite(tree_reduce(sums.values, std::plus<>())), [&] { alarm.store(0, 1); });
}

WriterSpec WriterSpec::of(const Convolution& problem, const tiles::LoopPlan& loop, Size2d phases) {
  const Array y = phases == Size2d(1) ? pixel_matrices(problem.y) : Array{};
  WriterSpec spec{.is_matrix = y.defined(),
                  .epilogue = EpilogueSpec::of(problem.finish(), 2),
                  .index_dtype = problem.index_dtype(),
                  .has_alarm = problem.alarm.defined()};
  if (spec.is_matrix) {
    spec.store = tiles::StorePlan::of(y, loop);
  } else {
    const bool trades = is_half(problem.y.dtype()) && loop.sums.columns % 32 == 0 && vector_along(problem.y, 2, 8) == 8;
    spec.result = {.dtype = problem.y.dtype(), .vector = trades ? 8 : vector_along(problem.y, 2, 2), .phases = phases};
  }
  return spec;
}

TileWriter::TileWriter(const WriterSpec& spec, const tiles::MainLoop& main_loop)
    : spec_(spec), main_loop_(main_loop), epilogue_(spec.epilogue, float32, spec.index_dtype) {
  if (spec.is_matrix) {
    store_.emplace("y", spec.store, main_loop);
  } else {
    result_.emplace(spec.result, false, spec.index_dtype);
  }
  if (spec.has_alarm) alarm_ = output("alarm", int32);
}

void TileWriter::append(Arguments& arguments, const Convolution& problem, const WriterSpec& spec,
                        const tiles::LoopPlan& loop) {
  Epilogue::append(arguments, problem.finish(), float32);
  if (spec.is_matrix) {
    tiles::TileStore::append(arguments, pixel_matrices(problem.y), spec.store, loop);
  } else {
    Result::append(arguments, problem.y, false, spec.result.phases);
  }
  if (spec.has_alarm) arguments.emplace_back(problem.alarm);
}

void TileWriter::put(const Tile& tile, const Accumulators& sums) const {
  if (main_loop_.is_producer()) return;
  if (alarm_) raise_if_not_finite(*alarm_, sums);
  const Accumulators values = epilogue_(tile, sums);
  if (store_) store_->put(tile, values);
  if (result_) result_->store(tile, spec_.result.vector == 8 ? in_runs_of_8(values, spec_.result.dtype) : values);
}

}  // namespace warploom::ops::conv
