#pragma once

#include <cstdint>
#include <vector>

// The number theory behind plans and tables.
namespace warploom::ops::fft {

/// Ascending, with repeats.
std::vector<std::int64_t> prime_factors(std::int64_t n);
/// Ascending, from 1 to n.
std::vector<std::int64_t> divisors(std::int64_t n);
/// Whether no prime factor of n exceeds `largest_prime`.
bool is_smooth(std::int64_t n, int largest_prime);
/// The products of 2, 3, 5 and 7 from `least` to the next power of two, ascending.
std::vector<std::int64_t> smooth_lengths(std::int64_t least);
/// 1, g, g^2, ... modulo a prime, for a g whose powers reach every non-zero residue.
std::vector<std::int32_t> generator_powers(int prime);

struct Root {
  long double re;
  long double im;
};
/// exp(-2 pi i k / n), exact at multiples of a quarter turn.
Root unit_root(std::int64_t k, std::int64_t n);

}  // namespace warploom::ops::fft
