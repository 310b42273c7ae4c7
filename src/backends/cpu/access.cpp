// Highway compiles this file once for each instruction set.
#include "backends/cpu/access.hpp"

#include <hwy/cache_control.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/access.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int32_t, std::int64_t, std::uint32_t, std::uint64_t;

constexpr uint64_t full_word = ~uint64_t{0};
/// How many neighbouring lanes are tested together for a run of neighbouring elements.
constexpr int run_length = 8;

/// Which way elements of type Stored go between memory and a lane array.
template <class Stored, bool storing>
struct Transfer {
  using Lane = BitsOf<Stored>;
  static constexpr bool stores = storing;

  HWY_INLINE Transfer(const Step& step, const Frame& frame)
      : memory(frame.slots[step.in[0]].array<Stored>()),
        lanes(frame.slots[storing ? step.in[3] : step.result].array<Lane>()) {}

  HWY_INLINE void one(int lane, int64_t index) const {
    if constexpr (storing) {
      memory[index] = static_cast<Stored>(lanes[lane]);
    } else {
      lanes[lane] = static_cast<Lane>(memory[index]);
    }
  }

  HWY_INLINE void prefetch(int64_t index) const {
    const uint64_t ahead = Slot::of(memory + index).bits + prefetch_distance;
    for (std::size_t byte = 0; byte < 64 * sizeof(Stored); byte += 64) hwy::Prefetch(Slot{ahead + byte}.array<char>());
  }

  template <int count>
  HWY_INLINE void run(int lane, int64_t index) const {
    const hn::CappedTag<Lane, count> d;
    const hn::Rebind<Stored, decltype(d)> stored;
    Stored* elements = memory + index;
    HWY_UNROLL(8)
    for (std::size_t k = 0; k < count; k += hn::Lanes(d)) {
      if constexpr (sizeof(Stored) == sizeof(Lane)) {
        hn::StoreU(hn::LoadU(d, (storing ? lanes + lane : elements) + k), d, (storing ? elements : lanes + lane) + k);
      } else if constexpr (storing) {
        hn::StoreU(hn::TruncateTo(stored, hn::LoadU(d, lanes + lane + k)), stored, elements + k);
      } else {
        const hn::Rebind<int32_t, std::remove_const_t<decltype(d)>> widened;
        hn::StoreU(hn::BitCast(d, hn::PromoteTo(widened, hn::LoadU(stored, elements + k))), d, lanes + lane + k);
      }
    }
  }

  template <int count>
  HWY_INLINE void spread(int lane, int64_t index) const {
    const hn::CappedTag<Lane, count> d;
    const auto value = hn::Set(d, static_cast<Lane>(memory[index]));
    for (std::size_t k = 0; k < count; k += hn::Lanes(d)) hn::StoreU(value, d, lanes + lane + k);
  }

  Stored* memory;
  Lane* lanes;
};

template <class Stored>
const Step* load_uniform(const Step& step, Frame& frame) {
  const Stored element = frame.slots[step.in[0]].array<Stored>()[step.wrap(frame.slots[step.in[1]].bits)];
  frame.slots[step.result].bits = static_cast<BitsOf<Stored>>(element);
  return step.next();
}

template <class Move>
const Step* move_linear(const Step& step, Frame& frame) {
  const Move move(step, frame);
  const uint64_t base = frame.slots[step.in[1]].bits;
  const int64_t stride = step.wrap(frame.slots[step.in[2]].bits);
  const uint64_t last = Move::stores ? max_lanes : frame.slots[step.in[3]].bits;
  for (int first = frame.begin, end = frame.end; first < end; first += 64) {
    uint64_t word = frame.active.words[first / 64];
    const uint64_t start = base + static_cast<uint64_t>(stride) * first;
    if (word != 0 && static_cast<uint64_t>(first) >= last) {
      move.template spread<64>(first, step.wrap(base + stride * last));
      continue;
    }
    if (static_cast<uint64_t>(first) + 63 > last) {
      for (; word != 0; word &= word - 1) {
        const uint64_t lane = first + std::countr_zero(word);
        move.one(static_cast<int>(lane), step.wrap(base + stride * HWY_MIN(lane, last)));
      }
      continue;
    }
    if (word == full_word) {
      const int64_t index = step.wrap(start);
      if (stride == 1) {
        move.prefetch(index);
        move.template run<64>(first, index);
      } else if (stride == 0 && !Move::stores) {
        move.template spread<64>(first, index);
      } else {
        HWY_UNROLL(4)
        for (int k = 0; k < 64; ++k) move.one(first + k, index + k * stride);
      }
      continue;
    }
    for (int k = 0; stride == 1 && word != 0 && k < 64; k += run_length) {
      if (((word >> k) & 0xff) != 0xff) continue;
      move.template run<run_length>(first + k, step.wrap(start + k));
      word ^= uint64_t{0xff} << k;
    }
    for (; word != 0; word &= word - 1) {
      const int k = std::countr_zero(word);
      move.one(first + k, step.wrap(start + static_cast<uint64_t>(stride) * k));
    }
  }
  return step.next();
}

