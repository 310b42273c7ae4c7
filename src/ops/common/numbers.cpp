#include "ops/common/numbers.hpp"

#include "core/integers.hpp"
#include "core/require.hpp"

namespace warploom::ops {

void require_fits(std::string_view op, Scalar value, DType dtype) {
  if (!is_integer(dtype) || holds_integer(dtype, value)) return;
  fail("{}: the value {} does not fit {}", op, integer_text(value), dtype);
}

}  // namespace warploom::ops
