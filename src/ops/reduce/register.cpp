#include "ops/families.hpp"

namespace warploom::ops {

void register_reduce(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
