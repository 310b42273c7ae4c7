#include "warploom/kernel/divisor.hpp"

#include <bit>
#include <string>

#include "core/require.hpp"
#include "warploom/kernel/memory.hpp"

namespace warploom::kernel {

Divisor::Divisor(std::string_view name, DType index_dtype) : value_(scalar(name, index_dtype)) {
  if (index_dtype != int32) return;
  multiplier_ = scalar(std::string(name) + "_multiplier", uint32);
  shift_ = scalar(std::string(name) + "_shift", uint32);
}

// Granlund and Montgomery's method: with 2^shift >= divisor, the multiplier is the low word of the 33-bit number
// floor(2^(32 + shift) / divisor) + 1.
void Divisor::append(Arguments& arguments, std::int64_t divisor, DType index_dtype) {
  require(divisor > 0, "a Divisor must be positive; got {}", divisor);
  arguments.emplace_back(divisor);
  if (index_dtype != int32) return;
  const auto d = static_cast<std::uint64_t>(divisor);
  const int shift = static_cast<int>(std::bit_width(d - 1));
  arguments.emplace_back((((std::uint64_t{1} << shift) - d) << 32) / d + 1);
  arguments.emplace_back(shift);
}

Divisor::Result Divisor::divide(const Expr& index) const {
  Expr quotient;
  if (multiplier_.defined()) {
    // An index is below 2^31, so the sum cannot overflow.
    const Expr n = cast(index, uint32);
    quotient = cast((multiply_high(n, multiplier_) + n) >> shift_, int32);
  } else {
    quotient = index / value_;
  }
  return {quotient, index - quotient * value_};
}

}  // namespace warploom::kernel
