#pragma once

#include <string>

#include "core/files.hpp"
#include "io/safetensors_header.hpp"
#include "warploom/safetensors.hpp"

// `op` names the caller in error messages.
namespace warploom::io {

void write_safetensors(std::string_view op, const std::string& path, const NamedArrays& arrays,
                       const Metadata& metadata);

class SafetensorsReader {
 public:
  /// Throws FileError unless the header is well formed and its arrays exactly fill the file.
  SafetensorsReader(std::string_view op, const std::string& path);

  const Metadata& metadata() const { return header_.metadata; }
  const std::map<std::string, SafetensorsEntry>& entries() const { return header_.entries; }

  void read(const SafetensorsEntry& entry, const ByteSink& sink) const;
  /// Into an array of the entry's dtype and shape.
  void read(const SafetensorsEntry& entry, const Array& x) const;
  Array read(const SafetensorsEntry& entry, OptionalDevice device) const;

 private:
  InputFile file_;
  SafetensorsHeader header_;
  std::int64_t data_start_ = 0;
};

}  // namespace warploom::io
