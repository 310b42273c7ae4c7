#include "backends/cuda/clusters.hpp"

#include <algorithm>
#include <bit>
#include <memory>

#include "core/require.hpp"

namespace warploom::backends::cuda {
namespace {

/// Those of an H100 PCIe, the smallest card known to run clusters of 16.
constexpr int ample_compute_units = 114;

constexpr const char* empty_kernel =
    ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// Asks about a kernel that takes a whole compute unit for each workgroup. The context is current.
int ask_driver(const Api& api, const DeviceInfo& info) {
  const auto check = [&](Result result) { api.check(result, "tell its largest cluster"); };
  Handle module = nullptr;
  Handle function = nullptr;
  check(api.load_module(&module, empty_kernel));
  const std::shared_ptr<void> owner(module, api.unload_module);
  check(api.get_function(&function, module, "empty"));
  check(api.set_function_attribute(function, max_dynamic_shared_size_bytes, info.max_shared_bytes));
  check(api.set_function_attribute(function, non_portable_cluster_size_allowed, 1));
  const modules::LaunchConfig config{.grid = {static_cast<unsigned>(info.max_cluster_size), 1, 1},
                                     .block = {static_cast<unsigned>(info.max_workgroup_size), 1, 1},
                                     .shared_bytes = static_cast<unsigned>(info.max_shared_bytes)};
  int workgroups = 0;
  check(api.largest_cluster(&workgroups, function, &config));
  return workgroups;
}

}  // namespace

int largest_cluster(const Api& api, int device, const DeviceInfo& info) {
  if (info.max_cluster_size == 1) return 1;
  // Asking takes a context, which costs a third of a second. A driver too old for this attribute leaves the 0.
  int is_shared = 0;
  api.device_attribute(&is_shared, mps_enabled, device);
  if (is_shared == 0 && info.compute_units >= ample_compute_units) return info.max_cluster_size;
  if (api.largest_cluster == nullptr) return 1;

  Handle callers = nullptr;
  Handle context = nullptr;
  // This fails on a card that another process has to itself, which must not hide the other cards.
  if (api.get_context(&callers) != modules::success || api.retain_primary_context(&context, device) != modules::success)
    return 1;
  int workgroups = 1;
  try {
    api.check(api.set_context(context), "set the context");
    workgroups = std::clamp(ask_driver(api, info), 1, info.max_cluster_size);
  } catch (const Error&) {
    // Every op has a plan without clusters.
  }
  api.set_context(callers);
  api.release_primary_context(device);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(workgroups)));
}

}  // namespace warploom::backends::cuda
