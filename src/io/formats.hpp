#pragma once

#include <string>
#include <string_view>

#include "core/files.hpp"

namespace warploom::io {

enum class Format { unknown, npy, safetensors, zip, json, gguf };

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// Looks at the file's first bytes alone.
Format format_of(const Input& file);

/// If the file is empty, or starts as one that people often pass by mistake, refuses it and says what it is.
void refuse_known_content(const Input& file);
/// `expected` is npy or safetensors.
void require_format(const Input& file, Format expected);

/// In lower case, with its dot.
std::string extension_of(const std::string& path);
/// Warns if the path's extension promises a format other than the one to be written, which is npy or safetensors.
void warn_if_misnamed(std::string_view op, const std::string& path, Format written);

}  // namespace warploom::io
