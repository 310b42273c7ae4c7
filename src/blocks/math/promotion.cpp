#include "blocks/math/promotion.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "lang/access.hpp"
#include "lang/outline.hpp"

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

Expr Promoted::apply(std::string_view name, std::initializer_list<Expr> operands,
                     const std::function<Expr(const Exprs&)>& definition) const {
  Exprs values;
  for (const Expr& x : operands) values.push_back(operand(x));
  // A half dtype may take a cheaper form.
  const lang::Primitive primitive{
      .name = std::string(name),
      .variant = static_cast<int>(dtype),
      .definition = [definition](std::span<const Expr> x) { return Exprs{definition({x.begin(), x.end()})}; },
      .results = {compute_dtype(dtype)}};
  return result(lang::call(primitive, values)[0]);
}

Promoted Promoted::real(std::string_view op) const {
  require(!is_complex(dtype), "{}: takes real numbers, not {}", op, dtype);
  return *this;
}

Promoted promote(const Expr& x) { return {x.dtype(), x.firmness()}; }
Promoted promote(const Expr& a, const Expr& b) { return {result_dtype(a, b), std::max(a.firmness(), b.firmness())}; }

Expr apply_inexact(std::string_view op, const Expr& x, Unary on_real, Unary on_complex) {
  const Promoted type = on_complex == nullptr ? promote(x).inexact().real(op) : promote(x).inexact();
  const Unary function = is_complex(type.dtype) ? on_complex : on_real;
  return type.apply(op, {x}, [function](const Exprs& v) { return function(v[0]); });
}

Expr apply_inexact(std::string_view op, const Expr& a, const Expr& b, Binary on_real, Binary on_complex) {
  const Promoted type = on_complex == nullptr ? promote(a, b).inexact().real(op) : promote(a, b).inexact();
  const Binary function = is_complex(type.dtype) ? on_complex : on_real;
  return type.apply(op, {a, b}, [function](const Exprs& v) { return function(v[0], v[1]); });
}

}  // namespace warploom::math
