#pragma once

// Ops that came after version 0.1 are declared in this namespace. `wl::sort(x)` finds them, but argument-dependent
// lookup does not, so a program that has its own `sort` or `attention` for Arrays goes on calling that one.
namespace warploom {
namespace added {}
using namespace added;
}  // namespace warploom
