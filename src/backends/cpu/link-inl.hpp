// What all links share. Highway includes this once for each instruction set, hence the guard that toggles.
#if defined(WARPLOOM_CPU_LINK) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_LINK
#undef WARPLOOM_CPU_LINK
#else
#define WARPLOOM_CPU_LINK
#endif

#include <hwy/highway.h>

#include <utility>

#include "backends/cpu/chain.hpp"

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
/// Whatever their dtype, vectors travel as floats.
template <std::size_t>
using Handed = hn::Vec<Floats>;

/// Eight vectors are what calling conventions pass in registers, so a link's last call is a jump and moves nothing.
using Vectors = std::make_index_sequence<8>;

template <class T, class = Vectors>
struct Block;

template <class T, std::size_t... k>
struct Block<T, std::index_sequence<k...>> {
  using D = hn::ScalableTag<T>;
  using Function = void (*)(const Step*, const Slot*, std::size_t, const Frame&, Handed<k>...);
  static constexpr std::size_t width = hn::MaxLanes(D());
  static constexpr std::size_t lanes = width * sizeof...(k);
  static_assert(lane_block % lanes == 0 && lanes * sizeof(T) <= max_block_bytes);

  static StepFunction erased(Function link) {
    return reinterpret_cast<StepFunction>(reinterpret_cast<void (*)()>(link));
  }

  HWY_INLINE static void run(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                             Handed<k>... x) {
    reinterpret_cast<Function>(reinterpret_cast<void (*)()>(link->run))(link, slots, lane, frame, x...);
  }

  HWY_INLINE static void write(T* to, Handed<k>... x) { (hn::StoreU(hn::BitCast(D(), x), D(), to + k * width), ...); }

  HWY_INLINE static void keep(const Step* link, const Slot* slots, std::size_t lane, Handed<k>... x) {
    if (link->result != zero) write(slots[link->result].array<T>() + lane, x...);
  }

  /// Ends a link whose result is x.
  HWY_INLINE static void hand_on(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                 Handed<k>... x) {
    keep(link, slots, lane, x...);
    run(link + 1, slots, lane, frame, x...);
  }

  /// A quick test that misses blocks which are wholly active only if others are partly so.
  HWY_INLINE static bool is_dense(const Frame& frame, std::size_t lane) {
    return lane + lanes <= static_cast<std::size_t>(frame.dense_extent);
  }
};

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
