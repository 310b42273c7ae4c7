#pragma once

#include <string>
#include <string_view>

#include "io/elements.hpp"

// The text at the start of a .npy file: a Python dict that describes the data after it.
namespace warploom::io {

struct NpyHeader {
  StoredType type;
  bool fortran_order = false;
  Shape shape;
};

/// Throws FileError, with a reason that reads on from the file's name.
NpyHeader parse_npy_header(std::string_view text);

/// All that precedes the data: magic, version, length and padded text.
std::string format_npy_header(DType dtype, const Shape& shape, bool fortran_order);

}  // namespace warploom::io
