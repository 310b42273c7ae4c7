#pragma once

#include "core/files.hpp"
#include "warploom/io.hpp"

namespace warploom::io {

/// A zip archive of .npy files, as numpy.savez and numpy.savez_compressed write. `file` is open on `path`.
NamedArrays read_npz(const std::string& path, const Input& file, OptionalDevice device, const LoadOptions& options);

}  // namespace warploom::io
