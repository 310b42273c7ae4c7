#include "ops/common/numbers.hpp"

#include "core/element.hpp"
#include "core/require.hpp"

namespace warploom::ops {

void require_fits(std::string_view op, Scalar value, DType dtype) {
  if (!is_integer(dtype)) return;
  std::int64_t element = 0;
  write_element(&element, dtype, value.integer());
  require(read_element(&element, dtype).integer() == value.integer(), "{}: the value {} does not fit {}", op,
          value.integer(), dtype);
}

}  // namespace warploom::ops
