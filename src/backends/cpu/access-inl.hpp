// Moves the elements of up to 64 lanes, whichever are active and wherever they lie. Highway includes this once for each
// instruction set, hence the guard that toggles.
#if defined(WARPLOOM_CPU_ACCESS) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_ACCESS
#undef WARPLOOM_CPU_ACCESS
#else
#define WARPLOOM_CPU_ACCESS
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backends/cpu/access.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int32_t, std::int64_t, std::uint32_t, std::uint64_t;

/// How many neighbouring lanes are tested together for a run of neighbouring elements.
inline constexpr int run_length = 8;

template <std::size_t bytes>
HWY_INLINE void prefetch(uint64_t address) {
  HWY_UNROLL(8)
  for (std::size_t byte = 0; byte < bytes; byte += 64) hwy::Prefetch(Slot{address + byte}.array<char>());
}

/// Without a lead, the best guess is the memory `distance` bytes further on.
template <std::size_t bytes>
HWY_INLINE void prefetch_for_load(Stream& stream, const void* from, int64_t distance) {
  const uint64_t next = stream.advance(Slot::of(from).bits, bytes);
  prefetch<bytes>(stream.lead != 0 ? next : Slot::of(from).bits + distance);
}

/// Returns whether there was a lead to follow.
template <std::size_t bytes>
HWY_INLINE bool prefetch_lead(Stream& stream, const void* at) {
  const uint64_t next = stream.advance(Slot::of(at).bits, bytes);
  if (stream.lead != 0) prefetch<bytes>(next);
  return stream.lead != 0;
}

template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from) {
  if constexpr (sizeof(Stored) == sizeof(hn::TFromD<D>)) {
    return hn::LoadU(d, from);
  } else {
    return hn::BitCast(d, hn::PromoteTo(hn::Rebind<int32_t, D>(), hn::LoadU(hn::Rebind<Stored, D>(), from)));
  }
}

template <class Stored, class V>
HWY_INLINE auto narrowed(V x) {
  if constexpr (sizeof(Stored) == sizeof(hn::TFromV<V>)) {
    return x;
  } else {
    return hn::TruncateTo(hn::Rebind<Stored, hn::DFromV<V>>(), x);
  }
}

template <class D, class Stored>
HWY_INLINE void store_narrowed(hn::Vec<D> x, D /*d*/, Stored* to) {
  hn::StoreU(narrowed<Stored>(x), hn::Rebind<Stored, D>(), to);
}

/// Which way elements of type Stored go between memory and a lane array.
template <class Stored, bool storing>
struct Transfer {
  using Lane = BitsOf<Stored>;
  static constexpr bool stores = storing;

  HWY_INLINE void one(int lane, int64_t index) const {
    if constexpr (storing) {
      memory[index] = static_cast<Stored>(lanes[lane]);
    } else {
      lanes[lane] = static_cast<Lane>(memory[index]);
    }
  }

