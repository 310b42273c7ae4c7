#include "ops/families.hpp"

namespace warploom::ops {

void register_conv(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
