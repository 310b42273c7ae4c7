#include "blocks/math/promotion.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "lang/access.hpp"

namespace warploom::math {

Expr Promoted::operand(const Expr& x) const {
  return lang::Access::make(compute_dtype(dtype), lang::lower_parts(x, dtype));
}

Expr Promoted::result(const Expr& value) const {
  const DType labelled = is_complex(value.dtype()) ? dtype : real_dtype(dtype);
  lang::Parts parts = lang::lower_parts(value, labelled);
  parts.real = lang::wrap_to(labelled, parts.real);
  return lang::Access::make(labelled, parts, firmness);
}

Promoted Promoted::real(std::string_view op) const {
  require(!is_complex(dtype), "{}: takes real numbers, not {}", op, dtype);
  return *this;
}

Promoted promote(const Expr& x) { return {x.dtype(), x.firmness()}; }
Promoted promote(const Expr& a, const Expr& b) { return {result_dtype(a, b), std::max(a.firmness(), b.firmness())}; }

Expr apply_inexact(std::string_view op, const Expr& x, Unary on_real, Unary on_complex) {
  const Promoted type = on_complex == nullptr ? promote(x).inexact().real(op) : promote(x).inexact();
  return type.result((is_complex(type.dtype) ? on_complex : on_real)(type.operand(x)));
}

Expr apply_inexact(std::string_view op, const Expr& a, const Expr& b, Binary on_real, Binary on_complex) {
  const Promoted type = on_complex == nullptr ? promote(a, b).inexact().real(op) : promote(a, b).inexact();
  return type.result((is_complex(type.dtype) ? on_complex : on_real)(type.operand(a), type.operand(b)));
}

}  // namespace warploom::math
