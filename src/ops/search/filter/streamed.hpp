#pragma once

#include "ops/search/exact/scan.hpp"

// The filter for a small batch, on devices with `warp_mma`. It reads the base once, and sketches rows in registers on
// their way to the tensor cores.
namespace warploom::ops::search {

bool streamed_accepts(const Scan& scan);
bool streamed_suits(const Scan& scan);
void stream_and_scan(const Scan& scan);

}  // namespace warploom::ops::search