template <class Stored, bool padded>
const Step* load_borrowed(const Step& step, Frame& frame) {
  // Arithmetic reads whole blocks of lanes, active or not.
  const bool contiguous = frame.slots[step.in[2]].bits == 1 && frame.slots[step.in[3]].bits >= frame.extent - 1U;
  if (contiguous && frame.dense && (padded || frame.extent % lane_block == 0)) {
    const int64_t base = step.wrap(frame.slots[step.in[1]].bits);
    frame.slots[step.result] = Slot::of(frame.slots[step.in[0]].array<Stored>() + base);
    return step.next();
  }
  frame.slots[step.result] = Slot::of(frame.scratch + step.detail);
  return move_linear<Transfer<Stored, false>>(step, frame);
}

/// Whether offsets[k] is offsets[0] + k * slope throughout a run.
template <int slope, class Offset>
HWY_INLINE bool has_slope(const Offset* offsets) {
  const hn::CappedTag<Offset, run_length> d;
  auto difference = hn::Zero(d);
  for (std::size_t k = 0; k < run_length; k += hn::Lanes(d)) {
    const auto expected = hn::Add(hn::Set(d, offsets[0]), slope == 1 ? hn::Iota(d, k) : hn::Zero(d));
    difference = hn::Or(difference, hn::Xor(hn::LoadU(d, offsets + k), expected));
  }
  return hn::AllTrue(d, hn::Eq(difference, hn::Zero(d)));
}

/// Indices that come from division, as in tiles and strided views, are mostly runs all the same.
template <class Move, class Offset>
const Step* move_indexed(const Step& step, Frame& frame) {
  using Index = std::make_signed_t<Offset>;
  const Move move(step, frame);
  const auto base = frame.slots[step.in[1]].as<Offset>();
  const Offset* offsets = frame.slots[step.in[2]].array<Offset>();
  for (int first = frame.begin, end = frame.end; first < end; first += run_length) {
    uint32_t active = (frame.active.words[first / 64] >> (first % 64)) & 0xff;
    if (active != 0xff) {
      for (; active != 0; active &= active - 1) {
        const int lane = first + std::countr_zero(active);
        move.one(lane, static_cast<Index>(base + offsets[lane]));
      }
    } else if (has_slope<1>(offsets + first)) {
      move.template run<run_length>(first, static_cast<Index>(base + offsets[first]));
    } else if (!Move::stores && has_slope<0>(offsets + first)) {
      move.template spread<run_length>(first, static_cast<Index>(base + offsets[first]));
    } else {
      HWY_UNROLL(8)
      for (int k = 0; k < run_length; ++k) move.one(first + k, static_cast<Index>(base + offsets[first + k]));
    }
  }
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
  using Move = Transfer<Stored, storing>;
  if constexpr (!storing) {
    if (pattern == Pattern::uniform) return load_uniform<Stored>;
    if constexpr (sizeof(Stored) >= 4) {
      if (pattern == Pattern::borrowed) return load_borrowed<Stored, false>;
      if (pattern == Pattern::borrowed_scratch) return load_borrowed<Stored, true>;
    }
  }
  if (pattern == Pattern::indexed32) return move_indexed<Move, uint32_t>;
  if (pattern == Pattern::indexed64) return move_indexed<Move, uint64_t>;
  return move_linear<Move>;
}

template <bool storing>
StepFunction find_move_of_size(int bytes, Pattern pattern) {
  if (bytes == 1) return find_move<std::uint8_t, storing>(pattern);
  if (bytes == 2) return find_move<std::uint16_t, storing>(pattern);
  return bytes == 4 ? find_move<uint32_t, storing>(pattern) : find_move<uint64_t, storing>(pattern);
}

}  // namespace

StepFunction find_load(DType stored, Pattern pattern) {
  if (stored == int8) return find_move<std::int8_t, false>(pattern);
  if (stored == int16) return find_move<std::int16_t, false>(pattern);
  return find_move_of_size<false>(itemsize(stored), pattern);
}
StepFunction find_store(DType stored, Pattern pattern) { return find_move_of_size<true>(itemsize(stored), pattern); }

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_load);
HWY_EXPORT(find_store);
HWY_EXPORT(find_true);

StepFunction load_function(DType stored, Pattern pattern) { return HWY_DYNAMIC_DISPATCH(find_load)(stored, pattern); }
StepFunction store_function(DType stored, Pattern pattern) { return HWY_DYNAMIC_DISPATCH(find_store)(stored, pattern); }
LaneSet true_lanes(const std::uint32_t* bools, int extent) { return HWY_DYNAMIC_DISPATCH(find_true)(bools, extent); }

}  // namespace warploom::backends::cpu
#endif
