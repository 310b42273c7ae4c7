#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "warploom/safetensors.hpp"

// The safetensors format: the header's length in 8 bytes, a JSON header, then the arrays, row-major and little-endian.
// `op` names the caller in error messages.
namespace warploom::io {

using Metadata = std::map<std::string, std::string>;

/// Row-major.
std::vector<std::byte> host_bytes(const Array& x);

void write_safetensors(std::string_view op, const std::string& path, const NamedArrays& arrays,
                       const Metadata& metadata);

/// An open file, which stays the same one if another is renamed into its place.
class SafetensorsReader {
 public:
  struct Entry {
    DType dtype = float32;
    Shape shape;
    /// Bytes from the end of the header.
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };

  /// Throws FileError unless the header is well formed and its arrays exactly fill the file.
  SafetensorsReader(std::string_view op, const std::string& path);

  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  std::vector<std::byte> read(const Entry& entry) const;

 private:
  std::vector<std::byte> read_at(std::int64_t offset, std::int64_t length) const;
  void parse_header(std::span<const std::byte> text);
  void check_coverage(std::int64_t data_bytes) const;

  /// "load_dict: weights.safetensors", to start messages with.
  std::string subject_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::int64_t data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
};

}  // namespace warploom::io
