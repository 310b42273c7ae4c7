#pragma once

#include <map>
#include <string>

#include "warploom/array.hpp"

namespace warploom {

using NamedArrays = std::map<std::string, Array>;

using Metadata = std::map<std::string, std::string>;

/// Reads every array of a .safetensors file, of a .npz file, of the .safetensors shards that a JSON index lists, or of
/// a GGUF file without quantized arrays (see quant.hpp). Throws FileError, before allocating, if a header is malformed.
NamedArrays load_dict(const std::string& path, OptionalDevice device = {});

/// The text that a .safetensors or GGUF file holds beside its arrays. GGUF's numbers and lists come as JSON.
Metadata load_metadata(const std::string& path);

struct SaveDictOptions {
  Metadata metadata{};
};

/// Writes a .safetensors file by rename, so that an interruption leaves the earlier file whole.
void save_dict(const std::string& path, const NamedArrays& arrays, const SaveDictOptions& options = {});

}  // namespace warploom
