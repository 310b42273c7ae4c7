// Highway compiles this file once for each instruction set.
#include <algorithm>

#include "backends/cpu/fuse.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fused_links.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/access-inl.hpp"
#include "backends/cpu/link-inl.hpp"
#include "backends/cpu/vector_ops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

/// `half` is the dtype that Stored has the bits of, or float32 for none.
template <class Stored, Pattern pattern, DType half, class = Vectors>
struct Siblings;

template <class Stored, Pattern pattern, DType half, std::size_t... k>
struct Siblings<Stored, pattern, half, std::index_sequence<k...>> {
  using Lane = BitsOf<Stored>;
  using B = Block<Lane>;
  using D = typename B::D;
  static constexpr std::size_t piece = HWY_MIN(B::lanes, 64);
  static constexpr std::size_t bytes = B::lanes * sizeof(Stored);

  HWY_INLINE static const Survey& survey(const Step* load, const Slot* slots) {
    return *slots[load->in[2]].array<Survey>();
  }

  /// How many lanes at a time take neighbouring elements.
  HWY_INLINE static std::size_t run(const Step* load, const Slot* slots, std::size_t lane, const Frame& frame) {
    if (!B::is_dense(frame, lane)) return 0;
    if constexpr (pattern == Pattern::surveyed) return survey(load, slots).rising;
    return slots[load->in[2]].bits == 1 && slots[load->in[3]].bits >= lane + B::lanes - 1 ? B::lanes : 0;
  }

  HWY_INLINE static uint64_t offset(const Step* load, const Slot* slots, std::size_t lane) {
    return pattern == Pattern::surveyed ? survey(load, slots).offsets()[lane] : lane * slots[load->in[2]].bits;
  }

  HWY_INLINE static const Stored* element(const Step* load, const Slot* slots, uint64_t memory, uint64_t offset) {
    const uint64_t index = slots[load->in[1]].bits + offset;
    const int64_t wrapped = pattern == Pattern::surveyed ? static_cast<int32_t>(index) : load->wrap(index);
    return Slot{memory + wrapped * sizeof(Stored)}.array<Stored>();
  }

  HWY_INLINE static void point(const Step* load, std::size_t lane, const Frame& frame, const void* block) {
    frame.slots[load->result].bits = Slot::of(block).bits - lane * sizeof(Lane);
  }

  HWY_INLINE static Lane* own_block(const Step* load, std::size_t lane, const Frame& frame) {
    point(load, lane, frame, frame.scratch + load->detail);
    return reinterpret_cast<Lane*>(frame.scratch + load->detail);
  }

  HWY_INLINE static hn::Vec<D> decoded(hn::Vec<D> bits) {
    if constexpr (half == float16) return hn::BitCast(D(), float16_value(D(), bits));
    if constexpr (half == bfloat16) return hn::ShiftLeft<16>(bits);
    return bits;
  }

  HWY_INLINE static hn::Vec<D> read(const Stored* from) {
    if constexpr (half == float16) {
      const auto halves = hn::BitCast(hn::Rebind<hwy::float16_t, D>(), hn::LoadU(hn::Rebind<Stored, D>(), from));
      return hn::BitCast(D(), hn::PromoteTo(Floats(), halves));
    }
    return decoded(load_widened(D(), from));
  }

  HWY_NOINLINE static void gather(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                  Handed<k>... x) {
    for (int n = 0; n < sibling_count; ++n) {
      Lane* block = own_block(++link, lane, frame);
      // As for a single load, idle lanes get zeros.
      if (!B::is_dense(frame, lane)) std::fill_n(block, B::lanes, 0);
      for (std::size_t first = 0; first < B::lanes; first += piece) {
        move_lanes<piece, Stored, false, pattern>(*link, frame, static_cast<int>(lane + first), block + first);
      }
      if constexpr (is_half(half))
        (hn::StoreU(decoded(hn::LoadU(D(), block + k * B::width)), D(), block + k * B::width), ...);
    }
    B::run(link + 1, slots, lane, frame, x...);
  }

  HWY_NOINLINE static void copy(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                Handed<k>... x) {
    if (run(link + 1, slots, lane, frame) < B::width) return gather(link, slots, lane, frame, x...);
    const uint64_t memory = slots[link[1].in[0]].bits, first = offset(link + 1, slots, lane);
    const int64_t apart[] = {static_cast<int32_t>(
        pattern == Pattern::surveyed ? offset(link + 1, slots, lane + k * B::width) - first : k * B::width)...};
    HWY_UNROLL(4)
    for (int n = 1; n <= sibling_count; ++n) {
      const Stored* from = element(link + n, slots, memory, first);
      Lane* block = own_block(link + n, lane, frame);
      (hn::StoreU(read(from + apart[k]), D(), block + k * B::width), ...);
    }
    B::run(link + sibling_count + 1, slots, lane, frame, x...);
  }

