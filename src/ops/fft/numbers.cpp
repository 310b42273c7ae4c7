#include "ops/fft/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace warploom::ops::fft {

std::vector<std::int64_t> prime_factors(std::int64_t n) {
  std::vector<std::int64_t> factors;
  for (std::int64_t p = 2; p * p <= n; ++p) {
    for (; n % p == 0; n /= p) factors.push_back(p);
  }
  if (n > 1) factors.push_back(n);
  return factors;
}

std::vector<std::int64_t> divisors(std::int64_t n) {
  std::vector<std::int64_t> found;
  for (std::int64_t d = 1; d * d <= n; ++d) {
    if (n % d != 0) continue;
    found.push_back(d);
    if (d * d != n) found.push_back(n / d);
  }
  std::sort(found.begin(), found.end());
  return found;
}

bool is_smooth(std::int64_t n, int largest_prime) {
  for (int p = 2; p <= largest_prime && n > 1; ++p) {
    while (n % p == 0) n /= p;
  }
  return n == 1;
}

std::vector<std::int64_t> smooth_lengths(std::int64_t least) {
  const auto most = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
  std::vector<std::int64_t> lengths{1};
  for (const int p : {7, 5, 3, 2}) {
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      if (lengths[i] <= most / p) lengths.push_back(lengths[i] * p);
    }
  }
  std::erase_if(lengths, [&](std::int64_t length) { return length < least; });
  std::sort(lengths.begin(), lengths.end());
  return lengths;
}

std::vector<std::int32_t> generator_powers(int prime) {
  for (std::int64_t g = 2;; ++g) {
    std::vector<std::int32_t> powers{1};
    for (std::int64_t power = g; power != 1; power = power * g % prime) {
      powers.push_back(static_cast<std::int32_t>(power));
    }
    if (std::ssize(powers) == prime - 1) return powers;
  }
}

Root unit_root(std::int64_t k, std::int64_t n) {
  // Whole quarter turns are taken out in integers, which leaves an angle of at most an eighth of a turn.
  k %= n;
  const std::int64_t quarters = (8 * k + n) / (2 * n);
  const long double angle = std::numbers::pi_v<long double> / 2 * static_cast<long double>(4 * k - quarters * n) / n;
  Root root{std::cos(angle), -std::sin(angle)};
  for (int i = 0; i < quarters; ++i) root = {root.im, -root.re};
  return root;
}

}  // namespace warploom::ops::fft
