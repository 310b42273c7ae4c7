#pragma once

#include "backends/cuda/api.hpp"
#include "warploom/device.hpp"

namespace warploom::backends::cuda {

/// Every whole card that has clusters runs those of this size. Larger ones need a kernel's consent.
inline constexpr int portable_cluster_size = 8;

/// The largest cluster that the device has room for, up to `info.max_cluster_size`. A cluster must fit in one group of
/// compute units, and MIG and MPS give out only parts of those.
int largest_cluster(const Api& api, int device, const DeviceInfo& info);

}  // namespace warploom::backends::cuda
