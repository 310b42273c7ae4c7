#include "ops/fft/butterfly.hpp"

#include "ops/fft/numbers.hpp"

namespace warploom::ops::fft {

using kernel::fma;

Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.re - b.re, a.im - b.im}; }

Complex operator*(const Complex& a, const Complex& b) {
  return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};
}

Complex multiply_add(const Complex& a, const Complex& b, const Complex& c) {
  return {fma(a.re, b.re, fma(-a.im, b.im, c.re)), fma(a.re, b.im, fma(a.im, b.re, c.im))};
}

Complex conjugate(const Complex& z) { return {z.re, -z.im}; }

Complex pick(const Expr& condition, const Complex& if_true, const Complex& if_false) {
  return {kernel::select(condition, if_true.re, if_false.re), kernel::select(condition, if_true.im, if_false.im)};
}

Complex parts(const Expr& z) { return {real(z), imag(z)}; }

Complex zero(DType dtype) {
  const Expr value = kernel::constant(0, real_dtype(dtype));
  return {value, value};
}

namespace {

Complex constant_root(int k, int n) {
  const Root root = unit_root(k, n);
  return {static_cast<double>(root.re), static_cast<double>(root.im)};
}

/// z * exp(-2 pi i k / n).
Complex rotate(Complex z, int k, int n) {
  if (4 * k % n != 0) return z * constant_root(k, n);
  for (int quarter = 0; quarter < 4 * k / n; ++quarter) z = {z.im, -z.re};
  return z;
}

Complex add_scaled(const Complex& sum, const Complex& z, const Expr& factor) {
  return {fma(z.re, factor, sum.re), fma(z.im, factor, sum.im)};
}

/// Terms k and n - k share their cosine and their sine sums, which quarters the n^2 products.
Values odd_butterfly(const Values& x) {
  const int n = static_cast<int>(x.size());
  Values sums(n / 2 + 1);
  Values differences(n / 2 + 1);
  Values y(n, x[0]);
  for (int j = 1; j <= n / 2; ++j) {
    sums[j] = x[j] + x[n - j];
    differences[j] = x[j] - x[n - j];
    y[0] = y[0] + sums[j];
  }
  for (int k = 1; k <= n / 2; ++k) {
    Complex cosines = x[0];
    Complex sines;
    for (int j = 1; j <= n / 2; ++j) {
      const Complex root = constant_root(j * k, n);
      cosines = add_scaled(cosines, sums[j], root.re);
      sines = j == 1 ? Complex{differences[j].re * root.im, differences[j].im * root.im}
                     : add_scaled(sines, differences[j], root.im);
    }
    y[k] = {cosines.re - sines.im, cosines.im + sines.re};
    y[n - k] = {cosines.re + sines.im, cosines.im - sines.re};
  }
  return y;
}

/// Transforms the columns of a matrix and then its rows. Cooley and Tukey rotate in between; where the two sides are
/// coprime, Good and Thomas's order of the elements needs no rotation.
Values matrix_butterfly(const Values& x, int rows, bool coprime) {
  const int n = static_cast<int>(x.size());
  const int columns = n / rows;
  std::vector<Values> matrix(rows);
  for (int c = 0; c < columns; ++c) {
    Values column;
    for (int r = 0; r < rows; ++r) column.push_back(x[(r * columns + c * (coprime ? rows : 1)) % n]);
    column = butterfly(column);
    for (int r = 0; r < rows; ++r) matrix[r].push_back(coprime ? column[r] : rotate(column[r], r * c, n));
  }
  for (Values& row : matrix) row = butterfly(row);
  Values y;
  for (int k = 0; k < n; ++k) y.push_back(matrix[k % rows][coprime ? k % columns : k / rows]);
  return y;
}

}  // namespace

Values butterfly(const Values& x) {
  const int n = static_cast<int>(x.size());
  if (n == 1) return x;
  if (n == 2) return {x[0] + x[1], x[0] - x[1]};
  const int prime = static_cast<int>(prime_factors(n).front());
  if (prime == n) return odd_butterfly(x);
  int power = prime;
  while (n % (power * prime) == 0) power *= prime;
  if (power < n) return matrix_butterfly(x, power, true);
  return matrix_butterfly(x, prime == 2 && n > 8 ? 4 : prime, false);
}

Values multiply_by_powers(Values x, const std::function<Complex(int)>& power, const std::optional<Complex>& common) {
  const int n = static_cast<int>(x.size());
  int group = 1;
  while ((group + 1) * (group + 1) <= n) ++group;
  Values fine(group);
  for (int q = 1; q < group; ++q) fine[q] = power(q);
  std::optional<Complex> coarse = common;
  for (int q = 0; q < n; ++q) {
    if (q % group != 0) {
      x[q] = x[q] * (coarse ? *coarse * fine[q % group] : fine[q % group]);
      continue;
    }
    if (q > 0) coarse = common ? *common * power(q) : power(q);
    if (coarse) x[q] = x[q] * *coarse;
  }
  return x;
}

}  // namespace warploom::ops::fft
