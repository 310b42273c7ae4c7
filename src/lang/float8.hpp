#pragma once

#include "warploom/expr.hpp"

// The IR has no float8 either. The language keeps its bits in uint8, and converts at each load and store.
namespace warploom::lang {

/// The float32 value of a byte, which is given as an int32.
Expr decode_float8(const Expr& byte, DType dtype);
/// The byte nearest to a float32, as an int32.
Expr encode_float8(const Expr& value, DType dtype);

}  // namespace warploom::lang
