// The links that do arithmetic. Highway compiles this file once for each instruction set.
#include <utility>

#include "backends/cpu/chain.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/math_links.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/link-inl.hpp"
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

template <class T, class = Vectors>
struct MathLinks;

template <class T, std::size_t... k>
struct MathLinks<T, std::index_sequence<k...>> {
  using B = Block<T>;
  using D = typename B::D;
  using Function = typename B::Function;
  static constexpr std::size_t width = B::width;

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
      B::keep(link, slots, lane, x...);
      ++link;
    } while (math == Math::fma && link->run == self);
    B::run(link, slots, lane, frame, x...);
  }

  static void ramp(const Step* link, const Slot* slots, std::size_t lane, const Frame& frame, Handed<k>... x) {
    const T stride = slots[link->in[1]].as<T>(), first = slots[link->in[0]].as<T>() + stride * static_cast<T>(lane);
    const auto start = hn::Set(D(), first) + hn::Iota(D(), 0) * hn::Set(D(), stride);
    ((x = hn::BitCast(Floats(), start + hn::Set(D(), static_cast<T>(k * width * stride)))), ...);
    B::hand_on(link, slots, lane, frame, x...);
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
    return B::erased(table[wanted]);
  }
};

}  // namespace

StepFunction find_math_link(Math math, DType dtype, Shape shape, int handed) {
  constexpr std::make_integer_sequence<int, math_count * 32> entries;
  const int entry = (static_cast<int>(math) * 8 + shape) * 4 + handed;
  if (dtype == int32) return MathLinks<int32_t>::find(entry, entries);
  if (dtype == uint32) return MathLinks<uint32_t>::find(entry, entries);
  if (dtype == int64) return MathLinks<int64_t>::find(entry, entries);
  return dtype == float32 ? MathLinks<float>::find(entry, entries) : MathLinks<double>::find(entry, entries);
}
#else
StepFunction find_math_link(Math /*math*/, DType /*dtype*/, Shape /*shape*/, int /*handed*/) { return nullptr; }
#endif

}  // namespace warploom::backends::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::backends::cpu {

HWY_EXPORT(find_math_link);

StepFunction link_function(Math math, DType dtype, Shape shape, int handed) {
  return HWY_DYNAMIC_DISPATCH(find_math_link)(math, dtype, shape, handed);
}

bool has_links(Math math, DType dtype) {
  return link_function(math, dtype, math == Math::ramp ? all_scalars : all_lanes(math), nothing_handed) != nullptr;
}

}  // namespace warploom::backends::cpu
#endif
