#include "backends/cpu/steps.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "backends/cpu/access.hpp"
#include "ir/ir.hpp"

namespace warploom::backends::cpu {

void Frame::activate(const LaneSet& lanes) {
  active = lanes;
  int last = LaneSet::word_count - 1;
  while (last > 0 && lanes.words[last] == 0) --last;
  const std::uint64_t top = lanes.words[last];
  std::uint64_t below = ~std::uint64_t{0};
  for (int word = 0; word < last; ++word) below &= lanes.words[word];
  begin = 0;
  end = extent = 64 * last + 64 - std::countl_zero(top);
  dense_extent = ~below == 0 && (top & (top + 1)) == 0 ? extent : 0;
}

namespace {

/// The first `count` lanes, for any count, are a window on one of these rows.
constexpr auto prefix_rows = [] {
  std::array<std::array<std::uint64_t, 2 * LaneSet::word_count + 1>, 64> rows{};
  for (int bits = 0; bits < 64; ++bits) {
    std::fill_n(rows[bits].begin(), LaneSet::word_count, ~std::uint64_t{0});
    rows[bits][LaneSet::word_count] = (std::uint64_t{1} << bits) - 1;
  }
  return rows;
}();

LaneSet first_lanes(int count) {
  LaneSet lanes;
  std::memcpy(lanes.words.data(), &prefix_rows[count % 64][LaneSet::word_count - count / 64], sizeof(lanes));
  return lanes;
}

}  // namespace

void Frame::activate_first(int count) {
  active = first_lanes(count);
  begin = 0;
  end = extent = dense_extent = count;
}

namespace steps {
namespace {

const Step* go_on_with(const LaneSet& lanes, const Step& step, Frame& frame) {
  frame.activate(lanes);
  return frame.extent == 0 ? step.target() : step.next();
}

const Step* keep_all(const Step& step, Frame& frame) {
  frame.levels[step.detail].aside = Level::Aside::none;
  return step.next();
}

const Step* keep_none(const Step& step, Frame& frame) {
  frame.levels[step.detail].aside = Level::Aside::all;
  return step.target();
}

void set_aside_all_but(const LaneSet& lanes, Level& level, const Frame& frame) {
  if (!std::exchange(level.split, true)) {
    level.after = frame.active;
    level.dense_extent = frame.dense_extent;
  }
  level.aside = Level::Aside::some;
  level.other = frame.active - lanes;
}

const Step* keep(const LaneSet& lanes, const Step& step, Frame& frame) {
  std::uint64_t kept = 0, dropped = 0;
  for (int word = 0; 64 * word < frame.extent; ++word) {
    kept |= frame.active.words[word] & lanes.words[word];
    dropped |= frame.active.words[word] & ~lanes.words[word];
  }
  if (kept == 0) return keep_none(step, frame);
  if (dropped == 0) return keep_all(step, frame);
  set_aside_all_but(lanes, frame.levels[step.detail], frame);
  return go_on_with(frame.active & lanes, step, frame);
}

template <class T>
void assign_lanes(const Step& step, Frame& frame) {
  const T* from = frame.slots[step.in[0]].array<T>();
  T* to = frame.slots[step.result].array<T>();
  frame.for_each_active([&](int lane) { to[lane] = from[lane]; });
}

template <class T>
void shuffle_lanes(const Step& step, Frame& frame) {
  const T* values = frame.slots[step.in[0]].array<T>();
  const int* sources = frame.slots[step.in[1]].array<int>();
  T* out = frame.slots[step.result].array<T>();
  const int within = step.detail - 1;
  for (int lane = 0; lane < frame.extent; ++lane) {
    const int source = (lane & ~within) | (sources[lane] & within);
    out[lane] = values[source < frame.extent ? source : lane];
  }
}

template <class T>
T update(ir::Atomic operation, T& element, T value) {
  constexpr auto relaxed = std::memory_order_relaxed;
  const std::atomic_ref<T> target(element);
  if (operation == ir::Atomic::add) return target.fetch_add(value, relaxed);
  if (operation == ir::Atomic::bit_and) return target.fetch_and(value, relaxed);
  if (operation == ir::Atomic::bit_or) return target.fetch_or(value, relaxed);
  if (operation == ir::Atomic::exchange) return target.exchange(value, relaxed);
  T before = target.load(relaxed);
  while (operation == ir::Atomic::min ? value < before : value > before) {
    if (target.compare_exchange_weak(before, value, relaxed)) break;
  }
  return before;
}

float update(ir::Atomic /*add*/, float& element, float value) {
  return std::atomic_ref<float>(element).fetch_add(value, std::memory_order_relaxed);
}

template <class T>
void update_lanes(const Step& step, Frame& frame) {
  T* memory = frame.slots[step.in[0]].array<T>();
  const auto* indices = frame.slots[step.in[1]].array<std::int64_t>();
  const T* values = frame.slots[step.in[2]].array<T>();
  T* out = frame.slots[step.result].array<T>();
  const auto operation = static_cast<ir::Atomic>(step.detail);
  frame.for_each_active([&](int lane) { out[lane] = update(operation, memory[indices[lane]], values[lane]); });
}

}  // namespace

const Step* stop(const Step& /*step*/, Frame& /*frame*/) { return nullptr; }
const Step* jump(const Step& step, Frame& /*frame*/) { return step.target(); }

const Step* jump_if(const Step& step, Frame& frame) {
  return frame.slots[step.in[0]].bits != 0 ? step.target() : step.next();
}

const Step* jump_unless(const Step& step, Frame& frame) {
  return frame.slots[step.in[0]].bits == 0 ? step.target() : step.next();
}

const Step* enter(const Step& step, Frame& frame) {
  frame.levels[step.detail].split = false;
  return step.next();
}

const Step* keep_if(const Step& step, Frame& frame) {
  return keep(true_lanes(frame.slots[step.in[0]].array<std::uint32_t>(), frame.extent), step, frame);
}

const Step* keep_below(const Step& step, Frame& frame) {
  const std::int64_t base = step.wrap(frame.slots[step.in[0]].bits);
  const std::int64_t stride = step.wrap(frame.slots[step.in[1]].bits);
  const std::int64_t limit = step.wrap(frame.slots[step.in[2]].bits);
  const auto at = [&](std::uint64_t lane) { return step.wrap(base + lane * stride); };
  const std::int64_t last = at(frame.extent - 1);
  const bool rises_without_wrapping = stride > 0 && stride < (1 << 20) && last >= base;
  if (!rises_without_wrapping) {
    LaneSet lanes;
    frame.for_each_active([&](int lane) { lanes.words[lane / 64] |= std::uint64_t{at(lane) < limit} << (lane % 64); });
    return keep(lanes, step, frame);
  }
  if (last < limit) return keep_all(step, frame);
  if (base >= limit) return keep_none(step, frame);
  const auto room = static_cast<std::uint32_t>(limit - base), pace = static_cast<std::uint32_t>(stride);
  const auto count = static_cast<int>((room + pace - 1) / pace);
  if (!frame.dense()) return keep(first_lanes(count), step, frame);
  set_aside_all_but(first_lanes(count), frame.levels[step.detail], frame);
  frame.activate_first(count);
  return step.next();
}

const Step* turn(const Step& step, Frame& frame) {
  const Level& level = frame.levels[step.detail];
  if (level.aside == Level::Aside::some) return go_on_with(level.other, step, frame);
  return level.aside == Level::Aside::all ? step.next() : step.target();
}

const Step* leave(const Step& step, Frame& frame) {
  const Level& level = frame.levels[step.detail];
  if (level.split && level.dense_extent == 0) return go_on_with(level.after, step, frame);
  if (level.split) frame.activate_first(level.dense_extent);
  return step.next();
}

const Step* break_if(const Step& step, Frame& frame) {
  const LaneSet leaving = frame.active & true_lanes(frame.slots[step.in[0]].array<std::uint32_t>(), frame.extent);
  const int loop = frame.slots[step.in[1]].as<int>();
  // A level that has not split was entered by the same lanes as the one inside it.
  LaneSet entered = frame.active;
  for (int depth = step.detail; depth >= loop; --depth) {
    Level& level = frame.levels[depth];
    if (std::exchange(level.split, true)) entered = level.after;
    level.dense_extent = 0;
    level.after = depth == loop ? entered : entered - leaving;
  }
  return go_on_with(frame.active - leaving, step, frame);
}

const Step* in_strips(const Step& step, Frame& frame) {
  for (int begin = 0; begin < frame.extent; begin += step.detail) {
    frame.begin = begin;
    frame.end = std::min(begin + step.detail, frame.extent);
    run_steps(step.next(), frame);
  }
  frame.begin = 0;
  return step.target();
}

const Step* guard(const Step& step, Frame& frame) {
  const auto* bools = frame.slots[step.in[0]].array<std::uint32_t>() + frame.begin;
  const int count = frame.end - frame.begin;
  if (true_lanes(bools, count).words == LaneSet().words) return step.target();
  std::memcpy(frame.slots[step.result].array<std::uint32_t>() + frame.begin, bools, count * sizeof(*bools));
  return step.next();
}

const Step* assign(const Step& step, Frame& frame) {
  (step.wide ? assign_lanes<std::uint64_t> : assign_lanes<std::uint32_t>)(step, frame);
  return step.next();
}

const Step* first_active(const Step& step, Frame& frame) {
  int word = 0;
  while (frame.active.words[word] == 0) ++word;
  const int lane = 64 * word + std::countr_zero(frame.active.words[word]);
  const Slot values = frame.slots[step.in[0]];
  frame.slots[step.result].bits = step.wide ? values.array<std::uint64_t>()[lane] : values.array<std::uint32_t>()[lane];
  return step.next();
}

const Step* shuffle(const Step& step, Frame& frame) {
  (step.wide ? shuffle_lanes<std::uint64_t> : shuffle_lanes<std::uint32_t>)(step, frame);
  return step.next();
}

const Step* subgroup_any(const Step& step, Frame& frame) {
  const LaneSet votes = frame.active & true_lanes(frame.slots[step.in[0]].array<std::uint32_t>(), frame.extent);
  auto* out = frame.slots[step.result].array<std::uint32_t>();
  const int width = step.detail;
  for (int first = 0; first < frame.extent; first += width) {
    const bool any = votes.words[first / 64] >> (first % 64) << (64 - width) != 0;
    std::fill_n(out + first, width, any ? true_bits : 0);
  }
  return step.next();
}

const Step* compare_and_swap(const Step& step, Frame& frame) {
  const auto lanes = [&](Register id) { return frame.slots[id].array<std::uint32_t>(); };
  frame.for_each_active([&](int lane) {
    const std::int64_t index = frame.slots[step.in[1]].array<std::int64_t>()[lane];
    const Slot element{frame.slots[step.in[0]].bits + index * sizeof(std::uint32_t)};
    std::uint32_t seen = lanes(step.in[3])[lane];
    std::atomic_ref(*element.array<std::uint32_t>())
        .compare_exchange_strong(seen, lanes(step.in[2])[lane], std::memory_order_relaxed);
    lanes(step.result)[lane] = seen;
  });
  return step.next();
}

const Step* fence(const Step& step, Frame& /*frame*/) {
  std::atomic_thread_fence(std::memory_order_acq_rel);
  return step.next();
}

const Step* atomic(const Step& step, Frame& frame) {
  const auto dtype = static_cast<DType>(frame.slots[step.in[3]].bits);
  (dtype == float32 ? update_lanes<float>
   : dtype == int32 ? update_lanes<std::int32_t>
                    : update_lanes<std::uint32_t>)(step, frame);
  return step.next();
}

}  // namespace steps
}  // namespace warploom::backends::cpu
