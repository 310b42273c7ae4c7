#pragma once

#include <string_view>

#include "core/files.hpp"

namespace warploom::io {

enum class Format { npy, safetensors };

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// Looks at the file's first bytes alone. Names what people most often pass by mistake.
void require_format(const InputFile& file, Format expected);

}  // namespace warploom::io
