#pragma once

#include <optional>

#include "ir/ir.hpp"
#include "warploom/scalar.hpp"

// What can be worked out about binary instructions while tracing. Nothing here changes a result.
namespace warploom::lang {

/// In int64 or double. Nothing for an instruction that is not folded.
std::optional<Scalar> fold_numbers(ir::Op op, Scalar a, Scalar b);

/// Whether comparing a value of `dtype` with a number of `number`'s would round the value to float32.
constexpr bool rounds_to_compare(DType dtype, DType number) {
  return is_integer(dtype) && itemsize(dtype) >= 4 && is_floating(number);
}
/// What to compare a value of `dtype` with in place of `number`, which stands on the right of `op` or on its left, so
/// that the answer is exact: `x < 2.5` becomes `x < 3`.
Scalar comparand(ir::Op op, bool on_right, Scalar number, DType dtype);

bool is_commutative(ir::Op op);
/// Whether `x op number` is x.
bool is_right_identity(ir::Op op, Scalar number);
/// Whether `x op number` and `number op x` are that number.
bool absorbs(ir::Op op, Scalar number);

}  // namespace warploom::lang
