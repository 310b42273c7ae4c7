#pragma once

#include "warploom/added.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/math.hpp"
#include "warploom/reduce.hpp"

// The array API standard's functions beyond those of math.hpp, elementwise.hpp and reduce.hpp.
namespace warploom::added {

Expr asinh(const Expr& x);
Expr acosh(const Expr& x);
Expr atanh(const Expr& x);
/// The neighbour of x, in its dtype, on the way to the other number.
Expr nextafter(const Expr& x, const Expr& toward);

inline Array asinh(const Array& x, const OutOptions& o = {}) { return elementwise("asinh", {x}, o); }
inline Array acosh(const Array& x, const OutOptions& o = {}) { return elementwise("acosh", {x}, o); }
inline Array atanh(const Array& x, const OutOptions& o = {}) { return elementwise("atanh", {x}, o); }
inline Array nextafter(const Operand& x, const Operand& toward, const OutOptions& o = {}) {
  return elementwise("nextafter", {x, toward}, o);
}

/// In the dtype of `sum`.
Array prod(const Array& x, const ReduceOptions& options = {});
Array count_nonzero(const Array& x, const ReduceOptions& options = {});

}  // namespace warploom::added
