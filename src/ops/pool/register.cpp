#include "ops/families.hpp"

namespace warploom::ops {

void register_pool(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
