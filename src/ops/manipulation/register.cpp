#include "ops/families.hpp"

namespace warploom::ops {

void register_manipulation(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
