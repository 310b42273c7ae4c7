#pragma once

#include "ops/fft/pass.hpp"

namespace warploom::ops::fft {

/// Runs passes, each of which reads what the one before has written. If `signals` is not 0, they all work through that
/// many independent problems in the same order. If there are two, one kernel may then take a few problems at a time
/// through both, so that what lies between them stays in the cache.
void launch(Chain chain, std::int64_t signals = 0);

/// That count, for passes that leave the axes before `axis` alone: 0 unless all these arrays are row-major.
std::int64_t signals_before(int axis, const Array& x, const Array& y);

}  // namespace warploom::ops::fft
