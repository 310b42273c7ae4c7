#pragma once

#include <cstdint>
#include <string_view>

#include "blocks/quantized.hpp"

namespace warploom::io {

/// Where one block's weights go, in the terms of blocks/quantized.hpp: a byte for each code, and each group's factors.
struct UnpackedBlock {
  std::uint8_t* codes;
  float* scales;
  float* offsets;
};

/// One of GGUF's types of array. A plain one has blocks of one element.
struct GgufType {
  std::uint32_t id;
  std::string_view name;
  /// 0 for a type that is not read.
  int block_bytes = 0;
  int block_length = 1;
  DType dtype = float32;
  const quantized::Format* format = nullptr;
  void (*unpack)(const std::uint8_t* block, const UnpackedBlock& into) = nullptr;
};

/// Null for an id that we do not know.
const GgufType* find_gguf_type(std::uint32_t id);

}  // namespace warploom::io
