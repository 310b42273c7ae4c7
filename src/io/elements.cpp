#include "io/elements.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/require.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"

namespace warploom::io {
namespace {

constexpr std::int64_t piece_bytes = 8 << 20;

/// The 8-bit floats of the OCP's specifications, and AMD's "fnuz" forms, whose one NaN is in the place of -0.
float float8_value(Foreign format, int byte) {
  if (format == Foreign::e8m0) return byte == 0xff ? NAN : std::ldexp(1.0f, byte - 127);
  const bool is_fnuz = format == Foreign::e4m3_fnuz || format == Foreign::e5m2_fnuz;
  const int fraction_bits = format == Foreign::e4m3 || format == Foreign::e4m3_fnuz ? 3 : 2;
  const int bias = (64 >> fraction_bits) - (is_fnuz ? 0 : 1);
  const int bits = byte & 0x7f, exponent = bits >> fraction_bits, fraction = bits - (exponent << fraction_bits);
  if (is_fnuz ? byte == 0x80 : bits > (format == Foreign::e4m3 ? 0x7e : 0x7c)) return NAN;
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  const float magnitude =
      format == Foreign::e5m2 && bits == 0x7c
          ? INFINITY
          : std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
  return byte == bits ? magnitude : -magnitude;
}

/// In place, and so from the last to the first, as the results may be wider.
template <class From, class Convert>
void convert(std::byte* data, std::int64_t count, const Convert& converted) {
  for (std::int64_t i = count; i-- > 0;) {
    From from{};
    std::memcpy(&from, data + i * sizeof from, sizeof from);
    const auto to = converted(from);
    std::memcpy(data + i * sizeof to, &to, sizeof to);
  }
}

void decode(const Input& file, StoredType type, std::byte* data, std::int64_t count) {
  const int word = type.itemsize() / (is_complex(type.dtype) ? 2 : 1);
  for (std::int64_t at = 0, end = type.swapped ? count * type.itemsize() : 0; at < end; at += word)
    std::reverse(data + at, data + at + word);

  if (type.dtype == bool_) {
    convert<std::uint8_t>(data, count, [](std::uint8_t byte) { return byte != 0; });
  } else if (type.foreign == Foreign::uint16) {
    convert<std::uint16_t>(data, count, [](std::uint16_t value) { return std::int32_t{value}; });
  } else if (type.foreign == Foreign::uint64) {
    convert<std::uint64_t>(data, count, [&](std::uint64_t value) {
      if (value >> 63 != 0) file.refuse(fmt::format("holds the uint64 value {}, which is too large for int64", value));
      return value;
    });
  } else if (type.foreign != Foreign::none) {
    std::array<std::uint16_t, 256> as_bfloat16{};
    for (int byte = 0; byte < 256; ++byte)
      as_bfloat16[byte] = std::bit_cast<std::uint32_t>(float8_value(type.foreign, byte)) >> 16;
    convert<std::uint8_t>(data, count, [&](std::uint8_t byte) { return as_bfloat16[byte]; });
  }
}

}  // namespace

int StoredType::itemsize() const {
  return warploom::itemsize(dtype) / (foreign == Foreign::none || foreign == Foreign::uint64 ? 1 : 2);
}

void read_elements(const Input& file, std::int64_t offset, StoredType type, std::int64_t count, const ByteSink& sink) {
  const std::int64_t step = piece_bytes / itemsize(type.dtype);
  std::vector<std::byte> buffer;
  for (std::int64_t first = 0; first < count; first += step) {
    const std::int64_t length = std::min(step, count - first);
    buffer.resize(length * itemsize(type.dtype));
    file.read(offset + first * type.itemsize(), std::span(buffer).first(length * type.itemsize()));
    decode(file, type, buffer.data(), length);
    sink(buffer);
  }
}

void read_elements(const Input& file, std::int64_t offset, StoredType type, const Array& x) {
  std::int64_t first = 0;
  read_elements(file, offset, type, x.size(), [&](std::span<const std::byte> bytes) {
    const std::int64_t length = std::ssize(bytes) / itemsize(x.dtype());
    runtime::upload(runtime::as_strided(x, {length}, {1}, first), bytes);
    first += length;
  });
}

void write_elements(const Array& x, DType dtype, const ByteSink& sink) {
  const Array whole = x.is_contiguous() ? x : copy(x);
  const std::int64_t step = piece_bytes / itemsize(dtype);
  std::vector<std::byte> buffer;
  for (std::int64_t first = 0; first < x.size(); first += step) {
    const Array piece = runtime::as_strided(whole, {std::min(step, x.size() - first)}, {1}, first).astype(dtype);
    buffer.resize(piece.nbytes());
    runtime::download(piece, buffer);
    sink(buffer);
  }
}

}  // namespace warploom::io
