#include "ops/families.hpp"

namespace warploom::ops {

void register_creation(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
