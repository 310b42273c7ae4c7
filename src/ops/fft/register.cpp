#include "ops/families.hpp"

namespace warploom::ops {

void register_fft(runtime::OpTable& /*table*/) {}

}  // namespace warploom::ops
