#pragma once

#include <algorithm>
#include <optional>

#include "ir/ir.hpp"

// Binary instructions on the host, for folding constants and for estimating a launch's work.
namespace warploom::ir {

/// Nothing unless `op` is a comparison.
template <class T>
std::optional<bool> compared(Op op, T a, T b) {
  if (op == Op::equal || op == Op::not_equal) return (a == b) == (op == Op::equal);
  if (op == Op::less || op == Op::less_equal) return op == Op::less ? a < b : a <= b;
  return std::nullopt;
}

/// Wraps, as int64 does in a kernel. Nothing for any other instruction, or for a divisor that is not positive.
inline std::optional<std::int64_t> integer_result(Op op, std::int64_t a, std::int64_t b) {
  const auto wrapping = static_cast<std::uint64_t>(a);
  switch (op) {
    case Op::add:
      return static_cast<std::int64_t>(wrapping + b);
    case Op::subtract:
      return static_cast<std::int64_t>(wrapping - b);
    case Op::multiply:
      return static_cast<std::int64_t>(wrapping * b);
    case Op::divide:
      return b > 0 ? std::optional(a / b) : std::nullopt;
    case Op::modulo:
      return b > 0 ? std::optional(a % b) : std::nullopt;
    case Op::min:
      return std::min(a, b);
    case Op::max:
      return std::max(a, b);
    case Op::bit_and:
      return a & b;
    case Op::bit_or:
      return a | b;
    case Op::bit_xor:
      return a ^ b;
    case Op::shift_left:
      return static_cast<std::int64_t>(wrapping << (b & 63));
    case Op::shift_right:
      return a >> (b & 63);
    default:
      return std::nullopt;
  }
}

}  // namespace warploom::ir
