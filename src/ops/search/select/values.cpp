#include "ops/search/select/values.hpp"

#include "ops/common/arrays.hpp"
#include "ops/search/rows.hpp"
#include "ops/search/select/select.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/sort.hpp"

namespace warploom::ops::search {

Expr key_of_value(const Expr& stored, bool largest) {
  const Expr key = sort_key(stored);
  return largest ? -1 - key : key;
}

ValuesSpec ValuesSpec::of(const Array& x, bool largest) {
  constexpr int vector = 4;
  const bool aligned = x.stride(1) == 1 && x.shape(1) % vector == 0 && row_stride(x) % vector == 0 &&
                       runtime::alignment(x) >= std::min(vector * itemsize(x.dtype()), 16);
  return {x.dtype(), index_dtype({x}), largest, aligned && x.device().info().vector_bytes > 0 ? vector : 1};
}

ValueRows::ValueRows(const ValuesSpec& spec)
    : spec_(spec),
      x_(input("x", spec.dtype)),
      row_stride_(scalar("row_stride", spec.offset_dtype)),
      stride_(scalar("stride", spec.offset_dtype)),
      length_(scalar("length", int32)) {}

void ValueRows::append(Arguments& arguments, const Array& x) {
  arguments.insert(arguments.end(), {x, row_stride(x), x.shape(1) == 1 ? 0 : x.stride(1), x.shape(1)});
}

Expr ValueRows::offset(const Expr& row, const Expr& position) const {
  const Expr wide = cast(position, spec_.offset_dtype);
  return cast(row, spec_.offset_dtype) * row_stride_ + (spec_.vector > 1 ? wide : wide * stride_);
}

Exprs ValueRows::keys(const Expr& row, const Expr& first, int count) const {
  Exprs keys;
  for (int i = 0; i < count; i += spec_.vector) {
    const Expr place = offset(row, min(first + i, length_ - spec_.vector));
    for (const Expr& stored : spec_.vector == 1 ? Exprs{x_.load(place)} : x_.load_vector(place, spec_.vector)) {
      keys.push_back(key_of_value(stored, spec_.largest));
    }
  }
  return keys;
}

}  // namespace warploom::ops::search
