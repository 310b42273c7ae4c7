// Handles, promotion and casts.
#include <algorithm>

#include "core/dtype_kind.hpp"
#include "core/element.hpp"
#include "core/require.hpp"
#include "lang/access.hpp"
#include "lang/float8.hpp"
#include "lang/outline.hpp"
#include "lang/unsigned.hpp"

namespace warploom {
namespace lang {
namespace {

Trace& owning_trace(std::uint32_t serial) {
  Trace& trace = Trace::current();
  require(serial != 0, "{}: a traced value or buffer was used before it was given one", trace.kernel().name);
  require(serial == trace.serial(),
          "{}: a value from another kernel or fused function was used; pass it as an argument", trace.kernel().name);
  return trace;
}

bool fits_int32(Scalar number) { return number.integer() == static_cast<std::int32_t>(number.integer()); }

/// float64 to float32, rounding to odd, so that rounding on to a half dtype gives what one rounding would.
Expr round_to_odd(const Expr& x) {
  using namespace kernel;
  const Expr nearest = cast(x, float32);
  const Expr back = cast(nearest, float64);
  const Expr went_up = intrinsic(Intrinsic::abs, back) > intrinsic(Intrinsic::abs, x);
  const Expr toward_zero = bitcast(nearest, uint32) - cast(went_up, uint32);
  return bitcast(toward_zero | cast(back != x, uint32), float32);
}

/// An integer as a float32 that rounds on to the bfloat16 nearest to it. Only one that lands on a tie could go wrong.
Expr clear_of_ties(const Expr& x) {
  using namespace kernel;
  const Expr bits = bitcast(cast(x, float32), int32);
  const Expr is_tie = (bits & 0xffff) == 0x8000;
  const Expr back = cast(bitcast(select(is_tie, bits, 0), float32), x.dtype());
  return bitcast(bits + select(is_tie & (back != x), select((x > back) == (x > 0), 1, -1), 0), float32);
}

/// x, or a float32 whose rounding to a half dtype is x's own.
Expr before_rounding(const Expr& x, DType half) {
  if (x.dtype() == float64) return round_to_odd(x);
  // Integers that float32 cannot hold are beyond float16.
  return half == bfloat16 && is_integer(x.dtype()) && itemsize(x.dtype()) >= 4 ? clear_of_ties(x) : x;
}

}  // namespace

Expr Access::make(DType dtype, Parts parts, Firmness firmness) {
  Expr x;
  x.trace_ = Trace::current().serial();
  x.real_ = parts.real;
  x.imag_ = parts.imag;
  x.dtype_ = dtype;
  x.firmness_ = firmness;
  return x;
}

kernel::Memory Access::make_memory(Id id, DType dtype) {
  kernel::Memory memory;
  memory.trace_ = Trace::current().serial();
  memory.id_ = id;
  memory.dtype_ = dtype;
  return memory;
}

Parts Access::parts(const Expr& traced) {
  const Trace& trace = owning_trace(traced.trace_);
  trace.check_value(traced.real_);
  if (traced.imag_ != ir::none) trace.check_value(traced.imag_);
  return {traced.real_, traced.imag_};
}

Parts Access::parts(const kernel::Variable& variable) {
  owning_trace(variable.trace_).check_variable(variable.real_);
  return {variable.real_, variable.imag_};
}

Id Access::id(const kernel::Memory& memory) {
  owning_trace(memory.trace_).check_memory(memory.id_);
  return memory.id_;
}

DType standalone_dtype(const Expr& x) {
  return x.literal() != nullptr && x.dtype() == int64 && fits_int32(*x.literal()) ? int32 : x.dtype();
}

Id lower(const Expr& x, DType dtype) {
  Trace& trace = Trace::current();
  const DType computed = compute_dtype(dtype);
  require(!is_complex(x.dtype()) && !is_complex(dtype), "{}: this operation does not take complex numbers",
          trace.kernel().name);
  if (const Scalar* number = x.literal()) {
    // Either 32-bit dtype takes the other's literals, so that masks can be written naturally.
    const bool fits =
        !is_integer(computed) || itemsize(computed) == 8 || fits_int32(*number) || number->integer() >> 32 == 0;
    require(fits, "{}: the literal {} does not fit {}", trace.kernel().name, number->real(), dtype);
    return trace.constant(computed, *number);
  }
  const Id value = Access::parts(x).real;
  if (const auto found = trace.literal_choices.find(value);
      found != trace.literal_choices.end() && x.firmness() == Firmness::number) {
    const Trace::LiteralChoice& choice = found->second;
    return trace.pure(Op::select, computed,
                      {lower(choice.condition), lower(choice.if_true, dtype), lower(choice.if_false, dtype)});
  }
  const DType from = trace.dtype(value);
  if (from == ir_dtype(computed)) return value;
  if ((x.dtype() == uint64 && is_floating(computed)) || (computed == uint64 && is_floating(from)))
    return lower(convert_unsigned(x, computed));
  if (computed == bool_) return trace.pure(Op::not_equal, bool_, {value, trace.constant(from, 0)});
  if (from == bool_)
    return trace.pure(Op::select, computed, {value, trace.constant(computed, 1), trace.constant(computed, 0)});
  return trace.pure(Op::convert, computed, {value});
}

Parts lower_parts(const Expr& x, DType dtype) {
  if (!is_complex(dtype)) return {lower(x, dtype)};
  return {lower(real(x), real_dtype(dtype)), lower(is_complex(x.dtype()) ? imag(x) : Expr(0), real_dtype(dtype))};
}

Parts lower_for_store(const Expr& x, DType dtype) {
  if (is_complex(x.dtype()) && !is_complex(dtype)) return lower_for_store(dtype == bool_ ? x != 0 : real(x), dtype);
  if (!is_half(dtype) && !is_float8(dtype)) return lower_parts(x, dtype);
  if (const Scalar* number = x.literal()) {
    std::uint16_t bits = 0;
    write_element(&bits, dtype, *number);
    return {lower(half_value(bits, dtype), float32)};
  }
  const Id value = lower(before_rounding(x, dtype), float32);
  const auto& unrounded = Trace::current().unrounded;
  const auto found = unrounded.find(value);
  return {found != unrounded.end() && x.dtype() == dtype ? found->second : value};
}

Id wrap_to(DType dtype, Id value) {
  if (!is_integer(dtype) || itemsize(dtype) >= 4) return value;
  Trace& trace = Trace::current();
  if (is_unsigned(dtype))
    return trace.pure(Op::bit_and, int32, {value, trace.constant(int32, dtype == uint8 ? 0xff : 0xffff)});
  const Id spare_bits = trace.constant(uint32, 32 - 8 * itemsize(dtype));
  return trace.pure(Op::shift_right, int32, {trace.pure(Op::shift_left, int32, {value, spare_bits}), spare_bits});
}

Expr map_parts(const Expr& x, const std::function<Id(Id)>& make) {
  const DType dtype = standalone_dtype(x);
  const Parts parts = lower_parts(x, dtype);
  return Access::make(dtype, {make(parts.real), is_complex(dtype) ? make(parts.imag) : ir::none}, x.firmness());
}

}  // namespace lang

using lang::Access;
using lang::Op;

Expr::Expr(Scalar literal)
    : literal_(literal), dtype_(literal.default_dtype()), firmness_(Firmness::number), is_literal_(true) {}

DType result_dtype(const Expr& a, const Expr& b) {
  const auto say = [](const Expr& x) { return x.literal() != nullptr ? -1 : static_cast<int>(x.firmness()); };
  if (say(a) == say(b)) return promote_types(a.dtype(), b.dtype());
  const Expr& weak = say(a) < say(b) ? a : b;
  const DType firm = (say(a) < say(b) ? b : a).dtype();
  if (kind_of(weak.dtype()) <= kind_of(firm)) return firm;
  if (is_floating(firm)) return complex_dtype(firm);
  if (weak.firmness() != Firmness::number) return weak.dtype();
  constexpr DType defaults[] = {bool_, int64, float32, complex64};
  return defaults[kind_of(weak.dtype())];
}

Expr cast(const Expr& x, DType dtype) {
  const Firmness firmness = x.firmness() == Firmness::zero_dim ? Firmness::zero_dim : Firmness::array;
  if (x.dtype() == dtype) return Access::make(dtype, lang::lower_parts(x, dtype), firmness);
  lang::Trace& trace = lang::Trace::current();
  lang::Parts parts = lang::lower_for_store(x, dtype);
  if (is_half(dtype) && x.literal() == nullptr) {
    const auto format = static_cast<std::uint64_t>(dtype);
    const lang::Id packed = trace.pure(Op::pack_halves, uint32, {parts.real, trace.constant(float32, 0)}, format);
    const lang::Id rounded = trace.pure(Op::unpack_half, float32, {packed}, format);
    trace.unrounded[rounded] = parts.real;
    parts.real = rounded;
  }
  if (is_float8(dtype) && x.literal() == nullptr) {
    const auto round = [dtype](std::span<const Expr> value) {
      return kernel::Exprs{lang::decode_float8(lang::encode_float8(value[0], dtype), dtype)};
    };
    const Expr value = Access::make(float32, parts.real);
    parts.real = lang::lower(
        lang::call({.name = "astype", .variant = static_cast<int>(dtype), .definition = round, .results = {float32}},
                   {&value, 1})[0]);
  }
  parts.real = lang::wrap_to(dtype, parts.real);
  return Access::make(dtype, parts, firmness);
}

Expr make_complex(const Expr& real, const Expr& imag) {
  if (real.literal() != nullptr && imag.literal() != nullptr)
    return Scalar::complex(real.literal()->real(), imag.literal()->real());
  const DType dtype = complex_dtype(result_dtype(real, imag));
  return Access::make(dtype, {lang::lower(real, real_dtype(dtype)), lang::lower(imag, real_dtype(dtype))},
                      std::max(real.firmness(), imag.firmness()));
}

Expr real(const Expr& z) {
  if (!is_complex(z.dtype())) return z;
  return z.literal() != nullptr ? z.literal()->real()
                                : Access::make(real_dtype(z.dtype()), Access::parts(z).real, z.firmness());
}

Expr imag(const Expr& z) {
  if (z.literal() != nullptr) return z.literal()->imag();
  const DType dtype = real_dtype(z.dtype());
  return Access::make(dtype, is_complex(z.dtype()) ? Access::parts(z).imag : lang::lower(0, dtype), z.firmness());
}

Expr conj(const Expr& z) { return is_complex(z.dtype()) ? make_complex(real(z), -imag(z)) : z; }

}  // namespace warploom
