// The names that hipRTC gives a kernel, for compiling HIP source on the host. The math functions are the C library's.
#pragma once

#include "kernel.hpp"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ STAND_IN_SHARED
#define __align__(bytes) __attribute__((aligned(bytes)))

using size_t = unsigned long;

namespace stand_in {

struct Axes {
  unsigned x, y, z;
};

template <class Number, Number... positions>
struct Sequence {};

template <class... Parameters, int... positions>
void call(void (*kernel)(Parameters...), void* const* arguments, Sequence<int, positions...> /*all*/) {
  kernel(*static_cast<Parameters*>(arguments[positions])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void* const* arguments) {
  call(kernel, arguments, __make_integer_seq<Sequence, int, sizeof...(Parameters)>());
}

template <class T, int length>
using Vector = T __attribute__((ext_vector_type(length)));

}  // namespace stand_in

#define threadIdx (stand_in::Axes{stand_in::place.local_id, 0, 0})
#define blockIdx (stand_in::Axes{stand_in::place.group_id, 0, 0})
#define blockDim (stand_in::Axes{stand_in::place.group_size, 1, 1})
#define gridDim (stand_in::Axes{stand_in::place.group_count, 1, 1})
#define __syncthreads stand_in::barrier
#define __any stand_in::any
#define __shfl stand_in::shuffled
#define __shfl_xor(value, mask) stand_in::shuffled(value, stand_in::place.local_id ^ (mask))
inline void __threadfence() {}

#define STAND_IN_VECTORS(name, T)                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
  struct alignas(16) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(uint, unsigned)
STAND_IN_VECTORS(longlong, long long)
STAND_IN_VECTORS(float, float)
STAND_IN_VECTORS(double, double)

#define STAND_IN_BITCAST(name, From, To) \
  inline To name(From x) { return __builtin_bit_cast(To, x); }
STAND_IN_BITCAST(__uint_as_float, unsigned, float)
STAND_IN_BITCAST(__int_as_float, int, float)
STAND_IN_BITCAST(__float_as_uint, float, unsigned)
STAND_IN_BITCAST(__float_as_int, float, int)
STAND_IN_BITCAST(__longlong_as_double, long long, double)
STAND_IN_BITCAST(__double_as_longlong, double, long long)

extern "C" {
float fabsf(float), sqrtf(float), floorf(float), ceilf(float), truncf(float), rintf(float), expf(float), exp2f(float),
    expm1f(float), logf(float), log2f(float), log10f(float), log1pf(float), sinf(float), cosf(float), tanhf(float),
    erff(float), erfcf(float), fminf(float, float), fmaxf(float, float), powf(float, float), atan2f(float, float),
    fmodf(float, float), hypotf(float, float), fmaf(float, float, float);
double fabs(double), sqrt(double), floor(double), ceil(double), trunc(double), rint(double), exp(double), exp2(double),
    expm1(double), log(double), log2(double), log10(double), log1p(double), sin(double), cos(double), tanh(double),
    erf(double), erfc(double), fmin(double, double), fmax(double, double), pow(double, double), atan2(double, double),
    fmod(double, double), hypot(double, double), fma(double, double, double);
}
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline bool isnan(float x) { return x != x; }
inline bool isnan(double x) { return x != x; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline double __dsub_rn(double a, double b) { return a - b; }

inline int abs(int x) { return x < 0 ? 0U - x : x; }
inline long long llabs(long long x) { return x < 0 ? 0ULL - x : x; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline int __clz(int x) { return x != 0 ? __builtin_clz(x) : 32; }

#define STAND_IN_ATOMIC(T, name, after)    \
  inline T atomic##name(T* address, T b) { \
    const T a = *address;                  \
    *address = after;                      \
    return a;                              \
  }
#define STAND_IN_INTEGER(T)                                                                                       \
  inline T min(T a, T b) { return a < b ? a : b; }                                                                \
  inline T max(T a, T b) { return a > b ? a : b; }                                                                \
  STAND_IN_ATOMIC(T, Add, a + b)                                                                                  \
  STAND_IN_ATOMIC(T, Min, min(a, b))                                                                              \
  STAND_IN_ATOMIC(T, Max, max(a, b))                                                                              \
  STAND_IN_ATOMIC(T, And, a& b)                                                                                   \
  STAND_IN_ATOMIC(T, Or, a | b) STAND_IN_ATOMIC(T, Exch, b) inline T atomicCAS(T* address, T expected, T value) { \
    return atomicExch(address, *address == expected ? value : *address);                                          \
  }
STAND_IN_INTEGER(int)
STAND_IN_INTEGER(unsigned)
STAND_IN_INTEGER(long long)
STAND_IN_ATOMIC(float, Add, a + b)

// The signatures are those of Clang's builtins. hip.cpp knows which architecture has which.
namespace stand_in {

using Halves4 = Vector<_Float16, 4>;
using Halves8 = Vector<_Float16, 8>;
using Halves16 = Vector<_Float16, 16>;
using Shorts4 = Vector<short, 4>;
using Shorts8 = Vector<short, 8>;
using Shorts16 = Vector<short, 16>;
using Ints2 = Vector<int, 2>;
using Ints4 = Vector<int, 4>;
using Ints8 = Vector<int, 8>;
using Floats4 = Vector<float, 4>;
using Floats8 = Vector<float, 8>;

}  // namespace stand_in

#define STAND_IN_PRODUCT(unit, element, depth) \
  stand_in::multiply(stand_in::Unit::unit, stand_in::Element::element, depth, &a, &b, &c)
// Broadcasts, unsigned operands and clamping are not written, so asking for them stops the kernel.
#define STAND_IN_MFMA(name, Operand, Sums, element, depth)                                                       \
  inline stand_in::Sums __builtin_amdgcn_mfma_##name(Operand a, Operand b, stand_in::Sums c, int cbsz, int abid, \
                                                     int blgp) {                                                 \
    if ((cbsz | abid | blgp) != 0) __builtin_trap();                                                             \
    return STAND_IN_PRODUCT(mfma, element, depth), c;                                                            \
  }
#define STAND_IN_WMMA(name, Operand, unit, element)                                                            \
  inline stand_in::Floats8 __builtin_amdgcn_wmma_f32_16x16x16_##name(stand_in::Operand a, stand_in::Operand b, \
                                                                     stand_in::Floats8 c) {                    \
    return STAND_IN_PRODUCT(unit, element, 16), c;                                                             \
  }
