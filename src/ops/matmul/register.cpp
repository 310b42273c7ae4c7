#include "ops/families.hpp"

namespace warploom::ops {

void register_matmul(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
