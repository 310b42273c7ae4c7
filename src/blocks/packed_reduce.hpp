#pragma once

#include "warploom/kernel/collectives.hpp"

namespace warploom::kernel {

/// `team_reduce` for devices whose threads are SIMD lanes, where idle threads are free only if they come last. Thread t
/// alone gets the result of the team whose index is t, and traces `use` with it. The team's size is a power of two.
void reduce_packed(Team team, const Exprs& values, const CombineAll& combine,
                   const std::function<void(const Exprs&)>& use);

}  // namespace warploom::kernel
