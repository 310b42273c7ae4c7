#pragma once

#include <functional>
#include <span>

#include "core/files.hpp"
#include "warploom/array.hpp"

// Elements move between a file and a device in pieces, so that the host never holds a second copy of a large array.
namespace warploom::io {

/// The types that files hold and Warploom lacks. Each loads as a dtype that has all its values, but for uint64.
enum class Foreign { none, uint16, uint64, e4m3, e4m3_fnuz, e5m2, e5m2_fnuz, e8m0 };

/// An element as a file has it.
struct StoredType {
  /// What it is loaded as.
  DType dtype = float32;
  Foreign foreign = Foreign::none;
  /// Its bytes are in the opposite order to this machine's.
  bool swapped = false;

  int itemsize() const;
};

/// A format's name for a type.
struct TypeCode {
  std::string_view code;
  StoredType type;
};

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Gives the sink `count` elements from that offset on, in the dtype that they load as.
void read_elements(const Input& file, std::int64_t offset, StoredType type, std::int64_t count, const ByteSink& sink);
/// Fills a contiguous array.
void read_elements(const Input& file, std::int64_t offset, StoredType type, const Array& x);

/// Gives the sink x's elements in row-major order, as `dtype`.
void write_elements(const Array& x, DType dtype, const ByteSink& sink);

}  // namespace warploom::io
