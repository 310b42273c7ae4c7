#pragma once

#include <cstdint>
#include <string>

#include "io/npy_header.hpp"
#include "warploom/array.hpp"

// Reading a .npy file in pieces. Both throw as `load` does.
namespace warploom::io {

/// The header of a file that has all its data.
NpyHeader describe_npy(const std::string& path);

/// `count` rows of a matrix, from row `first` on.
Array load_rows(const std::string& path, std::int64_t first, std::int64_t count, OptionalDevice device = {});

}  // namespace warploom::io
