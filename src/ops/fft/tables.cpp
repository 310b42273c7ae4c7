#include "ops/fft/tables.hpp"

#include <algorithm>
#include <bit>

#include "ops/fft/cache.hpp"
#include "ops/fft/numbers.hpp"

namespace warploom::ops::fft {
namespace {

using Roots = std::vector<Root>;

Root multiply_add(const Root& a, const Root& b, const Root& c) {
  return {a.re * b.re - a.im * b.im + c.re, a.re * b.im + a.im * b.re + c.im};
}

/// A complex array on its way to a device.
class HostTable {
 public:
  HostTable(DType dtype, std::int64_t size) : dtype_(dtype), size_(size) {
    dtype == complex64 ? singles_.resize(2 * size) : doubles_.resize(2 * size);
  }

  void set(std::int64_t index, const Root& value) { set(index, value.re, value.im); }
  template <class Real>
  void set(std::int64_t index, Real re, Real im) {
    dtype_ == complex64 ? put(singles_, index, re, im) : put(doubles_, index, re, im);
  }

  Array to(Device device) const {
    const auto bytes = dtype_ == complex64 ? std::as_bytes(std::span(singles_)) : std::as_bytes(std::span(doubles_));
    return Array::from_bytes(bytes, {size_}, dtype_, device);
  }

 private:
  template <class Stored, class Real>
  static void put(std::vector<Stored>& values, std::int64_t index, Real re, Real im) {
    values[2 * index] = static_cast<Stored>(re);
    values[2 * index + 1] = static_cast<Stored>(im);
  }

  DType dtype_;
  std::int64_t size_;
  std::vector<float> singles_;
  std::vector<double> doubles_;
};

/// Every nth root of unity, for the price of about 2 sqrt(n) sines.
class RootSource {
 public:
  static int fine_bits(std::int64_t n) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(n))) / 2; }

  explicit RootSource(std::int64_t n) : bits_(fine_bits(n)) {
    for (std::int64_t k = 0; k < std::int64_t{1} << bits_; ++k) {
      const Root root = unit_root(k, n);
      parts_.push_back({root.re - 1, root.im});
    }
    for (std::int64_t k = 0; k < n; k += std::int64_t{1} << bits_) parts_.push_back(unit_root(k, n));
  }

  Root operator()(std::int64_t k) const {
    const std::int64_t fine_count = std::int64_t{1} << bits_;
    const Root& coarse = parts_[fine_count + (k >> bits_)];
    return multiply_add(coarse, parts_[k & (fine_count - 1)], coarse);
  }
  const Roots& parts() const { return parts_; }

 private:
  int bits_;
  Roots parts_;
};

/// Stockham's transform, a prime at a time.
Roots host_transform(Roots x) {
  const std::int64_t n = std::ssize(x);
  const RootSource root(n);
  std::int64_t span = 1;
  for (const std::int64_t radix : prime_factors(n)) {
    const std::int64_t block = span * radix;
    Roots y(n, Root{0, 0});
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t q = 0; q < radix; ++q) {
        const Root& term = x[i / block * span + i % span + q * (n / radix)];
        y[i] = multiply_add(term, root(q * i % block * (n / block)), y[i]);
      }
    }
    x = std::move(y);
    span = block;
  }
  return x;
}

void set_twiddles(HostTable& table, int start, const std::vector<int>& radices) {
  int span = 1;
  for (const int radix : radices) {
    for (int i = span; i < span * radix; ++i) table.set(start + i, unit_root(i / span * (i % span), span * radix));
    span *= radix;
  }
}

Root chirp(std::int64_t k, std::int64_t n) { return unit_root(k * k, 2 * n); }

/// This table is as long as the signal, so it is worked out in no more precision than it needs, and half by symmetry.
template <class Real>
void set_chirp(HostTable& table, std::int64_t n) {
  const int bits = RootSource::fine_bits(2 * n);
  std::vector<std::pair<Real, Real>> parts;
  const RootSource source(2 * n);
  for (const Root& part : source.parts()) parts.emplace_back(part.re, part.im);
  const Real mirror = n % 2 == 0 ? 1 : -1;
  std::int64_t square = 0;  // modulo 2 n, since k^2 itself could overflow
  for (std::int64_t k = 0; 2 * k <= n; ++k) {
    const auto [coarse_re, coarse_im] = parts[(std::int64_t{1} << bits) + (square >> bits)];
    const auto [fine_re, fine_im] = parts[square & ((std::int64_t{1} << bits) - 1)];
    const Real re = coarse_re * fine_re - coarse_im * fine_im + coarse_re;
    const Real im = coarse_re * fine_im + coarse_im * fine_re + coarse_im;
    table.set(k, re, im);
    if (k > 0) table.set(n - k, mirror * re, mirror * im);
    square += 2 * k + 1;
    if (square >= 2 * n) square -= 2 * n;
  }
}

