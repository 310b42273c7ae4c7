#pragma once

#include <optional>

#include "ir/ir.hpp"
#include "warploom/scalar.hpp"

// What can be worked out about binary instructions while tracing. Nothing here changes a result.
namespace warploom::lang {

/// In int64 or double. Nothing for an instruction that is not folded.
std::optional<Scalar> fold_numbers(ir::Op op, Scalar a, Scalar b);

bool is_commutative(ir::Op op);
/// Whether `x op number` is x.
bool is_right_identity(ir::Op op, Scalar number);
/// Whether `x op number` and `number op x` are that number.
bool absorbs(ir::Op op, Scalar number);

}  // namespace warploom::lang
