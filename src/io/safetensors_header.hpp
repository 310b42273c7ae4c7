#pragma once

#include <map>
#include <string>
#include <string_view>

#include "io/elements.hpp"
#include "warploom/safetensors.hpp"

// The JSON text of a .safetensors file, which follows its length in 8 bytes. The arrays come next, row-major and
// little-endian.
namespace warploom::io {

using warploom::Metadata;

inline constexpr std::string_view metadata_key = "__metadata__";

struct SafetensorsEntry {
  StoredType type;
  Shape shape;
  /// Bytes from the end of the header.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct SafetensorsHeader {
  Metadata metadata;
  std::map<std::string, SafetensorsEntry> entries;
};

/// Throws FileError, with a reason that reads on from the file's name, unless the arrays exactly fill `data_bytes`.
SafetensorsHeader parse_safetensors_header(std::string_view text, std::int64_t data_bytes);

/// Padded to a multiple of 8 bytes. `op` names the caller in messages.
std::string format_safetensors_header(std::string_view op, const SafetensorsHeader& header);

}  // namespace warploom::io
