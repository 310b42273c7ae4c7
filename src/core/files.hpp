#pragma once

#include <cstdio>
#include <functional>
#include <string>

namespace warploom {

/// Lets `write` fill a temporary file beside `path`, then renames it into place, so that a kill or a full disk leaves
/// the earlier file whole. A `durable` file reaches the disk before the rename. Throws FileError.
void replace_file(const std::string& path, const std::function<void(std::FILE*)>& write, bool durable = true);

}  // namespace warploom
