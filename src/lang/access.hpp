#pragma once

#include "lang/trace.hpp"
#include "warploom/kernel/memory.hpp"

// Between the language's opaque handles and the IR.
namespace warploom::lang {

/// The IR values or variables behind one handle: one, or two for a complex number.
struct Parts {
  Id real = ir::none;
  Id imag = ir::none;
};

struct Access {
  static Expr make(DType dtype, Parts parts, Firmness firmness = Firmness::array);
  static Expr make(DType dtype, Id value, Firmness firmness = Firmness::array) {
    return make(dtype, Parts{value}, firmness);
  }
  static kernel::Memory make_memory(Id id, DType dtype);

  // Each checks that the handle belongs to the current trace and is in scope.
  static Parts parts(const Expr& traced);
  static Parts parts(const kernel::Variable& variable);
  static Id id(const kernel::Memory& memory);
};

/// A literal that meets no other value is int32 where that holds it, or float32.
DType standalone_dtype(const Expr& x);

/// A real x, converted to the dtype in which `dtype` is computed, but not rounded or wrapped to `dtype` itself.
Id lower(const Expr& x, DType dtype);
inline Id lower(const Expr& x) { return lower(x, standalone_dtype(x)); }
/// Likewise for a dtype that may be complex.
Parts lower_parts(const Expr& x, DType dtype);

/// What a store to memory of this dtype takes: as `cast`, less the narrowing that the store itself does.
Parts lower_for_store(const Expr& x, DType dtype);

/// Brings an int32 into the range of a narrower integer dtype.
Id wrap_to(DType dtype, Id value);

/// Applies `make` to each of x's parts, keeping its dtype.
Expr map_parts(const Expr& x, const std::function<Id(Id)>& make);

}  // namespace warploom::lang
