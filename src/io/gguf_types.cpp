#include "io/gguf_types.hpp"

#include <algorithm>

#include "core/element.hpp"

namespace warploom::io {
namespace {

float half_at(const std::uint8_t* bytes) {
  return half_value(static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8), float16);
}

/// Of `count` bytes, the low halves come first and then the high ones.
void unpack_nibbles(const std::uint8_t* bytes, int count, std::uint8_t* codes) {
  for (int i = 0; i < count; ++i) {
    codes[i] = bytes[i] & 15;
    codes[count + i] = bytes[i] >> 4;
  }
}

/// A scale, and 32 signed bytes.
void unpack_q8_0(const std::uint8_t* block, const UnpackedBlock& into) {
  into.scales[0] = half_at(block);
  for (int i = 0; i < 32; ++i) into.codes[i] = block[2 + i] ^ 0x80;
}

/// A scale, and 32 nibbles.
void unpack_q4_0(const std::uint8_t* block, const UnpackedBlock& into) {
  into.scales[0] = half_at(block);
  unpack_nibbles(block + 2, 16, into.codes);
}

/// A unit for the scales and one for the offsets, eight 6-bit multiples of each in 12 bytes, and four times 64 nibbles.
void unpack_q4_k(const std::uint8_t* block, const UnpackedBlock& into) {
  const float scale_unit = half_at(block), offset_unit = -half_at(block + 2);
  const std::uint8_t *scales = block + 4, *offsets = block + 8, *low_bits = block + 12;
  for (std::ptrdiff_t i = 0; i < 4; ++i) {
    // The later four groups borrow the two spare bits of the earlier four's bytes.
    into.scales[i] = scale_unit * static_cast<float>(scales[i] & 63);
    into.offsets[i] = offset_unit * static_cast<float>(offsets[i] & 63);
    into.scales[4 + i] = scale_unit * static_cast<float>(scales[i] >> 6 << 4 | (low_bits[i] & 15));
    into.offsets[4 + i] = offset_unit * static_cast<float>(offsets[i] >> 6 << 4 | low_bits[i] >> 4);
    unpack_nibbles(block + 16 + 32 * i, 32, into.codes + 64 * i);
  }
}

/// Twice 128 low nibbles, twice 128 pairs of high bits, 16 signed multiples of a unit, and that unit. 32 stands for 0.
void unpack_q6_k(const std::uint8_t* block, const UnpackedBlock& into) {
  for (std::ptrdiff_t half = 0; half < 2; ++half) {
    std::uint8_t* const codes = into.codes + 128 * half;
    unpack_nibbles(block + 64 * half, 64, codes);
    for (int i = 0; i < 128; ++i) codes[i] += ((block[128 + 32 * half + i % 32] >> (i / 32 * 2) & 3) << 4) + (128 - 32);
  }
  const float unit = half_at(block + 208);
  for (int i = 0; i < 16; ++i) into.scales[i] = unit * static_cast<float>(static_cast<std::int8_t>(block[192 + i]));
}

constexpr GgufType types[] = {{0, "F32", 4},
                              {1, "F16", 2, 1, float16},
                              {30, "BF16", 2, 1, bfloat16},
                              {28, "F64", 8, 1, float64},
                              {24, "I8", 1, 1, int8},
                              {25, "I16", 2, 1, int16},
                              {26, "I32", 4, 1, int32},
                              {27, "I64", 8, 1, int64},
                              {8, "Q8_0", 34, 32, float32, &quantized::q8_0, unpack_q8_0},
                              {2, "Q4_0", 18, 32, float32, &quantized::q4_0, unpack_q4_0},
                              {12, "Q4_K", 144, 256, float32, &quantized::q4_k, unpack_q4_k},
                              {14, "Q6_K", 210, 256, float32, &quantized::q6_k, unpack_q6_k},
                              {3, "Q4_1"},
                              {6, "Q5_0"},
                              {7, "Q5_1"},
                              {10, "Q2_K"},
                              {11, "Q3_K"},
                              {13, "Q5_K"},
                              {20, "IQ4_NL"},
                              {23, "IQ4_XS"},
                              {39, "MXFP4"}};

}  // namespace

const GgufType* find_gguf_type(std::uint32_t id) {
  const auto* found = std::ranges::find(types, id, &GgufType::id);
  return found == std::end(types) ? nullptr : found;
}

}  // namespace warploom::io
