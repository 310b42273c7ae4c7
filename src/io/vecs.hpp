#pragma once

#include <optional>

#include "io/array_reader.hpp"

// The TEXMEX formats, in which nearest-neighbour data sets such as SIFT1M come. Each row is its length as a
// little-endian int32, then its elements. Only the file's name tells their type.
namespace warploom::io {

/// float32 for .fvecs, int32 for .ivecs and uint8 for .bvecs.
std::optional<DType> vecs_dtype(const std::string& path);

ArrayReader open_vecs(std::unique_ptr<Input> file, DType dtype);

}  // namespace warploom::io
