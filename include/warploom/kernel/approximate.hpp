#pragma once

#include "warploom/kernel/value.hpp"

// One instruction each for float32 on devices with `inline_ptx`, good to 2 ULP, with subnormal arguments and results
// flushed to zero. Elsewhere, and for float64, they are the exact functions.
namespace warploom::kernel {

Expr approximate_exp2(const Expr& x);
Expr approximate_reciprocal(const Expr& x);

}  // namespace warploom::kernel
