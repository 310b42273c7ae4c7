#pragma once

#include "core/files.hpp"
#include "warploom/io.hpp"

// A model in several .safetensors files. Its index is JSON, whose "weight_map" gives the file of each array.
namespace warploom::io {

/// `index` is open on `path`.
NamedArrays read_shards(const std::string& path, const Input& index, OptionalDevice device, const LoadOptions& options);

}  // namespace warploom::io
