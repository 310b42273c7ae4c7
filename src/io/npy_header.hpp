#pragma once

#include <string>
#include <string_view>

#include "warploom/dims.hpp"
#include "warploom/dtype.hpp"

// The text at the start of a .npy file: a Python dict that describes the data after it.
namespace warploom::io {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyHeader {
  /// What the elements are loaded as.
  DType dtype = float32;
  /// Of an element in the file: less than the dtype's for uint16.
  int itemsize = 4;
  bool is_unsigned = false;
  /// Its bytes are in the opposite order to this machine's.
  bool swapped = false;
  bool fortran_order = false;
  Shape shape;
};

/// Throws FileError, with a reason that reads on from the file's name.
NpyHeader parse_npy_header(std::string_view text);

/// All that precedes the data: magic, version, length and padded text.
std::string format_npy_header(DType dtype, const Shape& shape, bool fortran_order);

}  // namespace warploom::io
