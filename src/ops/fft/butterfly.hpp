#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "warploom/kernel/value.hpp"

// Arithmetic on the complex numbers that one thread holds.
namespace warploom::ops::fft {

/// Kept in parts, so that products are spelled as FMAs and a quarter turn costs nothing.
struct Complex {
  Expr re;
  Expr im;
};
using Values = std::vector<Complex>;

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
/// a * b + c.
Complex multiply_add(const Complex& a, const Complex& b, const Complex& c);
Complex conjugate(const Complex& z);
Complex pick(const Expr& condition, const Complex& if_true, const Complex& if_false);
/// Of a traced complex number.
Complex parts(const Expr& z);
Complex zero(DType dtype);

/// The forward transform of a few values, in straight-line code.
Values butterfly(const Values& x);

/// Multiplies x[q] by `common` * power(q), where power(q) is the qth power of some number. It asks for only about
/// twice the square root of their count, and forms each of the others as one product.
Values multiply_by_powers(Values x, const std::function<Complex(int)>& power,
                          const std::optional<Complex>& common = {});

}  // namespace warploom::ops::fft
