#pragma once

#include <string_view>

#include "blocks/math/floats.hpp"

// How math.hpp's functions settle their dtypes: operands are promoted, computed on in the compute dtype, and the result
// is labelled with the promoted dtype again, without being rounded.
namespace warploom::math {

struct Promoted {
  DType dtype;
  Firmness firmness;

  /// x in the compute dtype.
  Expr operand(const Expr& x) const;
  /// A real value stays real where the promoted dtype is complex. Narrow integers wrap.
  Expr result(const Expr& value) const;
  /// The result of `definition`, on the operands in the compute dtype, as one call of the primitive `name`
  /// (lang/outline.hpp). That is the name under which blocks/derivatives/rules.cpp has its derivative.
  Expr apply(std::string_view name, std::initializer_list<Expr> operands,
             const std::function<Expr(const Exprs&)>& definition) const;
  /// Integers become float32.
  Promoted inexact() const { return {is_inexact(dtype) ? dtype : float32, firmness}; }
  /// Refuses complex numbers, naming `op`.
  Promoted real(std::string_view op) const;
};

Promoted promote(const Expr& x);
Promoted promote(const Expr& a, const Expr& b);

using Unary = Expr (*)(const Expr&);
using Binary = Expr (*)(const Expr&, const Expr&);

/// Applies a function from functions.hpp, of which the result has the operands' dtype, as the primitive `op`. With none
/// for complex numbers, it refuses them.
Expr apply_inexact(std::string_view op, const Expr& x, Unary on_real, Unary on_complex = nullptr);
Expr apply_inexact(std::string_view op, const Expr& a, const Expr& b, Binary on_real, Binary on_complex = nullptr);

}  // namespace warploom::math