#define STAND_IN_INTEGER_WMMA(name, Operand, unit)                                                                    \
  inline stand_in::Ints8 __builtin_amdgcn_wmma_i32_16x16x16_##name(                                                   \
      bool a_is_signed, stand_in::Operand a, bool b_is_signed, stand_in::Operand b, stand_in::Ints8 c, bool clamps) { \
    if (!a_is_signed || !b_is_signed || clamps) __builtin_trap();                                                     \
    return STAND_IN_PRODUCT(unit, int8, 16), c;                                                                       \
  }
STAND_IN_MFMA(f32_16x16x16f16, stand_in::Halves4, Floats4, float16, 16)
STAND_IN_MFMA(f32_16x16x16bf16_1k, stand_in::Shorts4, Floats4, bfloat16, 16)
STAND_IN_MFMA(i32_16x16x16i8, int, Ints4, int8, 16)
STAND_IN_MFMA(i32_16x16x32_i8, long, Ints4, int8, 32)
STAND_IN_WMMA(f16_w32, Halves16, wmma_gfx11, float16)
STAND_IN_WMMA(bf16_w32, Shorts16, wmma_gfx11, bfloat16)
STAND_IN_INTEGER_WMMA(iu8_w32, Ints4, wmma_gfx11)
STAND_IN_WMMA(f16_w32_gfx12, Halves8, wmma_gfx12, float16)
STAND_IN_WMMA(bf16_w32_gfx12, Shorts8, wmma_gfx12, bfloat16)
STAND_IN_INTEGER_WMMA(iu8_w32_gfx12, Ints2, wmma_gfx12)