  static void load(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const uint64_t memory = slots[link[1].in[0]].bits, first = offset(link + 1, slots, lane);
    Stream& stream = frame.streams[link[1].memory];
    const uint64_t next = stream.advance(Slot::of(element(link + 1, slots, memory, first)).bits, sibling_count * bytes);
    const bool led = stream.lead != 0;
    HWY_UNROLL(4)
    for (int n = 0; led && n < sibling_count; ++n) prefetch<bytes>(next + n * bytes);
    for (int n = 1; !led && n <= sibling_count; ++n) {
      prefetch<bytes>(Slot::of(element(link + n, slots, memory, first)).bits + link->detail);
    }
    if (sizeof(Stored) < sizeof(Lane) || run(link + 1, slots, lane, frame) < B::lanes) {
      return copy(link, slots, lane, frame, x...);
    }
    HWY_UNROLL(4)
    for (int n = 1; n <= sibling_count; ++n) point(link + n, lane, frame, element(link + n, slots, memory, first));
    B::run(link + sibling_count + 1, slots, lane, frame, x...);
  }
};

template <Math math, class T, class = Vectors>
struct Tree;

template <Math math, class T, std::size_t... k>
struct Tree<math, T, std::index_sequence<k...>> {
  using B = Block<T>;
  using D = typename B::D;

  HWY_INLINE static hn::Vec<D> join(hn::Vec<D> a, hn::Vec<D> b) { return evaluate<math>(D(), a, b, b); }
  HWY_INLINE static hn::Vec<D> join(const T* a, const T* b) { return join(hn::LoadU(D(), a), hn::LoadU(D(), b)); }

  static void run(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const auto operand = [&](int n) { return slots[link->in[n]].array<T>() + lane; };
    const T *a = operand(0), *b = operand(1), *c = operand(2), *d = operand(3);
    constexpr std::size_t width = B::width;
    ((x = hn::BitCast(Floats(), join(join(a + k * width, b + k * width), join(c + k * width, d + k * width)))), ...);
    B::hand_on(link, slots, lane, frame, x...);
  }
};

template <class T, class = Vectors>
struct SquaredDifference;

template <class T, std::size_t... k>
struct SquaredDifference<T, std::index_sequence<k...>> {
  using B = Block<T>;
  using D = typename B::D;

  template <Shape shape, int handed>
  static void run(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const StepFunction self = link->run;
    do {
      const Operand<D, false> a(slots[link->in[0]], lane);
      const Operand<D, (shape & 2) != 0> b(slots[link->in[1]], lane);
      const Operand<D, (shape & 4) != 0> c(slots[link->in[2]], lane);
      const hn::Vec<D> terms[] = {(handed == 0 ? hn::BitCast(D(), x) : a.at(k * B::width)) - b.at(k * B::width)...};
      ((x = hn::BitCast(Floats(),
                        hn::MulAdd(terms[k], terms[k], handed == 2 ? hn::BitCast(D(), x) : c.at(k * B::width)))),
       ...);
      B::keep(link, slots, lane, x...);
    } while ((++link)->run == self);
    B::run(link, slots, lane, frame, x...);
  }

  template <int handed>
  static StepFunction find(Shape shape) {
    constexpr typename B::Function by_shape[] = {run<0, handed>, run<2, handed>, run<4, handed>, run<6, handed>};
    return B::erased(by_shape[shape / 2]);
  }

  static StepFunction find(Shape shape, int handed) {
    return handed == 0 ? find<0>(shape) : handed == 2 ? find<2>(shape) : find<nothing_handed>(shape);
  }
};

template <class T, class = Vectors>
struct Polynomial;

template <class T, std::size_t... k>
struct Polynomial<T, std::index_sequence<k...>> {
  using B = Block<T>;
  using D = typename B::D;

