// Accesses in which each thread moves several neighbouring elements, as with complex numbers, short rows and
// transpositions. Highway compiles this file once for each instruction set.
#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/access.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/neighbours.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/access-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

template <Pattern pattern>
HWY_INLINE const uint32_t* offsets_of(const Step& access, const Frame& frame) {
  const Slot third = frame.slots[access.in[2]];
  return pattern == Pattern::surveyed ? third.array<Survey>()->offsets() : third.array<uint32_t>();
}

template <class Stored, bool storing>
struct Neighbours {
  using T = BitsOf<Stored>;
  using D = hn::CappedTag<T, 32 / sizeof(T)>;
  using V = hn::Vec<D>;
  /// Squares of this side are transposed within each 16 bytes of a vector.
  static constexpr int side = 16 / sizeof(T);
  static constexpr int width = hn::MaxLanes(D());

  HWY_INLINE static void transpose(V (&rows)[side]) {
    const D d;
    const V low = hn::InterleaveLower(d, rows[0], rows[side / 2]),
            high = hn::InterleaveUpper(d, rows[0], rows[side / 2]);
    if constexpr (side == 2) {
      rows[0] = low;
      rows[1] = high;
    } else {
      const V odd_low = hn::InterleaveLower(d, rows[1], rows[3]), odd_high = hn::InterleaveUpper(d, rows[1], rows[3]);
      rows[0] = hn::InterleaveLower(d, low, odd_low);
      rows[1] = hn::InterleaveUpper(d, low, odd_low);
      rows[2] = hn::InterleaveLower(d, high, odd_high);
      rows[3] = hn::InterleaveUpper(d, high, odd_high);
    }
  }

  /// A vector's halves belong to threads that are `side` apart.
  template <class Place>
  HWY_INLINE static void move_row(V& row, const Place& place, int thread) {
    Stored* const elements = place(thread);
    const hn::Full128<T> half;
    if constexpr (width == side && storing) {
      store_narrowed(row, D(), elements);
    } else if constexpr (width == side) {
      row = load_widened(D(), elements);
    } else if constexpr (storing) {
      store_narrowed(hn::LowerHalf(half, row), half, elements);
      store_narrowed(hn::UpperHalf(half, row), half, place(thread + side));
    } else {
      row = hn::Combine(D(), load_widened(half, place(thread + side)), load_widened(half, elements));
    }
  }

  /// `side` neighbours for each of `width` threads, of which the k-th has them at `place(k)`.
  template <class Place>
  HWY_INLINE static void move_square(const Place& place, T* const* arrays, int lane) {
    V rows[side];
    HWY_UNROLL(4)
    for (int k = 0; k < side; ++k) {
      storing ? void(rows[k] = hn::LoadU(D(), arrays[k] + lane)) : move_row(rows[k], place, k);
    }
    transpose(rows);
    HWY_UNROLL(4)
    for (int k = 0; k < side; ++k) {
      storing ? move_row(rows[k], place, k) : hn::StoreU(rows[k], D(), arrays[k] + lane);
    }
  }

  /// The same for `count` neighbours, which are at least `side`.
  template <class Place>
  HWY_INLINE static void move_squares(const Place& place, int count, T* const* arrays, int lane) {
    for (int done = 0; done < count; done += side) {
      const int first = std::min(done, count - side);
      move_square([&](int k) { return place(k) + first; }, arrays + first, lane);
    }
  }

  /// Long rows go on to the right.
  HWY_INLINE static void prefetch_along_row(const Stored* elements) { prefetch<1>(Slot::of(elements).bits + 128); }

  static void find_arrays(const Step* accesses, int count, Frame& frame, T** arrays) {
    for (int k = 0; k < count; ++k) {
      if (!storing) frame.slots[accesses[k].result] = Slot::of(frame.scratch + accesses[k].detail);
      arrays[k] = frame.slots[storing ? accesses[k].in[3] : accesses[k].result].template array<T>();
    }
  }

  HWY_INLINE static void move_pairs(Stored* elements, T* first, T* second) {
    if constexpr (storing) {
      const hn::Rebind<Stored, D> stored;
      hn::StoreInterleaved2(narrowed<Stored>(hn::LoadU(D(), first)), narrowed<Stored>(hn::LoadU(D(), second)), stored,
                            elements);
    } else {
      const V low = load_widened(D(), elements), high = load_widened(D(), elements + width);
      hn::StoreU(hn::ConcatEven(D(), high, low), D(), first);
      hn::StoreU(hn::ConcatOdd(D(), high, low), D(), second);
    }
  }

