#include "ops/families.hpp"

namespace warploom::ops {

void register_softmax(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
