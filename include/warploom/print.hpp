#pragma once

#include <iosfwd>
#include <string>

#include "warploom/array.hpp"

namespace warploom {

/// The values as nested lists, for which it waits. Past 200 elements, the middle of each long axis is left out.
std::string to_string(const Array& x);

// Templates, so that only those who print need <ostream>.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Array& x) {
  return stream << to_string(x);
}
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Dims& dims) {
  return stream << to_string(dims);
}
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, DType dtype) {
  return stream << to_string(dtype);
}
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Device& device) {
  return stream << device.str();
}

}  // namespace warploom
