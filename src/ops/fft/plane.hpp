#pragma once

#include "ops/fft/tile.hpp"

// The 2-D transform of the planes that one workgroup holds. It is Stockham's along both axes at once: each stage has a
// radix for each axis, so it takes no more stages than a sequence of as many points.
namespace warploom::ops::fft {

/// Positions count a plane's points in row-major order. Every thread of the workgroup must make the call.
void transform_planes_on_chip(const TilePlan& plan, const TileOptions& options, const TileMemory& memory,
                              const Source& source, const Sink& sink);

}  // namespace warploom::ops::fft
