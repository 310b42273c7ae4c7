#pragma once

#include <map>
#include <string>

#include "core/files.hpp"
#include "io/gguf_types.hpp"
#include "warploom/safetensors.hpp"

// GGUF, llama.cpp's format: versions 2 and 3, little-endian.
namespace warploom::io {

struct GgufEntry {
  const GgufType* type;
  Shape shape;
  /// Counted from the start of the data.
  std::int64_t begin;
  std::int64_t bytes;

  bool is_quantized() const { return type->format != nullptr; }
};

class GgufReader {
 public:
  /// Throws FileError unless the header is well formed, and its arrays are of types that we read and lie apart in the
  /// file. The file must outlive the reader.
  explicit GgufReader(const Input& file);

  const std::map<std::string, GgufEntry>& entries() const { return entries_; }
  Array read(const GgufEntry& entry, OptionalDevice device) const;
  quantized::Weights read_quantized(const GgufEntry& entry, OptionalDevice device) const;

 private:
  const Input& file_;
  std::map<std::string, GgufEntry> entries_;
  std::int64_t data_start_ = 0;
};

/// Strings as they are, and other values as JSON.
Metadata read_gguf_metadata(const Input& file);

}  // namespace warploom::io
