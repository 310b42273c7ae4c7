#include "warploom/kernel/approximate.hpp"

#include "lang/outline.hpp"
#include "warploom/kernel/native.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::kernel {
namespace {

bool has_instruction(const Expr& x) { return target().capabilities.inline_ptx && compute_dtype(x.dtype()) == float32; }

/// It has the derivative of the exact function `name`.
Expr instruction(const char* name, const char* text, const Expr& x) {
  constexpr int approximate = -1;
  const auto definition = [text](std::span<const Expr> v) {
    return native({.text = text, .results = {float32}, .inputs = {v[0]}, .pure = true, .touches_memory = false});
  };
  return lang::call({.name = name, .variant = approximate, .definition = definition, .results = {float32}},
                    Exprs{widen(x)})[0];
}

}  // namespace

Expr approximate_exp2(const Expr& x) {
  if (has_instruction(x)) return instruction("exp2", "ex2.approx.ftz.f32 %0, %1;", x);
  return target().capabilities.accurate_math ? intrinsic(Intrinsic::exp2, widen(x)) : exp2(widen(x));
}

Expr approximate_reciprocal(const Expr& x) {
  return has_instruction(x) ? instruction("reciprocal", "rcp.approx.ftz.f32 %0, %1;", x) : reciprocal(widen(x));
}

}  // namespace warploom::kernel
