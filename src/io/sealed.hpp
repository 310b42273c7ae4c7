#pragma once

#include <string>

#include "core/text.hpp"
#include "io/safetensors.hpp"

// The library's own formats: safetensors files whose metadata has a format's name, its version, and a checksum of the
// other metadata and of every array's name and bytes. `op` names the caller in error messages.
namespace warploom::io {

struct SealedFormat {
  std::string_view name;
  /// The one that is written, and the newest that is read.
  int version;
  /// Completes "FILE is not ...".
  std::string_view description;
};

/// 16 hexadecimal digits. It waits for the arrays' devices.
std::string checksum(const NamedArrays& arrays, const Metadata& metadata = {});

void write_sealed(std::string_view op, const std::string& path, const SealedFormat& format, const NamedArrays& arrays,
                  Metadata metadata);

/// Everything here throws FileError.
class SealedFile {
 public:
  /// Refuses another format, or a newer version.
  SealedFile(std::string_view op, const std::string& path, const SealedFormat& format);

  const SafetensorsReader& reader() const { return file_; }
  const std::string& text(const std::string& key) const;
  template <class Number>
  Number number(const std::string& key) const {
    const std::optional<Number> value = parse_number<Number>(text(key));
    if (!value) refuse_as_damaged("its " + printable(key) + " is '" + printable(text(key)) + "'");
    return *value;
  }

  /// Reads the whole file, to compare it with its checksum.
  void verify() const;
  [[noreturn]] void refuse_as_damaged(std::string_view reason) const;

 private:
  std::string subject_;
  SafetensorsReader file_;
};

}  // namespace warploom::io
