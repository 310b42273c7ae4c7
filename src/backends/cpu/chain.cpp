// Highway compiles this file once for each instruction set.
#include "backends/cpu/chain.hpp"

#include <hwy/cache_control.h>

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/chain.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/vector_ops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warploom::backends::cpu::HWY_NAMESPACE {

#if HWY_NATIVE_FMA && HWY_HAVE_FLOAT64
namespace {

constexpr bool is_link(Math math, DType dtype, Shape shape, int handed) {
  using enum Math;
  if (!is_defined(math, dtype) || !is_usual(math, shape)) return false;
  if (math == ramp) return dtype == uint32 && shape == all_scalars && handed == nothing_handed;
  if (shape == all_scalars && math != copy) return false;
  if ((shape >> handed & 1) != 0 || (commutes(math) && handed == 1)) return false;
  if (result_bytes(math, dtype) != itemsize(dtype)) return false;
  if (math == to_int32) return dtype == float32;
  if (math == to_float32) return is_integer(dtype);
  if (math == divide) return is_floating(dtype);
  if (math == multiply || math == select) return dtype != int64;
  return math != count_leading_zeros && math != to_uint32 && math != to_int64 && math != to_float64;
}

using Floats = hn::ScalableTag<float>;
/// Whatever their dtype, vectors travel as floats.
template <std::size_t>
using Handed = hn::Vec<Floats>;

template <class T, class Block = std::make_index_sequence<8>>
struct Links;

/// Eight vectors are what calling conventions pass in registers, so a link's last call is a jump and moves nothing.
template <class T, std::size_t... k>
struct Links<T, std::index_sequence<k...>> {
  using D = hn::ScalableTag<T>;
  using Function = void (*)(const Step*, const Slot*, std::size_t, const Frame&, Handed<k>...);
  static constexpr std::size_t width = hn::MaxLanes(D());
  static constexpr std::size_t block = width * sizeof...(k);
  static_assert(lane_block % block == 0);

  static StepFunction erased(Function link) {
    return reinterpret_cast<StepFunction>(reinterpret_cast<void (*)()>(link));
  }
  HWY_INLINE static Function after(const Step* link) {
    return reinterpret_cast<Function>(reinterpret_cast<void (*)()>(link[1].run));
  }

  static const Step* chain(const Step& step, Frame& frame) {
    for (std::size_t lane = frame.begin, end = frame.end; lane < end; lane += block) {
      after (&step)(&step + 1, frame.slots, lane, frame, Handed<k>(hn::Zero(Floats()))...);
    }
    return step.target();
  }

  static void end(const Step* /*link*/, const Slot* /*slots*/, std::size_t /*lane*/, const Frame& /*frame*/,
                  Handed<k>... /*x*/) {}

  HWY_INLINE static void write(T* to, Handed<k>... x) { (hn::StoreU(hn::BitCast(D(), x), D(), to + k * width), ...); }

  template <bool is_handed, class Source>
  HWY_INLINE static hn::Vec<D> pick(const Source& source, std::size_t lane, Handed<0> x) {
    return is_handed ? hn::BitCast(D(), x) : source.at(lane);
  }

  template <Math math, Shape shape, int handed>
  static void compute(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    // Polynomials repeat one link, and looping here is cheaper than jumping here again.
    const StepFunction self = link->run;
    do {
      const Operand<D, (shape & 1) != 0> a(slots[link->in[0]], lane);
      const Operand<D, (shape & 2) != 0> b(slots[link->in[1]], lane);
      const Operand<D, (shape & 4) != 0> c(slots[link->in[2]], lane);
      ((x = hn::BitCast(
            Floats(), evaluate<math>(D(), pick < handed == 0 > (a, k * width, x),
                                     pick < handed == 1 > (b, k * width, x), pick < handed == 2 > (c, k * width, x)))),
       ...);
      if (link->result != zero) write(slots[link->result].array<T>() + lane, x...);
      ++link;
    } while (math == Math::fma && link->run == self);
    after(link - 1)(link, slots, lane, frame, x...);
  }

  static void ramp(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const T stride = slots[link->in[1]].as<T>(), first = slots[link->in[0]].as<T>() + stride * static_cast<T>(lane);
    const auto start = hn::Set(D(), first) + hn::Iota(D(), 0) * hn::Set(D(), stride);
    ((x = hn::BitCast(Floats(), start + hn::Set(D(), static_cast<T>(k * width * stride)))), ...);
    if (link->result != zero) write(slots[link->result].array<T>() + lane, x...);
    after(link)(link + 1, slots, lane, frame, x...);
  }

  static void prefetch(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    for (const Register id : link->in) {
      if (id == zero) break;
      const uint64_t ahead = slots[id].bits + lane * sizeof(T) + link->detail;
      HWY_UNROLL(8)
      for (std::size_t byte = 0; byte < block * sizeof(T); byte += 64) hwy::Prefetch(Slot{ahead + byte}.array<char>());
    }
    after(link)(link + 1, slots, lane, frame, x...);
  }

  HWY_INLINE static bool all_active(const Frame& frame, std::size_t lane) {
    return frame.dense && lane + block <= static_cast<std::size_t>(frame.extent);
  }

  HWY_INLINE static void blend(const Frame& frame, T* to, std::size_t lane, Handed<0> x) {
    const auto bits = hn::Set(D(), static_cast<T>(frame.active.words[lane / 64] >> (lane % 64)));
    const auto active = hn::TestBit(bits, hn::Shl(hn::Set(D(), 1), hn::Iota(D(), 0)));
    hn::StoreU(hn::IfThenElse(active, hn::BitCast(D(), x), hn::LoadU(D(), to + lane)), D(), to + lane);
  }

  static void assign(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    T* to = slots[link->result].array<T>();
    if (all_active(frame, lane)) {
      write(to + lane, x...);
    } else {
      (blend(frame, to, lane + k * width, x), ...);
    }
    after(link)(link + 1, slots, lane, frame, x...);
  }

  HWY_NOINLINE static void scatter(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame,
                                   Handed<k>... x) {
    {
      T values[block];
      write(values, x...);
      T* memory = slots[link->in[0]].array<T>();
      const uint64_t stride = slots[link->in[2]].bits;
      const uint64_t base = slots[link->in[1]].bits + stride * lane;
      const int64_t step = link->wrap(stride);
      constexpr std::size_t count = HWY_MIN(block, 64);
      constexpr uint64_t full = ~uint64_t{0} >> (64 - count);
      for (std::size_t first = 0; first < block; first += count) {
        uint64_t active = (frame.active.words[(lane + first) / 64] >> (lane % 64)) & full;
        if (active == full) {
          T* to = memory + link->wrap(base + stride * first);
          for (std::size_t n = 0; n < count; ++n) to[static_cast<int64_t>(n) * step] = values[first + n];
          continue;
        }
        for (; active != 0; active &= active - 1) {
          const std::size_t n = first + std::countr_zero(active);
          memory[link->wrap(base + stride * n)] = values[n];
        }
      }
    }
    after(link)(link + 1, slots, lane, frame, x...);
  }

  static void store(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    if (slots[link->in[2]].bits != 1 || !all_active(frame, lane)) return scatter(link, slots, lane, frame, x...);
    T* to = slots[link->in[0]].array<T>() + link->wrap(slots[link->in[1]].bits + lane);
    if (link->detail < 64 && (frame.uncached >> link->detail & 1) != 0 && Slot::of(to).bits % 64 == 0) {
      (hn::Stream(hn::BitCast(D(), x), D(), to + k * width), ...);
    } else {
      write(to, x...);
    }
    after(link)(link + 1, slots, lane, frame, x...);
  }

  static StepFunction find(Link link) {
    constexpr Function functions[] = {assign, store, prefetch, end};
    return erased(functions[static_cast<int>(link)]);
  }

  // A table entry for each operation, shape and handed operand.
  template <int entry, Math math = static_cast<Math>(entry / 32), Shape shape = entry / 4 % 8>
  static constexpr Function table_entry() {
    if constexpr (!is_link(math, dtype_of<T>, shape, entry % 4)) {
      return nullptr;
    } else if constexpr (math == Math::ramp) {
      return ramp;
    } else {
      return compute<math, shape, entry % 4>;
    }
  }

  template <int... entry>
  static StepFunction find(int wanted, std::integer_sequence<int, entry...> /*entries*/) {
    static constexpr Function table[] = {table_entry<entry>()...};
    return erased(table[wanted]);
  }
};

}  // namespace

StepFunction find_chain(int bytes) { return bytes == 8 ? Links<uint64_t>::chain : Links<uint32_t>::chain; }

StepFunction find_link(Link link, int bytes) {
  return bytes == 8 ? Links<uint64_t>::find(link) : Links<uint32_t>::find(link);
}

StepFunction find_math_link(Math math, DType dtype, Shape shape, int handed) {
  constexpr std::make_integer_sequence<int, math_count * 32> entries;
  const int entry = (static_cast<int>(math) * 8 + shape) * 4 + handed;
  if (dtype == int32) return Links<int32_t>::find(entry, entries);
  if (dtype == uint32) return Links<uint32_t>::find(entry, entries);
  if (dtype == int64) return Links<int64_t>::find(entry, entries);
  return dtype == float32 ? Links<float>::find(entry, entries) : Links<double>::find(entry, entries);
}
#else
StepFunction find_chain(int /*bytes*/) { return nullptr; }
StepFunction find_link(Link /*link*/, int /*bytes*/) { return nullptr; }
StepFunction find_math_link(Math /*math*/, DType /*dtype*/, Shape /*shape*/, int /*handed*/) { return nullptr; }
#endif

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_chain);
HWY_EXPORT(find_link);
HWY_EXPORT(find_math_link);

StepFunction chain_function(int bytes) { return HWY_DYNAMIC_DISPATCH(find_chain)(bytes); }
StepFunction link_function(Link link, int bytes) { return HWY_DYNAMIC_DISPATCH(find_link)(link, bytes); }

StepFunction link_function(Math math, DType dtype, Shape shape, int handed) {
  return HWY_DYNAMIC_DISPATCH(find_math_link)(math, dtype, shape, handed);
}

bool has_links(Math math, DType dtype) {
  return link_function(math, dtype, math == Math::ramp ? all_scalars : all_lanes(math), nothing_handed) != nullptr;
}

}  // namespace warploom::backends::cpu
#endif
