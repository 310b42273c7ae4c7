// Loads and stores as links. Whole vectors go straight between memory and the processor's registers, and the rest by
// way of a buffer. Highway compiles this file once for each instruction set.
#include <algorithm>

#include "backends/cpu/access.hpp"
#include "backends/cpu/fuse.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/access_links.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/access-inl.hpp"
#include "backends/cpu/link-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

template <class Stored, class = Vectors>
struct AccessLinks;

template <class Stored, std::size_t... k>
struct AccessLinks<Stored, std::index_sequence<k...>> {
  using Lane = BitsOf<Stored>;
  using B = Block<Lane>;
  using D = typename B::D;
  using Narrow = hn::Rebind<Stored, D>;
  static constexpr std::size_t width = B::width;
  static constexpr std::size_t piece = HWY_MIN(B::lanes, 64);
  static constexpr std::size_t bytes = B::lanes * sizeof(Stored);

  HWY_INLINE static Handed<0> read(const Stored* from) { return hn::BitCast(Floats(), load_widened(D(), from)); }
  HWY_INLINE static Handed<0> spread(const Stored* from) {
    return hn::BitCast(Floats(), hn::Set(D(), static_cast<Lane>(*from)));
  }
  HWY_INLINE static hn::Vec<Narrow> stored(Handed<0> x) { return narrowed<Stored>(hn::BitCast(D(), x)); }

  /// An inactive lane's index may lie anywhere, so this is no pointer arithmetic.
  HWY_INLINE static Stored* at(const Step* link, const Slot* slots, int64_t index) {
    return Slot{slots[link->in[0]].bits + index * sizeof(Stored)}.array<Stored>();
  }

  HWY_INLINE static Stored* element(const Step* link, const Slot* slots, uint64_t offset) {
    return at(link, slots, link->wrap(slots[link->in[1]].bits + offset));
  }

  HWY_INLINE static Stored* surveyed_element(const Step* link, const Slot* slots, std::size_t lane) {
    const uint32_t offset = slots[link->in[2]].array<Survey>()->offsets()[lane];
    return at(link, slots, static_cast<int32_t>(slots[link->in[1]].as<uint32_t>() + offset));
  }

  template <bool storing, Pattern pattern>
  HWY_NOINLINE static void move_block(const Step* link, std::size_t lane, const Frame& frame, Lane* buffer) {
    for (std::size_t first = 0; first < B::lanes; first += piece) {
      move_lanes<piece, Stored, storing, pattern>(*link, frame, static_cast<int>(lane + first), buffer + first);
    }
  }

  template <Pattern pattern>
  HWY_NOINLINE static void gather(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                  Handed<k>... x) {
    Lane* buffer = static_cast<Lane*>(frame.buffer);
    // Idle lanes compute too, and stale bits are often subnormal numbers, which take a hundred times as long.
    if (!B::is_dense(frame, lane)) std::fill_n(buffer, B::lanes, 0);
    move_block<false, pattern>(link, lane, frame, buffer);
    ((x = hn::BitCast(Floats(), hn::LoadU(D(), buffer + k * width))), ...);
    B::hand_on(link, slots, lane, frame, x...);
  }

  template <Pattern pattern>
  HWY_NOINLINE static void scatter(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                   Handed<k>... x) {
    Lane* buffer = static_cast<Lane*>(frame.buffer);
    B::write(buffer, x...);
    move_block<true, pattern>(link, lane, frame, buffer);
    ((x = hn::BitCast(Floats(), hn::LoadU(D(), buffer + k * width))), ...);
    B::run(link + 1, slots, lane, frame, x...);
  }

  HWY_INLINE static const Survey& survey(const Step* link, const Slot* slots) {
    return *slots[link->in[2]].array<Survey>();
  }
  HWY_INLINE static bool spans(int run, std::size_t lanes) { return static_cast<std::size_t>(run) >= lanes; }

  HWY_INLINE static bool loads_run(const Step* load, const Slot* slots, std::size_t lane, const Frame& frame) {
    return slots[load->in[2]].bits == 1 && slots[load->in[3]].bits >= lane + B::lanes - 1 && B::is_dense(frame, lane);
  }

  // Each case has a function of its own, so that the common ones need no stack frame.

  static void load_linear(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const uint64_t stride = slots[link->in[2]].bits;
    const Stored* from = element(link, slots, lane * stride);
    prefetch_for_load<bytes>(frame.streams[link->memory], from, link->detail);
    if (HWY_UNLIKELY(!loads_run(link, slots, lane, frame))) {
      return gather<Pattern::linear>(link, slots, lane, frame, x...);
    }
    B::hand_on(link, slots, lane, frame, read(from + k * width)...);
  }

  HWY_NOINLINE static void load_mixed(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                      Handed<k>... x) {
    const Survey& offsets = survey(link, slots);
    if (!B::is_dense(frame, lane)) return gather<Pattern::surveyed>(link, slots, lane, frame, x...);
    if (offsets.rises.holds<B::lanes>(lane)) {
      return B::hand_on(link, slots, lane, frame, read(surveyed_element(link, slots, lane) + k * width)...);
    }
    if (spans(offsets.level, B::lanes) || offsets.stays.holds<B::lanes>(lane)) {
      return B::hand_on(link, slots, lane, frame, Handed<k>(spread(surveyed_element(link, slots, lane)))...);
    }
    if (!spans(offsets.level, width)) return gather<Pattern::surveyed>(link, slots, lane, frame, x...);
    B::hand_on(link, slots, lane, frame, spread(surveyed_element(link, slots, lane + k * width))...);
  }

