#pragma once

#include <map>
#include <string>

#include "warploom/array.hpp"

namespace warploom {

using NamedArrays = std::map<std::string, Array>;

/// Reads every array of a .safetensors file. Throws FileError if the file is malformed.
NamedArrays load_dict(const std::string& path, OptionalDevice device = {});

/// Writes a .safetensors file by rename, so that an interruption leaves the earlier file whole.
void save_dict(const std::string& path, const NamedArrays& arrays);

}  // namespace warploom
