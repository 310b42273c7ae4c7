#include "ops/families.hpp"

namespace warploom::ops {

void register_elementwise(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