  HWY_NOINLINE static void load_vectors(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                        Handed<k>... x) {
    if (!spans(survey(link, slots).rising, width) || !B::is_dense(frame, lane)) {
      return load_mixed(link, slots, lane, frame, x...);
    }
    B::hand_on(link, slots, lane, frame, read(surveyed_element(link, slots, lane + k * width))...);
  }

  static void load_surveyed(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const Stored* from = surveyed_element(link, slots, lane);
    prefetch_for_load<bytes>(frame.streams[link->memory], from, link->detail);
    if (!spans(survey(link, slots).rising, B::lanes) || !B::is_dense(frame, lane)) {
      return load_vectors(link, slots, lane, frame, x...);
    }
    B::hand_on(link, slots, lane, frame, read(from + k * width)...);
  }

  /// Stores a block that is one run and returns true, or else only prefetches.
  template <class... V>
  HWY_INLINE static bool store_run(Stream& stream, Stored* to, bool is_run, V... x) {
    if constexpr (width * sizeof(Stored) >= 16) {
      if (stream.uncached) {
        stream.uncached = is_run && Slot::of(to).bits % 64 == 0;
        if (stream.uncached) return (hn::Stream(x, Narrow(), to + k * width), ..., true);
      }
    }
    prefetch_lead<bytes>(stream, to);
    if (is_run) (hn::StoreU(x, Narrow(), to + k * width), ...);
    return is_run;
  }

  static void store_linear(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const uint64_t stride = slots[link->in[2]].bits;
    const bool is_run = stride == 1 && B::is_dense(frame, lane);
    if (!store_run(frame.streams[link->memory], element(link, slots, lane * stride), is_run, stored(x)...)) {
      return scatter<Pattern::linear>(link, slots, lane, frame, x...);
    }
    B::run(link + 1, slots, lane, frame, x...);
  }

  HWY_NOINLINE static void store_vectors(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                         Handed<k>... x) {
    if (!spans(survey(link, slots).rising, width) || !B::is_dense(frame, lane)) {
      return scatter<Pattern::surveyed>(link, slots, lane, frame, x...);
    }
    Stored* const to[] = {surveyed_element(link, slots, lane + k * width)...};
    (hn::StoreU(stored(x), Narrow(), to[k]), ...);
    B::run(link + 1, slots, lane, frame, x...);
  }

  static void store_surveyed(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                             Handed<k>... x) {
    const bool is_run = spans(survey(link, slots).rising, B::lanes) && B::is_dense(frame, lane);
    if (!store_run(frame.streams[link->memory], surveyed_element(link, slots, lane), is_run, stored(x)...)) {
      return store_vectors(link, slots, lane, frame, x...);
    }
    B::run(link + 1, slots, lane, frame, x...);
  }

  static void load_float16(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const Step* load = link + 1;
    if (!loads_run(load, slots, lane, frame)) return B::run(load, slots, lane, frame, x...);
    const Stored* from = element(load, slots, lane);
    prefetch_for_load<bytes>(frame.streams[load->memory], from, load->detail);
    const hn::Rebind<hwy::float16_t, D> halves;
    B::hand_on(link + 2, slots, lane, frame,
               hn::PromoteTo(Floats(), hn::BitCast(halves, hn::LoadU(Narrow(), from + k * width)))...);
  }

  static void store_float16(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const Step* store = link + 2;
    if (slots[store->in[2]].bits != 1 || !B::is_dense(frame, lane)) return B::run(link + 1, slots, lane, frame, x...);
    const hn::Rebind<hwy::float16_t, D> halves;
    store_run(frame.streams[store->memory], element(store, slots, lane), true,
              hn::BitCast(Narrow(), hn::DemoteTo(halves, x))...);
    B::run(store + 1, slots, lane, frame, x...);
  }

  static StepFunction find_load(Pattern pattern) {
    if (pattern == Pattern::indexed32) return B::erased(gather<Pattern::indexed32>);
    if (pattern == Pattern::indexed64) return B::erased(gather<Pattern::indexed64>);
    return B::erased(pattern == Pattern::surveyed ? load_surveyed : load_linear);
  }

  static StepFunction find_store(Pattern pattern) {
    if (pattern == Pattern::indexed32) return B::erased(scatter<Pattern::indexed32>);
    if (pattern == Pattern::indexed64) return B::erased(scatter<Pattern::indexed64>);
    return B::erased(pattern == Pattern::surveyed ? store_surveyed : store_linear);
  }
};

}  // namespace

StepFunction find_load_link(DType stored, Pattern pattern) {
  return with_stored_type<false>(stored, [&](auto type) { return AccessLinks<decltype(type)>::find_load(pattern); });
}
StepFunction find_store_link(DType stored, Pattern pattern) {
  return with_stored_type<true>(stored, [&](auto type) { return AccessLinks<decltype(type)>::find_store(pattern); });
}
StepFunction find_float16_link(bool storing) {
  using Links = AccessLinks<std::uint16_t>;
  return Links::B::erased(storing ? Links::store_float16 : Links::load_float16);
}
#else
StepFunction find_float16_link(bool /*storing*/) { return nullptr; }
StepFunction find_load_link(DType /*stored*/, Pattern /*pattern*/) { return nullptr; }
StepFunction find_store_link(DType /*stored*/, Pattern /*pattern*/) { return nullptr; }
#endif

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_load_link);
HWY_EXPORT(find_store_link);
HWY_EXPORT(find_float16_link);

StepFunction float16_link(bool storing) { return HWY_DYNAMIC_DISPATCH(find_float16_link)(storing); }
StepFunction load_link(DType stored, Pattern pattern) { return HWY_DYNAMIC_DISPATCH(find_load_link)(stored, pattern); }
StepFunction store_link(DType stored, Pattern pattern) {
  return HWY_DYNAMIC_DISPATCH(find_store_link)(stored, pattern);
}

}  // namespace warploom::backends::cpu
#endif
