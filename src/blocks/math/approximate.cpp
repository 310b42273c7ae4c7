#include "warploom/kernel/approximate.hpp"

#include "warploom/kernel/native.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/math.hpp"

namespace warploom::kernel {
namespace {

bool has_instruction(const Expr& x) { return target().capabilities.inline_ptx && compute_dtype(x.dtype()) == float32; }

Expr instruction(const char* text, const Expr& x) {
  return native({.text = text, .results = {float32}, .inputs = {widen(x)}, .pure = true, .touches_memory = false})[0];
}

}  // namespace

Expr approximate_exp2(const Expr& x) {
  if (has_instruction(x)) return instruction("ex2.approx.ftz.f32 %0, %1;", x);
  return target().capabilities.accurate_math ? intrinsic(Intrinsic::exp2, widen(x)) : exp2(widen(x));
}

Expr approximate_reciprocal(const Expr& x) {
  return has_instruction(x) ? instruction("rcp.approx.ftz.f32 %0, %1;", x) : reciprocal(widen(x));
}

}  // namespace warploom::kernel
