#include "warploom/kernel/random.hpp"

namespace warploom::kernel {

std::array<Expr, 4> philox(const std::array<Expr, 4>& counter, const std::array<Expr, 2>& key, int rounds) {
  const Expr multipliers[] = {constant(0xD2511F53, uint32), constant(0xCD9E8D57, uint32)};
  // The fractions of the golden ratio and of sqrt(3).
  const Expr key_steps[] = {constant(0x9E3779B9, uint32), constant(0xBB67AE85, uint32)};
  std::array<Expr, 4> words;
  for (int i = 0; i < 4; ++i) words[i] = cast(counter[i], uint32);
  std::array<Expr, 2> round_key = {cast(key[0], uint32), cast(key[1], uint32)};
  for (int round = 0; round < rounds; ++round) {
    words = {multiply_high(words[2], multipliers[1]) ^ words[1] ^ round_key[0], words[2] * multipliers[1],
             multiply_high(words[0], multipliers[0]) ^ words[3] ^ round_key[1], words[0] * multipliers[0]};
    round_key = {round_key[0] + key_steps[0], round_key[1] + key_steps[1]};
  }
  return words;
}

Expr unit_interval(const Expr& word) { return cast(bitcast(word >> 8, int32), float32) * 0x1p-24; }

}  // namespace warploom::kernel