  static bool are_neighbours(const Step* accesses, int count, const Frame& frame, bool may_be_clamped) {
    const int64_t base = accesses->wrap(frame.slots[accesses->in[1]].bits);
    for (int k = 0; k < count; ++k) {
      if (accesses[k].wrap(frame.slots[accesses[k].in[1]].bits) != base + k) return false;
      if (may_be_clamped && frame.slots[accesses[k].in[3]].bits < frame.end - 1U) return false;
    }
    return true;
  }

  static const Step* run_strided(const Step& step, Frame& frame) {
    const Step* accesses = step.next();
    const int count = step.detail;
    const int64_t stride = accesses->wrap(frame.slots[accesses->in[2]].bits);
    const bool pairs = count == 2 && stride == 2;
    if (!frame.dense() || stride < count || (count < side && !pairs) ||
        !are_neighbours(accesses, count, frame, !storing)) {
      return accesses;
    }
    T* arrays[max_neighbours];
    find_arrays(accesses, count, frame, arrays);
    Stored* const memory =
        frame.slots[accesses->in[0]].array<Stored>() + accesses->wrap(frame.slots[accesses->in[1]].bits);
    const int end = frame.end;
    int lane = frame.begin;
    Stream& stream = frame.streams[accesses->memory];
    const uint64_t bytes = width * sizeof(Stored) * count;
    uint64_t next = stream.advance(Slot::of(memory + lane * stride).bits, bytes * (end - lane) / width);
    stream.advance(Slot::of(memory + (end - 1) * stride).bits, 0);
    const bool led = stream.lead != 0;
    for (T *first = arrays[0], *second = arrays[1]; pairs && lane + width <= end; lane += width, next += bytes) {
      if (led) prefetch<2 * width * sizeof(Stored)>(next);
      move_pairs(memory + 2 * lane, first + lane, second + lane);
    }
    for (; lane + width <= end; lane += width, next += bytes) {
      Stored* const elements = memory + lane * stride;
      if (led) {
        for (uint64_t byte = 0; byte < bytes; byte += 64) prefetch<1>(next + byte);
      } else {
        for (int k = 0; k < width; ++k) prefetch_along_row(elements + k * stride);
      }
      move_squares([&](int k) { return elements + k * stride; }, count, arrays, lane);
    }
    for (; lane < end; ++lane) {
      for (int k = 0; k < count; ++k) Transfer<Stored, storing>{memory, arrays[k]}.one(lane, lane * stride + k);
    }
    return accesses + count;
  }

  template <Pattern pattern>
  static const Step* run_indexed(const Step& step, Frame& frame) {
    const Step* accesses = step.next();
    const int count = step.detail;
    if (!frame.dense() || count < side || !are_neighbours(accesses, count, frame, false)) return accesses;
    T* arrays[max_neighbours];
    find_arrays(accesses, count, frame, arrays);
    Stored* const memory = frame.slots[accesses->in[0]].array<Stored>();
    const auto base = frame.slots[accesses->in[1]].as<uint32_t>();
    const uint32_t* const offsets = offsets_of<pattern>(*accesses, frame);
    const auto index = [&](int lane) { return static_cast<int32_t>(base + offsets[lane]); };
    const int end = frame.end;
    int lane = frame.begin;
    for (; lane + width <= end; lane += width) {
      Stored* places[width];
      HWY_UNROLL(8)
      for (int k = 0; k < width; ++k) prefetch_along_row(places[k] = memory + index(lane + k));
      move_squares([&](int k) { return places[k]; }, count, arrays, lane);
    }
    for (; lane < end; ++lane) {
      for (int k = 0; k < count; ++k) Transfer<Stored, storing>{memory, arrays[k]}.one(lane, index(lane) + k);
    }
    return accesses + count;
  }
};

/// Moves the pairs of 64 lanes and returns true, if each vector's lie in order.
template <bool storing, class T, class Place>
HWY_INLINE bool move_runs_of_pairs(const Place& place, const uint32_t* offsets, T* evens, T* odds) {
  const hn::ScalableTag<T> d;
  const hn::Rebind<uint32_t, decltype(d)> words;
  constexpr int width = hn::MaxLanes(d);
  auto difference = hn::Zero(words);
  HWY_UNROLL(8)
  for (int k = 0; k < 64; k += width)
    difference |= hn::LoadU(words, offsets + k) ^ (hn::Set(words, offsets[k]) + hn::ShiftLeft<1>(hn::Iota(words, 0)));
  if (!hn::AllTrue(words, difference == hn::Zero(words))) return false;
  HWY_UNROLL(8)
  for (int k = 0; k < 64; k += width) {
    if constexpr (storing) {
      hn::StoreInterleaved2(hn::LoadU(d, evens + k), hn::LoadU(d, odds + k), d, place(k));
    } else {
      const auto low = hn::LoadU(d, place(k)), high = hn::LoadU(d, place(k) + width);
      hn::StoreU(hn::ConcatEven(d, high, low), d, evens + k);
      hn::StoreU(hn::ConcatOdd(d, high, low), d, odds + k);
    }
  }
  return true;
}

