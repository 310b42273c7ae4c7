#pragma once

#include "backends/cuda/api.hpp"
#include "backends/modules/queue.hpp"
#include "runtime/recording.hpp"

namespace warploom::backends::cuda {

/// Makes a CUDA graph of the launches, and returns the function that queues it; empty with a driver before CUDA 12.3.
std::function<void()> build_graph(const Api& api, modules::Queue& queue,
                                  std::span<const runtime::RecordedLaunch> launches);

}  // namespace warploom::backends::cuda
