#include "ops/common/numbers.hpp"

#include "core/integers.hpp"
#include "core/require.hpp"

namespace warploom::ops {

void require_fits(std::string_view op, Scalar value, DType dtype) {
  if (!is_integer(dtype) || holds_integer(dtype, value)) return;
  if (value.exceeds_int64())
    fail("{}: the value {} does not fit {}", op, static_cast<std::uint64_t>(value.integer()), dtype);
  fail("{}: the value {} does not fit {}", op, value.integer(), dtype);
}

}  // namespace warploom::ops