  template <int count>
  HWY_INLINE void run(int lane, int64_t index) const {
    const hn::CappedTag<Lane, count> d;
    Stored* elements = memory + index;
    HWY_UNROLL(8)
    for (std::size_t k = 0; k < count; k += hn::Lanes(d)) {
      if constexpr (storing) {
        store_narrowed(hn::LoadU(d, lanes + lane + k), d, elements + k);
      } else {
        hn::StoreU(load_widened(d, elements + k), d, lanes + lane + k);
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
  /// Of the first lane that is moved.
  Lane* lanes;
};

template <int count, class Move>
HWY_INLINE void move_linear(const Move& move, const Step& step, const Frame& frame, int first) {
  uint64_t active = frame.active.bits<count>(first);
  const uint64_t base = frame.slots[step.in[1]].bits;
  const int64_t stride = step.wrap(frame.slots[step.in[2]].bits);
  const uint64_t last = Move::stores ? max_lanes : frame.slots[step.in[3]].bits;
  const auto index = [&](uint64_t lane) { return step.wrap(base + stride * HWY_MIN(lane, last)); };
  if (active == 0) return;
  const int64_t start = index(first);
  if (!Move::stores && (static_cast<uint64_t>(first) >= last || stride == 0))
    return move.template spread<count>(0, start);
  if (frame.active.holds<count>(first) && first + count - 1U <= last) {
    if (stride == 1) return move.template run<count>(0, start);
    HWY_UNROLL(4)
    for (int k = 0; k < count; ++k) move.one(k, start + k * stride);
    return;
  }
  for (int k = 0; stride == 1 && k < count && first + k + run_length - 1U <= last; k += run_length) {
    if (((active >> k) & 0xff) != 0xff) continue;
    move.template run<run_length>(k, index(first + k));
    active ^= uint64_t{0xff} << k;
  }
  for (; active != 0; active &= active - 1) move.one(std::countr_zero(active), index(first + std::countr_zero(active)));
}

/// Whether offsets[k] is offsets[0] + k * slope throughout a run.
template <int slope, class Offset>
  requires(slope <= 2)
HWY_INLINE bool has_slope(const Offset* offsets) {
  const hn::CappedTag<Offset, run_length> d;
  auto difference = hn::Zero(d);
  for (std::size_t k = 0; k < run_length; k += hn::Lanes(d)) {
    const auto expected =
        hn::Add(hn::Set(d, offsets[0]), slope == 0 ? hn::Zero(d) : hn::ShiftLeft<slope / 2>(hn::Iota(d, k)));
    difference = hn::Or(difference, hn::Xor(hn::LoadU(d, offsets + k), expected));
  }
  return hn::AllTrue(d, hn::Eq(difference, hn::Zero(d)));
}

/// Indices that come from division, as in tiles and strided views, are mostly runs all the same.
template <int count, Pattern pattern, class Move>
HWY_INLINE void move_indexed(const Move& move, const Step& step, const Frame& frame, int first) {
  using Offset = std::conditional_t<pattern == Pattern::indexed64, uint64_t, uint32_t>;
  constexpr bool surveyed = pattern == Pattern::surveyed;
  const Slot third = frame.slots[step.in[2]];
  const Offset* offsets = third.array<Offset>() + first;
  uint64_t rises = 0, stays = 0;
  if constexpr (surveyed) {
    const Survey& survey = *third.array<Survey>();
    offsets = survey.offsets() + first;
    rises = survey.rises.bits<count>(first);
    stays = survey.stays.bits<count>(first);
  }
  const auto base = frame.slots[step.in[1]].as<Offset>();
  const auto index = [&](int k) { return static_cast<std::make_signed_t<Offset>>(base + offsets[k]); };
  uint64_t active = frame.active.bits<count>(first);
  for (int k = 0; active != 0; k += run_length, active >>= run_length) {
    if ((active & 0xff) != 0xff) {
      for (uint32_t rest = active & 0xff; rest != 0; rest &= rest - 1) {
        move.one(k + std::countr_zero(rest), index(k + std::countr_zero(rest)));
      }
    } else if (surveyed ? (~rises >> k & 0x7f) == 0 : has_slope<1>(offsets + k)) {
      move.template run<run_length>(k, index(k));
    } else if (!Move::stores && (surveyed ? (~stays >> k & 0x7f) == 0 : has_slope<0>(offsets + k))) {
      move.template spread<run_length>(k, index(k));
    } else {
      HWY_UNROLL(8)
      for (int n = 0; n < run_length; ++n) move.one(k + n, index(k + n));
    }
  }
}

/// For the `count` lanes from `first` on, whose values are at `lanes`.
template <int count, class Stored, bool storing, Pattern pattern>
HWY_INLINE void move_lanes(const Step& step, const Frame& frame, int first, BitsOf<Stored>* lanes) {
  const Transfer<Stored, storing> move{frame.slots[step.in[0]].array<Stored>(), lanes};
  if constexpr (pattern == Pattern::linear) {
    move_linear<count>(move, step, frame, first);
  } else {
    move_indexed<count, pattern>(move, step, frame, first);
  }
}

/// Calls `find` with a value of the type in which a dtype's elements are moved.
template <bool storing, class Find>
StepFunction with_stored_type(DType stored, Find find) {
  if constexpr (!storing) {
    if (stored == int8) return find(std::int8_t{});
    if (stored == int16) return find(std::int16_t{});
  }
  if (itemsize(stored) == 1) return find(std::uint8_t{});
  if (itemsize(stored) == 2) return find(std::uint16_t{});
  return itemsize(stored) == 4 ? find(uint32_t{}) : find(uint64_t{});
}

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
