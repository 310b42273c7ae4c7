#pragma once

#include <optional>

#include "lang/trace.hpp"

// The IR has no uint16 and no uint64, so that back ends need neither. The language keeps their bits in the signed dtype
// of that size, and spells out the few operations in which the sign matters.
namespace warploom::lang {

constexpr DType ir_dtype(DType dtype) {
  if (is_float8(dtype)) return uint8;
  return dtype == uint16 ? int16 : dtype == uint64 ? int64 : dtype;
}

/// `op` on two uint64; nothing where it is the same as on int64.
std::optional<Expr> apply_unsigned(Op op, const Expr& a, const Expr& b);
/// A comparison of integers by their values, of which one or both are uint64.
Expr compare_unsigned(Op op, const Expr& a, const Expr& b);
/// Between uint64 and float32 or float64.
Expr convert_unsigned(const Expr& x, DType dtype);

}  // namespace warploom::lang