/// What Rader or Bluestein convolves with.
Roots convolution_kernel(const TilePlan& plan) {
  const int n = plan.complex_length();
  const int padded = plan.stage_length();
  Roots kernel(padded, Root{0, 0});
  if (plan.algorithm == Algorithm::rader) {
    const std::vector<std::int32_t> powers = generator_powers(n);
    for (int k = 0; k < padded; ++k) kernel[k] = unit_root(powers[(padded - k) % padded], n);
  } else {
    for (int k = 0; k < n; ++k) {
      const Root root = chirp(k, n);
      kernel[k] = kernel[(padded - k) % padded] = {root.re, -root.im};
    }
  }
  return kernel;
}

Array make_tile_table(Device device, const TilePlan& plan) {
  const TileTableLayout layout(plan);
  HostTable table(plan.dtype, layout.size);
  std::vector<int> radices = plan.radices;
  for (std::size_t i = 0; i < plan.height_radices.size(); ++i) radices[i] /= plan.height_radices[i];
  set_twiddles(table, 0, radices);
  set_twiddles(table, plan.width(), plan.height_radices);
  if (layout.reversed != 0) set_twiddles(table, layout.reversed, {plan.radices.rbegin(), plan.radices.rend()});
  if (plan.algorithm != Algorithm::mixed_radix) {
    const Roots spectrum = host_transform(convolution_kernel(plan));
    const int n = plan.stage_length();
    for (int k = 0; k < n; ++k) table.set(layout.spectrum + k, {spectrum[k].re / n, spectrum[k].im / n});
  }
  for (int k = 0; k < layout.unpacking - layout.chirp; ++k)
    table.set(layout.chirp + k, chirp(k, plan.complex_length()));
  for (int k = 0; k < layout.size - layout.unpacking; ++k) {
    const Root root = unit_root(k, plan.length);
    table.set(layout.unpacking + k, {(1 + root.im) / 2, -root.re / 2});
  }
  return table.to(device);
}

}  // namespace

TileTableLayout::TileTableLayout(const TilePlan& plan) {
  const int n = plan.stage_length();
  const bool own_kernel = plan.algorithm != Algorithm::mixed_radix;
  const bool symmetric = std::equal(plan.radices.begin(), plan.radices.end(), plan.radices.rbegin());
  if ((own_kernel || plan.kind == Kind::convolution) && !symmetric) reversed = n;
  spectrum = reversed + n;
  chirp = spectrum + (own_kernel ? n : 0);
  unpacking = chirp + (plan.algorithm == Algorithm::bluestein ? plan.complex_length() : 0);
  size = unpacking + (plan.packed() ? plan.complex_length() + 1 : 0);
}

Array tile_table(Device device, const TilePlan& plan) {
  std::vector<std::int64_t> key{static_cast<int>(plan.dtype), static_cast<int>(plan.kind), plan.length, plan.height};
  key.insert(key.end(), plan.radices.begin(), plan.radices.end());
  return cached_table(device, Table::tile, std::move(key), [&] { return make_tile_table(device, plan); });
}

Array permutation_table(Device device, int prime) {
  return cached_table(device, Table::permutation, {prime}, [&] {
    const std::vector<std::int32_t> powers = generator_powers(prime);
    return Array(std::span(powers), device);
  });
}

RootTable root_table(Device device, DType dtype, std::int64_t n) {
  const auto make = [&] {
    const RootSource source(n);
    HostTable table(dtype, std::ssize(source.parts()));
    for (std::int64_t i = 0; i < std::ssize(source.parts()); ++i) table.set(i, source.parts()[i]);
    return table.to(device);
  };
  return {cached_table(device, Table::roots, {static_cast<int>(dtype), n}, make), RootSource::fine_bits(n)};
}

Array chirp_table(Device device, DType dtype, std::int64_t n) {
  return cached_table(device, Table::chirp, {static_cast<int>(dtype), n}, [&] {
    HostTable table(dtype, n);
    dtype == complex64 ? set_chirp<double>(table, n) : set_chirp<long double>(table, n);
    return table.to(device);
  });
}

}  // namespace warploom::ops::fft
