#pragma once

#include "backends/modules/api.hpp"

namespace warploom::backends::cuda {

using modules::Handle;
using modules::Result;

enum Attribute : int {
  multiprocessor_count = 16,
  compute_capability_major = 75,
  compute_capability_minor = 76,
  max_shared_memory_per_block_optin = 97,
  mps_enabled = 133,
};

enum FunctionAttribute : int {
  max_dynamic_shared_size_bytes = 8,
  non_portable_cluster_size_allowed = 14,
};

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr unsigned set_capture_dependencies = 1;

struct Api : modules::Api {
  Result (*set_function_attribute)(Handle function, int attribute, int value);
  Result (*create_stream)(Handle* stream, unsigned flags);
  Result (*destroy_stream)(Handle stream);
  Result (*begin_capture)(Handle stream, int mode);
  Result (*end_capture)(Handle stream, Handle* graph);
  Result (*destroy_graph)(Handle graph);
  Result (*instantiate_graph)(Handle* executable, Handle graph, unsigned long long flags);
  Result (*launch_graph)(Handle executable, Handle stream);
  Result (*destroy_executable_graph)(Handle executable);
  /// Both null before CUDA 12.3.
  Result (*capture_info)(Handle stream, int* status, std::uint64_t* id, Handle* graph, const Handle** last_nodes,
                         const void** edges, std::size_t* count);
  Result (*update_capture_dependencies)(Handle stream, Handle* nodes, const void* edges, std::size_t count,
                                        unsigned flags);
  /// Both null in a driver that knows no clusters.
  Result (*largest_cluster)(int* workgroups, Handle function, const modules::LaunchConfig* config);
  Result (*release_primary_context)(int device);
  /// Null before CUDA 12.
  Result (*encode_tensor_map)(void* map, int dtype, std::uint32_t rank, void* address, const std::uint64_t* lengths,
                              const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t* steps,
                              int interleave, int swizzle, int l2_promotion, int out_of_bounds_fill);
  Result (*encode_im2col_map)(void* map, int dtype, std::uint32_t rank, void* address, const std::uint64_t* lengths,
                              const std::uint64_t* strides, const int* lower_corner, const int* upper_corner,
                              std::uint32_t channels, std::uint32_t pixels, const std::uint32_t* steps, int interleave,
                              int swizzle, int l2_promotion, int out_of_bounds_fill);
};

/// Throws Unsupported if there is no driver.
const Api& load_api();

}  // namespace warploom::backends::cuda