  static void run(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const T* lanes = slots[link->in[1]].array<T>() + lane;
    const hn::Vec<D> argument[] = {hn::LoadU(D(), lanes + k * B::width)...};
    const Step* const end = link + link->detail;
    do {
      const auto term = hn::Set(D(), slots[link->in[2]].as<T>());
      ((x = hn::BitCast(Floats(), hn::MulAdd(hn::BitCast(D(), x), argument[k], term))), ...);
    } while (++link != end);
    B::hand_on(link - 1, slots, lane, frame, x...);
  }
};

template <class = Vectors>
struct RangeGuard;

template <std::size_t... k>
struct RangeGuard<std::index_sequence<k...>> {
  using B = Block<int32_t>;
  using D = B::D;

  static void run(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const int32_t* lanes = slots[link->in[0]].array<int32_t>() + lane;
    const auto mask = hn::Set(D(), slots[link->in[1]].as<int32_t>());
    auto greatest = hn::LoadU(D(), lanes) & mask;
    ((greatest = k == 0 ? greatest : hn::Max(greatest, hn::LoadU(D(), lanes + k * B::width) & mask)), ...);
    if (HWY_LIKELY(hn::AllTrue(D(), hn::Lt(greatest, hn::Set(D(), slots[link->in[2]].as<int32_t>()))))) {
      return B::run(link->target(), slots, lane, frame, x...);
    }
    B::run(link + 1, slots, lane, frame, x...);
  }
};

template <class Stored, DType half>
StepFunction find_siblings_of(Pattern pattern) {
  return Block<BitsOf<Stored>>::erased(pattern == Pattern::surveyed ? Siblings<Stored, Pattern::surveyed, half>::load
                                                                    : Siblings<Stored, Pattern::linear, half>::load);
}

template <class T, Math... reducing>
StepFunction find_tree_among(Math math) {
  StepFunction found = nullptr;
  ((found = math == reducing ? Block<T>::erased(Tree<reducing, T>::run) : found), ...);
  return found;
}

}  // namespace

StepFunction find_siblings(DType stored, Pattern pattern) {
  if (stored == float16) return find_siblings_of<std::uint16_t, float16>(pattern);
  if (stored == bfloat16) return find_siblings_of<std::uint16_t, bfloat16>(pattern);
  return with_stored_type<false>(stored, [&](auto type) { return find_siblings_of<decltype(type), float32>(pattern); });
}

StepFunction find_tree(Math math, DType dtype) {
  using enum Math;
  if (dtype == float32) return find_tree_among<float, add, min, max, minimum, maximum>(math);
  if (dtype == float64) return find_tree_among<double, add, min, max, minimum, maximum>(math);
  if (dtype == int64) return find_tree_among<int64_t, add, min, max>(math);
  return dtype == int32 ? find_tree_among<int32_t, min, max>(math) : find_tree_among<uint32_t, add>(math);
}

StepFunction find_squared_difference(DType dtype, Shape shape, int handed) {
  return dtype == float32 ? SquaredDifference<float>::find(shape, handed)
                          : SquaredDifference<double>::find(shape, handed);
}

StepFunction find_polynomial(DType dtype) {
  return dtype == float32 ? Block<float>::erased(Polynomial<float>::run)
                          : Block<double>::erased(Polynomial<double>::run);
}

StepFunction find_range_guard() { return Block<int32_t>::erased(RangeGuard<>::run); }
#else
StepFunction find_squared_difference(DType /*dtype*/, Shape /*shape*/, int /*handed*/) { return nullptr; }
StepFunction find_polynomial(DType /*dtype*/) { return nullptr; }
StepFunction find_range_guard() { return nullptr; }
StepFunction find_siblings(DType /*stored*/, Pattern /*pattern*/) { return nullptr; }
StepFunction find_tree(Math /*math*/, DType /*dtype*/) { return nullptr; }
#endif

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_siblings);
HWY_EXPORT(find_tree);
HWY_EXPORT(find_squared_difference);
HWY_EXPORT(find_polynomial);
HWY_EXPORT(find_range_guard);

StepFunction siblings_link(DType stored, Pattern pattern) {
  return HWY_DYNAMIC_DISPATCH(find_siblings)(stored, pattern);
}
StepFunction squared_difference_link(DType dtype, Shape shape, int handed) {
  return HWY_DYNAMIC_DISPATCH(find_squared_difference)(dtype, shape, handed);
}
StepFunction polynomial_link(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_polynomial)(dtype); }
StepFunction range_guard_link() { return HWY_DYNAMIC_DISPATCH(find_range_guard)(); }
StepFunction tree_link(Math math, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_tree)(math, dtype); }

}  // namespace warploom::backends::cpu
#endif
