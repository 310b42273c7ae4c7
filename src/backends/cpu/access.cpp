// Highway compiles this file once for each instruction set.
#include "backends/cpu/access.hpp"

#include <algorithm>
#include <new>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/access.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/access-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {
namespace {

template <class Stored>
const Step* load_uniform(const Step& step, Frame& frame) {
  const Stored element = frame.slots[step.in[0]].array<Stored>()[step.wrap(frame.slots[step.in[1]].bits)];
  frame.slots[step.result].bits = static_cast<BitsOf<Stored>>(element);
  return step.next();
}

template <class Stored, bool storing, Pattern pattern>
const Step* move(const Step& step, Frame& frame) {
  auto* lanes = frame.slots[storing ? step.in[3] : step.result].array<BitsOf<Stored>>();
  for (int first = frame.begin, end = frame.end; first < end; first += 64) {
    if constexpr (pattern == Pattern::linear && !storing) {
      // A borrowed load's own link would prefetch the copy.
      const uint64_t index = frame.slots[step.in[1]].bits + frame.slots[step.in[2]].bits * first;
      prefetch<64 * sizeof(Stored)>(frame.slots[step.in[0]].bits + step.wrap(index) * sizeof(Stored) +
                                    prefetch_distance);
    }
    move_lanes<64, Stored, storing, pattern>(step, frame, first, lanes + first);
  }
  return step.next();
}

template <class Stored, bool padded>
const Step* load_borrowed(const Step& step, Frame& frame) {
  // Arithmetic reads whole blocks of lanes, active or not.
  const bool contiguous = frame.slots[step.in[2]].bits == 1 && frame.slots[step.in[3]].bits >= frame.extent - 1U;
  if (contiguous && frame.dense() && (padded || frame.extent % lane_block == 0)) {
    const int64_t base = step.wrap(frame.slots[step.in[1]].bits);
    frame.slots[step.result] = Slot::of(frame.slots[step.in[0]].array<Stored>() + base);
    return step.next();
  }
  frame.slots[step.result] = Slot::of(frame.scratch + step.detail);
  return move<Stored, false, Pattern::linear>(step, frame);
}

/// Whether each aligned group of `count` lanes has the slope, but for its last lane.
bool has_runs(const LaneSet& slopes, int count, int lanes) {
  const uint64_t ends = count >= 64 ? 0 : ~uint64_t{0} / ((uint64_t{1} << count) - 1) << (count - 1);
  for (int first = 0; first < lanes; first += 64) {
    const uint64_t last = (first + 64) % count == 0 ? uint64_t{1} << 63 : 0;
    const uint64_t beyond = lanes - first < 64 ? ~uint64_t{0} << (lanes - first) : 0;
    if (~(slopes.words[first / 64] | ends | last | beyond) != 0) return false;
  }
  return true;
}

int run_length_of(const LaneSet& slopes, int lanes) {
  int count = 1;
  while (count < lane_block && has_runs(slopes, 2 * count, lanes)) count *= 2;
  return count;
}

const Step* take_survey(const Step& step, Frame& frame) {
  const hn::CappedTag<uint32_t, 8> d;
  const uint32_t* offsets = frame.slots[step.in[0]].array<uint32_t>();
  Survey& survey = *new (frame.slots[step.result].array<void>()) Survey;
  std::copy_n(offsets, frame.extent, survey.offsets());
  for (int first = 0; first < frame.extent; first += static_cast<int>(hn::Lanes(d))) {
    const auto slopes = hn::Sub(hn::LoadU(d, offsets + first + 1), hn::LoadU(d, offsets + first));
    std::uint8_t rises[8], stays[8];
    hn::StoreMaskBits(d, hn::Eq(slopes, hn::Set(d, 1)), rises);
    hn::StoreMaskBits(d, hn::Eq(slopes, hn::Zero(d)), stays);
    survey.rises.words[first / 64] |= uint64_t{rises[0]} << (first % 64);
    survey.stays.words[first / 64] |= uint64_t{stays[0]} << (first % 64);
  }
  survey.rising = run_length_of(survey.rises, frame.extent);
  survey.level = run_length_of(survey.stays, frame.extent);
  return step.next();
}

LaneSet find_true(const uint32_t* bools, int extent) {
  const hn::CappedTag<uint32_t, 8> d;
  LaneSet set;
  for (int first = 0; first < extent; first += 64) {
    // Branches for rare values are common.
    auto any = hn::Zero(d);
    HWY_UNROLL(8)
    for (std::size_t k = 0; k < 64; k += hn::Lanes(d)) any = hn::Or(any, hn::LoadU(d, bools + first + k));
    if (hn::AllFalse(d, hn::MaskFromVec(any))) continue;
    uint64_t word = 0;
    HWY_UNROLL(8)
    for (std::size_t k = 0; k < 64; k += hn::Lanes(d)) {
      std::uint8_t bits[8];
      hn::StoreMaskBits(d, hn::MaskFromVec(hn::LoadU(d, bools + first + k)), bits);
      word |= uint64_t{bits[0]} << k;
    }
    set.words[first / 64] = word;
  }
  return set;
}

template <class Stored, bool storing>
StepFunction find_move(Pattern pattern) {
  if constexpr (!storing) {
    if (pattern == Pattern::uniform) return load_uniform<Stored>;
    if constexpr (sizeof(Stored) >= 4) {
      if (pattern == Pattern::borrowed) return load_borrowed<Stored, false>;
      if (pattern == Pattern::borrowed_scratch) return load_borrowed<Stored, true>;
    }
  }
  if (pattern == Pattern::indexed32) return move<Stored, storing, Pattern::indexed32>;
  if (pattern == Pattern::indexed64) return move<Stored, storing, Pattern::indexed64>;
  if (pattern == Pattern::surveyed) return move<Stored, storing, Pattern::surveyed>;
  return move<Stored, storing, Pattern::linear>;
}

}  // namespace

StepFunction find_load(DType stored, Pattern pattern) {
  return with_stored_type<false>(stored, [&](auto type) { return find_move<decltype(type), false>(pattern); });
}
StepFunction find_store(DType stored, Pattern pattern) {
  return with_stored_type<true>(stored, [&](auto type) { return find_move<decltype(type), true>(pattern); });
}
StepFunction find_survey() { return take_survey; }

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_load);
HWY_EXPORT(find_store);
HWY_EXPORT(find_survey);
HWY_EXPORT(find_true);

StepFunction load_function(DType stored, Pattern pattern) { return HWY_DYNAMIC_DISPATCH(find_load)(stored, pattern); }
StepFunction store_function(DType stored, Pattern pattern) { return HWY_DYNAMIC_DISPATCH(find_store)(stored, pattern); }
StepFunction survey_function() { return HWY_DYNAMIC_DISPATCH(find_survey)(); }
LaneSet true_lanes(const std::uint32_t* bools, int extent) { return HWY_DYNAMIC_DISPATCH(find_true)(bools, extent); }

}  // namespace warploom::backends::cpu
#endif
