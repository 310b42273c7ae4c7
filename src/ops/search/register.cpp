#include "ops/families.hpp"

namespace warploom::ops {

void register_search(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
