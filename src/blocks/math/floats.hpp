#pragma once

#include <functional>
#include <initializer_list>
#include <limits>
#include <span>

#include "warploom/kernel/control.hpp"
#include "warploom/kernel/workgroup.hpp"

// Tools for writing functions of float32 and float64 at once. They hold where fma is unfused, where the compiler
// reassociates, and where it assumes that nothing is NaN.
namespace warploom::math {

using namespace kernel;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

struct Format {
  DType dtype;
  /// The signed integer of the same width.
  DType integer;
  int width;
  int fraction_bits;
  int bias;
  double smallest_normal;
  double largest;

  double pick(double for_float32, double for_float64) const { return dtype == float32 ? for_float32 : for_float64; }
  /// The bits of a number rounded to this format.
  std::int64_t bits(double value) const;
};
const Format& format_of(const Expr& x);

/// Constants for each format.
struct Table {
  std::initializer_list<float> for_float32;
  std::initializer_list<double> for_float64;
};
Exprs constants(const Table& table, DType dtype);
Expr polynomial(const Table& coefficients, const Expr& x);

/// A constant of x's dtype.
Expr like(const Expr& x, double value);
Expr bits_of(const Expr& x);
Expr magnitude(const Expr& x);
Expr is_nan(const Expr& x);
Expr is_infinite(const Expr& x);
/// Whether |x| >= limit or x is NaN.
Expr reaches(const Expr& x, double limit);
Expr sign_is_set(const Expr& x);
Expr with_sign_of(const Expr& x, const Expr& sign);
/// 2^exponent, for an integer within the normal range.
Expr power_of_two(const Expr& exponent, const Format& format);

/// `usual`, but what `compute` gives where `rare` holds. Devices skip it unless some thread needs it.
Expr unless(const Expr& rare, const Expr& usual, const std::function<Expr()>& compute);

/// The integer nearest to x * factor, which must be below 2^22 in size.
struct NearestInteger {
  Expr value;
  /// An integer of x's width whose low 22 bits are the value's.
  Expr low_bits;
};
NearestInteger nearest_integer(const Expr& x, double factor);

/// A number as the sum of a rounded value and a far smaller rest.
struct DoubleWord {
  Expr high;
  Expr low;
};
DoubleWord exact_sum(const Expr& a, const Expr& b);
/// Cheaper, for |large| >= |small| or large == 0.
DoubleWord exact_ordered_sum(const Expr& large, const Expr& small);
DoubleWord exact_product(const Expr& a, const Expr& b);
DoubleWord product(const DoubleWord& a, const DoubleWord& b);
DoubleWord double_word(const Table& pieces, DType dtype);

}  // namespace warploom::math