/// Other pairs go whole, or in short runs, between memory and a buffer. Vectors part and join their halves there.
template <class T, bool storing, Pattern pattern>
const Step* move_indexed_pairs(const Step& step, Frame& frame) {
  const hn::ScalableTag<T> d;
  const Step* accesses = step.next();
  const auto lanes_of = [&](const Step& access) {
    return frame.slots[storing ? access.in[3] : access.result].array<T>();
  };
  T *const evens = lanes_of(accesses[0]), *const odds = lanes_of(accesses[1]);
  T* const memory = frame.slots[accesses->in[0]].array<T>();
  const auto base = frame.slots[accesses->in[1]].as<uint32_t>();
  const uint32_t* const offsets = offsets_of<pattern>(*accesses, frame);
  Stream& stream = frame.streams[accesses->memory];
  HWY_ALIGN T pairs[2 * 64];
  for (int first = frame.begin, end = frame.end; first < end; first += 64) {
    const auto place = [&](int k) { return memory + static_cast<int32_t>(base + offsets[first + k]); };
    const auto copy = [&](int k, std::size_t count) {
      std::memcpy(storing ? place(k) : pairs + 2 * k, storing ? pairs + 2 * k : place(k), 2 * count * sizeof(T));
    };
    uint64_t active = frame.active.bits<64>(first);
    if (~active == 0) {
      prefetch_lead<sizeof pairs>(stream, place(0));
      if (move_runs_of_pairs<storing>(place, offsets + first, evens + first, odds + first)) continue;
    }
    if constexpr (storing) {
      for (std::size_t k = 0; k < 64; k += hn::Lanes(d)) {
        hn::StoreInterleaved2(hn::LoadU(d, evens + first + k), hn::LoadU(d, odds + first + k), d, pairs + 2 * k);
      }
    } else if (~active != 0) {
      std::ranges::fill(pairs, 0);  // idle lanes compute too, and stale bits could be slow subnormal numbers
    }
    for (int k = 0; active != 0; k += run_length, active >>= run_length) {
      if ((active & 0xff) != 0xff) {
        for (uint32_t rest = active & 0xff; rest != 0; rest &= rest - 1) copy(k + std::countr_zero(rest), 1);
      } else if (has_slope<2>(offsets + first + k)) {
        copy(k, run_length);
      } else {
        HWY_UNROLL(8)
        for (int n = 0; n < run_length; ++n) copy(k + n, 1);
      }
    }
    for (std::size_t k = 0; !storing && k < 64; k += hn::Lanes(d)) {
      const auto low = hn::Load(d, pairs + 2 * k), high = hn::Load(d, pairs + 2 * k + hn::Lanes(d));
      hn::StoreU(hn::ConcatEven(d, high, low), d, evens + first + k);
      hn::StoreU(hn::ConcatOdd(d, high, low), d, odds + first + k);
    }
  }
  return accesses + 2;
}

template <class Stored, bool storing, Pattern pattern>
StepFunction find_indexed(int vector) {
  if (vector > 2) return Neighbours<Stored, storing>::template run_indexed<pattern>;
  if constexpr (sizeof(Stored) >= 4) return move_indexed_pairs<Stored, storing, pattern>;
  return nullptr;
}

template <bool storing>
StepFunction find_moving(DType stored, Pattern pattern, int vector) {
  return with_stored_type<storing>(stored, [&]<class Stored>(Stored /*type*/) -> StepFunction {
    if (pattern == Pattern::indexed32) return find_indexed<Stored, storing, Pattern::indexed32>(vector);
    if (pattern == Pattern::surveyed) return find_indexed<Stored, storing, Pattern::surveyed>(vector);
    return pattern == Pattern::indexed64 ? nullptr : Neighbours<Stored, storing>::run_strided;
  });
}

}  // namespace

StepFunction find_neighbours(DType stored, bool storing, Pattern pattern, int vector) {
  return storing ? find_moving<true>(stored, pattern, vector) : find_moving<false>(stored, pattern, vector);
}
#else
StepFunction find_neighbours(DType /*stored*/, bool /*storing*/, Pattern /*pattern*/, int /*vector*/) {
  return nullptr;
}
#endif

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_neighbours);

StepFunction neighbours_function(DType stored, bool storing, Pattern pattern, int vector) {
  return HWY_DYNAMIC_DISPATCH(find_neighbours)(stored, storing, pattern, vector);
}

}  // namespace warploom::backends::cpu
#endif
