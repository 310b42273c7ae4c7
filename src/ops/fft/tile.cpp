#include "ops/fft/tile.hpp"

#include <algorithm>
#include <limits>

#include "core/shape.hpp"
#include "ops/fft/tables.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops::fft {

using namespace kernel;

/// Joins `radix` transforms of length `span`. Butterfly j reads the points j + q length / radix.
struct Tile::Stage {
  int radix;
  int span;
  int twiddles;
};

struct Tile::Exchange {
  Sink sink;
  Source source;
};

struct Tile::Task {
  Run run;
  /// Undefined where every thread has work.
  Expr active;
};

namespace {

/// Shared memory serves this many bytes at once, if they lie in different banks.
constexpr int bank_row_bytes = 128;

/// The sequence that a thread works on and its number there, on the host or on the device.
template <class Int>
std::pair<Int, Int> place(const TilePlan& plan, Mapping mapping, const Int& thread) {
  if (plan.sequences == 1) return {0, thread};
  if (mapping == Mapping::along) return {thread / plan.threads, thread % plan.threads};
  return {thread % plan.sequences, thread / plan.sequences};
}

int points_to_hold(const TilePlan& plan) {
  return std::max(plan.stage_length(), plan.complex_length() + (plan.packed() ? 1 : 0));
}

int room_for_sequence(const TilePlan& plan, const DeviceInfo& device) {
  const int size = itemsize(plan.dtype);
  const int points = points_to_hold(plan);
  // A thread that has a sequence to itself needs only an odd pitch.
  const int padding = plan.threads == 1 ? 1 : points / std::max(8, plan.radices.back()) + bank_row_bytes / size;
  return std::min(points + padding, device.max_shared_bytes / size / plan.sequences);
}

/// Sequences lie `pitch` apart, and `gap` unused points follow each block of a sequence.
struct Padding {
  int pitch = 0;
  int gap = 0;
};

/// The padding with the fewest bank conflicts among those that fit.
Padding choose_padding(const TilePlan& plan, int points, int blocks, int room,
                       const std::function<int(const Padding&)>& cycles) {
  const int choices = padding_choices(plan);
  Padding best{points, 0};
  int fewest = std::numeric_limits<int>::max();
  for (int gap = 0; gap < choices; ++gap) {
    const int least = points + gap * (blocks - 1);
    for (int pitch = least; pitch < least + (plan.sequences > 1 ? choices : 1) && pitch <= room; ++pitch) {
      if (const int cost = cycles({pitch, gap}); cost < fewest) {
        fewest = cost;
        best = {pitch, gap};
      }
    }
  }
  return best;
}

Values load_spaced(const Memory& memory, const Expr& start, int step, int count) {
  Values values;
  for (int q = 0; q < count; ++q) values.push_back(parts(memory[start + q * step]));
  return values;
}

void store_spaced(const Memory& memory, const Expr& start, int step, const Values& values) {
  for (int q = 0; q < std::ssize(values); ++q) memory.store(start + q * step, make_complex(values[q].re, values[q].im));
}

}  // namespace

int bank_cycles(const TilePlan& plan, Mapping mapping, int pitch, const std::function<int(int)>& position) {
  const int banks = bank_row_bytes / itemsize(plan.dtype);
  const int threads = std::min(plan.workgroup_size(), 128);
  int cycles = 0;
  for (int first = 0; first < threads; first += banks) {
    int hits[bank_row_bytes / 8] = {};
    for (int thread = first; thread < std::min(first + banks, threads); ++thread) {
      const auto [sequence, number] = place(plan, mapping, thread);
      ++hits[(sequence * pitch + position(number)) % banks];
    }
    cycles += *std::max_element(hits, hits + banks);
  }
  return cycles;
}

// Banks mean nothing to an interpreter.
int padding_choices(const TilePlan& plan) {
  return target().vector_bytes == 0 ? 1 : bank_row_bytes / itemsize(plan.dtype);
}

int shared_bytes(const TilePlan& plan, const DeviceInfo& device) {
  return room_for_sequence(plan, device) * plan.sequences * itemsize(plan.dtype);
}

