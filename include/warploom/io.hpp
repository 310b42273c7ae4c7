#pragma once

#include <string>

#include "warploom/array.hpp"
#include "warploom/safetensors.hpp"

namespace warploom {

/// Reads a .npy file of any version, byte order and memory order, or a .fvecs, .ivecs or .bvecs file. uint16 widens to
/// int32, and uint64 becomes int64 if its values fit. Throws FileError, before allocating, if the file is malformed,
/// cut off or holds no numbers.
Array load(const std::string& path, OptionalDevice device = {});

struct LoadOptions {
  /// Leaves uint16, uint64, float8_e4m3fn and float8_e5m2 as they are.
  bool keep_dtypes = false;
};
Array load(const std::string& path, OptionalDevice device, const LoadOptions& options);
NamedArrays load_dict(const std::string& path, OptionalDevice device, const LoadOptions& options);

/// Writes a .npy file by rename, so that an interruption leaves the earlier file whole. NumPy has no bfloat16 or
/// float8, so those are written as float32.
void save(const std::string& path, const Array& x);

}  // namespace warploom
