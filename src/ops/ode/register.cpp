#include "ops/families.hpp"

namespace warploom::ops {

void register_ode(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