Tile::Tile(const TilePlan& plan, const TileOptions& options, const TileMemory& memory)
    : plan_(plan),
      options_(options),
      table_(memory.table),
      room_(room_for_sequence(plan, target())),
      shared_(memory.shared) {
  const auto cycles = [&](const Padding& padding) {
    const auto in_order = [](int number) { return number; };
    return 2 * bank_cycles(plan, Mapping::across, padding.pitch, in_order) +
           bank_cycles(plan, Mapping::along, padding.pitch, in_order);
  };
  pitch_ = choose_padding(plan, points_to_hold(plan), 1, room_, cycles).pitch;
}

Complex Tile::load(const Expr& sequence, const Expr& position) const {
  return parts(shared_[sequence * pitch_ + position]);
}

void Tile::store(const Expr& sequence, const Expr& position, const Complex& value) const {
  shared_.store(sequence * pitch_ + position, make_complex(value.re, value.im));
}

Source Tile::held() const {
  return {
      [this](const Run& run) { return load_spaced(shared_, run.sequence * pitch_ + run.first, run.step, run.count); }};
}

Sink Tile::holder() const {
  return {[this](const Run& run, const Values& values) {
    store_spaced(shared_, run.sequence * pitch_ + run.first, run.step, values);
  }};
}

Expr Tile::own_sequence() const { return place(plan_, Mapping::across, local_id()).first; }

Values Tile::constants(int start, const Run& run) const {
  return load_spaced(table_, run.first + start, run.step, run.count);
}

bool Tile::coalesces(Mapping mapping, int radix) const {
  const int neighbours = std::min(plan_.threads, plan_.stage_length() / radix);
  return mapping == Mapping::across || neighbours * itemsize(plan_.dtype) >= options_.shortest_piece_bytes;
}

std::vector<Tile::Task> Tile::tasks(Mapping mapping, int butterflies, int radix) const {
  const auto [sequence, number] = place(plan_, mapping, local_id());
  std::vector<Task> tasks;
  for (int done = 0; done < butterflies; done += plan_.threads) {
    const Expr j = number + done;
    if (done + plan_.threads <= butterflies) {
      tasks.push_back({{sequence, j, butterflies, radix}, {}});
    } else {
      tasks.push_back({{sequence, min(j, butterflies - 1), butterflies, radix}, j < butterflies});
    }
  }
  return tasks;
}

void Tile::perform(const std::vector<Task>& tasks, const Source& source, const Between& work, const Sink& sink) const {
  std::vector<Values> loaded;
  for (const Task& task : tasks) loaded.push_back(source.load(task.run));
  if (source.after_loads) source.after_loads();
  if (source.shared && sink.shared) barrier();
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const Body finish = [&] { sink.store(tasks[i].run, work(tasks[i].run, loaded[i])); };
    tasks[i].active.defined() ? void(when(tasks[i].active, finish)) : finish();
  }
  if (sink.shared) barrier();
}

void Tile::copy(const Source& source, const Sink& sink, int length) const {
  const Mapping mapping = source.shared ? sink.mapping : source.mapping;
  std::vector<Task> moves;
  if (mapping == Mapping::along && plan_.threads * itemsize(plan_.dtype) < bank_row_bytes) {
    // A sequence has too few threads to cover much, so the whole workgroup walks the tile as one row.
    const int points = length * plan_.sequences;
    for (int done = 0; done < points; done += plan_.workgroup_size()) {
      const Expr wanted = local_id() + done;
      const bool whole = done + plan_.workgroup_size() <= points;
      const Expr point = whole ? wanted : min(wanted, points - 1);
      moves.push_back({{point / length, point % length, 1, 1, point}, whole ? Expr() : wanted < points});
    }
  } else {
    const auto [sequence, number] = place(plan_, mapping, local_id());
    const int rounds = length / plan_.threads;
    const Expr last = number + rounds * plan_.threads;
    if (rounds > 0) moves.push_back({{sequence, number, plan_.threads, rounds}, {}});
    if (length % plan_.threads != 0) moves.push_back({{sequence, min(last, length - 1)}, last < length});
  }
  perform(moves, source, [](const Run&, Values values) { return values; }, sink);
}

