// Chains, and the links that neither compute nor move. Highway compiles this file once for each instruction set.
#include "backends/cpu/chain.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/chain.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/access-inl.hpp"
#include "backends/cpu/link-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

template <class T, class = Vectors>
struct Chain;

template <class T, std::size_t... k>
struct Chain<T, std::index_sequence<k...>> {
  using B = Block<T>;
  using D = typename B::D;
  static constexpr std::size_t block_bytes = B::lanes * sizeof(T);

  static const Step* run(const Step& step, Frame& frame) {
    Slot* const slots = frame.slots;
    Slot* const temporaries = slots + step.in[0];
    const Slot* const past_temporaries = temporaries + step.detail;
    const uint64_t room = slots[step.in[1]].bits;
    for (std::size_t lane = frame.begin, end = frame.end; lane < end; lane += B::lanes) {
      uint64_t place = room - lane * sizeof(T);
      for (Slot* slot = temporaries; slot != past_temporaries; ++slot, place += block_bytes) slot->bits = place;
      B::run(&step + 1, slots, lane, frame, Handed<k>(hn::Zero(Floats()))...);
    }
#if HWY_ARCH_X86
    // The compiler cannot see that links leave wide values behind, and SSE code would stall on them for 150 cycles.
    _mm256_zeroupper();
#endif
    return step.target();
  }

  static void end(const Step* /*link*/, const Slot* /*slots*/, std::size_t /*lane*/, const Frame& /*frame*/,
                  Handed<k>... /*x*/) {}

  static void guard(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const bool skips = hn::AllFalse(D(), hn::MaskFromVec((hn::BitCast(D(), x) | ...)));
    if (HWY_LIKELY(skips)) return B::run(link->target(), slots, lane, frame, x...);
    B::hand_on(link, slots, lane, frame, x...);
  }

  static void fetch_ahead(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    for (const Register id : link->in) {
      if (id == zero) break;
      prefetch_for_load<block_bytes>(frame.streams[link->memory], slots[id].array<T>() + lane, link->detail);
    }
    B::run(link + 1, slots, lane, frame, x...);
  }

  HWY_INLINE static void blend(const Frame& frame, T* to, std::size_t lane, Handed<0> x) {
    const auto bits = hn::Set(D(), static_cast<T>(frame.active.bits<B::width>(lane)));
    const auto active = hn::TestBit(bits, hn::Shl(hn::Set(D(), 1), hn::Iota(D(), 0)));
    hn::StoreU(hn::IfThenElse(active, hn::BitCast(D(), x), hn::LoadU(D(), to + lane)), D(), to + lane);
  }

  static void assign(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    T* to = slots[link->result].array<T>();
    if (frame.active.holds<B::lanes>(lane)) {
      B::write(to + lane, x...);
    } else {
      (blend(frame, to, lane + k * B::width, x), ...);
    }
    B::run(link + 1, slots, lane, frame, x...);
  }

  static StepFunction find(Link link) {
    constexpr typename B::Function functions[] = {assign, guard, fetch_ahead, end};
    return B::erased(functions[static_cast<int>(link)]);
  }
};

}  // namespace

StepFunction find_chain(int bytes) { return bytes == 8 ? Chain<uint64_t>::run : Chain<uint32_t>::run; }

StepFunction find_link(Link link, int bytes) {
  return bytes == 8 ? Chain<uint64_t>::find(link) : Chain<uint32_t>::find(link);
}
#else
StepFunction find_chain(int /*bytes*/) { return nullptr; }
StepFunction find_link(Link /*link*/, int /*bytes*/) { return nullptr; }
#endif

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_chain);
HWY_EXPORT(find_link);

StepFunction chain_function(int bytes) { return HWY_DYNAMIC_DISPATCH(find_chain)(bytes); }
StepFunction link_function(Link link, int bytes) { return HWY_DYNAMIC_DISPATCH(find_link)(link, bytes); }

}  // namespace warploom::backends::cpu
#endif