Values Tile::combine(const Stage& stage, const Run& run, Values values) const {
  if (stage.span == 1) return butterfly(values);
  const Expr start = (stage.span == run.step ? run.first : run.first % stage.span) + stage.twiddles;
  const auto twiddle = [&](int q) { return parts(table_[start + q * stage.span]); };
  if (options_.derive_twiddles) return butterfly(multiply_by_powers(std::move(values), twiddle));
  for (int q = 1; q < stage.radix; ++q) values[q] = values[q] * twiddle(q);
  return butterfly(values);
}

Tile::Exchange Tile::exchange(const Stage& from, Mapping writer, const Stage& to, Mapping reader) const {
  const int length = plan_.stage_length();
  const int block = to.span;
  const auto written = [=](const auto& j, int gap) { return j / from.span * (block + gap) + j % from.span; };
  const auto read = [=](const auto& j, int gap) { return j + j / block * gap; };
  const auto [pitch, gap] = choose_padding(plan_, length, length / block, room_, [&](const Padding& padding) {
    return bank_cycles(plan_, writer, padding.pitch, [&](int j) { return written(j, padding.gap); }) +
           bank_cycles(plan_, reader, padding.pitch, [&](int j) { return read(j, padding.gap); });
  });
  // SIMD lanes want neighbouring elements, so where threads lie across, the sequences are interleaved.
  const bool interleaves = target().vector_bytes == 0 && writer == Mapping::across && reader == Mapping::across;
  const int point_pitch = interleaves ? plan_.sequences : 1;
  const auto slot = [=, pitch = interleaves ? 1 : pitch](const Run& run, const Expr& position) {
    return run.sequence * pitch + (interleaves ? position * point_pitch : position);
  };
  const auto store = [=, this, gap = gap](const Run& run, const Values& values) {
    store_spaced(shared_, slot(run, written(run.first, gap)), from.span * point_pitch, values);
  };
  const auto load = [=, this, gap = gap](const Run& run) {
    return load_spaced(shared_, slot(run, read(run.first, gap)), read(run.step, gap) * point_pitch, run.count);
  };
  return {{store, writer}, {load, reader}};
}

void Tile::run_stages(const std::vector<Stage>& stages, Source source, const Between& between, const Sink& sink) const {
  const int count = static_cast<int>(stages.size());
  // The first transform ends with the points that the second begins with, so those two stages are one step.
  const int joint = between ? count / 2 - 1 : -1;
  const auto step_end = [&](int i) { return i == joint ? i + 1 : i; };
  for (int i = 0; i < count; i = step_end(i) + 1) {
    const Between work = [&](const Run& run, Values values) {
      values = combine(stages[i], run, std::move(values));
      return i == joint ? butterfly(between(run, std::move(values))) : values;
    };
    const int next = step_end(i) + 1;
    const int radix = stages[i].radix;
    const Mapping mapping = next == count && source.shared ? sink.mapping : source.mapping;
    const std::vector<Task> step = tasks(mapping, plan_.stage_length() / radix, radix);
    if (next == count) return perform(step, source, work, sink);
    // Away from memory, threads lie across: neighbours then share twiddles, and idle ones fill whole warps.
    // SIMD lanes keep their way, since a turn would move the points one by one.
    const Mapping inner = target().vector_bytes == 0 ? mapping : Mapping::across;
    const Mapping reader = step_end(next) + 1 == count ? sink.mapping : inner;
    const Exchange through = exchange(stages[next - 1], mapping, stages[next], reader);
    perform(step, source, work, through.sink);
    source = through.source;
  }
}

void Tile::transform(const Source& source, const Sink& sink) const { transform_twice(source, nullptr, sink); }

void Tile::transform_twice(const Source& source, const Between& between, const Sink& sink) const {
  std::vector<Stage> stages;
  const auto add_stages = [&](auto radix, auto end, int twiddles) {
    for (int span = 1; radix != end; span *= *radix++) stages.push_back({*radix, span, twiddles});
  };
  add_stages(plan_.radices.begin(), plan_.radices.end(), 0);
  if (between) add_stages(plan_.radices.rbegin(), plan_.radices.rend(), TileTableLayout(plan_).reversed);
  run_stages(stages, source, between, sink);
}

}  // namespace warploom::ops::fft
