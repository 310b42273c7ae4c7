#include "io/npy_header.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "io/formats.hpp"

namespace warploom::io {
namespace {

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';

/// The first code of each dtype is the one that is written, and the first dtype of each code the one that is read.
constexpr TypeCode type_codes[] = {{"b1", {bool_}},
                                   {"?", {bool_}},
                                   {"i1", {int8}},
                                   {"u1", {uint8}},
                                   {"i2", {int16}},
                                   {"i4", {int32}},
                                   {"u4", {uint32}},
                                   {"i8", {int64}},
                                   {"f2", {float16}},
                                   {"f4", {float32}},
                                   {"f8", {float64}},
                                   {"c8", {complex64}},
                                   {"c16", {complex128}},
                                   {"u2", {int32, Foreign::uint16}},
                                   {"u8", {int64, Foreign::uint64}},
                                   {"u2", {uint16}},
                                   {"u8", {uint64}}};

[[noreturn]] void refuse_type(std::string_view code) {
  if (code.starts_with('O')) fail<FileError>("holds pickled Python objects, which are never loaded");
  if (code.starts_with('U') || code.starts_with('S')) fail<FileError>("holds text, not numbers");
  if (code.starts_with('M') || code.starts_with('m')) {
    fail<FileError>("holds dates or durations; save them as int64");
  }
  if (code.starts_with('V') || code == "f1") {
    fail<FileError>("holds raw bytes, as NumPy saves bfloat16 and float8; save it as float32, or as .safetensors");
  }
  if (code == "f12" || code == "f16" || code == "c24" || code == "c32") {
    fail<FileError>("holds long doubles, whose format depends on the machine; save it as float64 or complex128");
  }
  fail<FileError>("has the unknown element type '{}'", printable(code));
}

StoredType read_type(std::string_view code) {
  const bool has_order = code.find_first_of("<>|=") == 0;
  const bool swapped = code.find_first_of("<>") == 0 && code[0] != native_order;
  code.remove_prefix(has_order ? 1 : 0);
  const auto* known = std::ranges::find(type_codes, code, &TypeCode::code);
  if (known == std::end(type_codes)) refuse_type(code);
  return {known->type.dtype, known->type.foreign, swapped};
}

/// Reads the few Python literals that a header is made of.
class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) malformed(token);
  }

  /// Calls `item` for each of a list of items with commas between them, and perhaps after the last.
  template <class Item>
  void items(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    take("u");  // as Python 2 wrote them
    const bool single = take("'");
    if (!single && !take("\"")) malformed("a string");
    const std::size_t length = rest_.find(single ? '\'' : '"');
    if (length == std::string_view::npos) malformed("a closing quote");
    const std::string_view value = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return value;
  }

  bool boolean() {
    if (take("True")) return true;
    if (!take("False")) malformed("True or False");
    return false;
  }

  std::int64_t length() {
    skip_space();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) malformed("a length from 0 to 2^63 - 1");
    rest_.remove_prefix(end - rest_.data());
    take("L");  // as Python 2 wrote them
    return value;
  }

  void expect_end() {
    skip_space();
    if (!rest_.empty()) malformed("its end");
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  [[noreturn]] void malformed(std::string_view expected) const {
    fail<FileError>("has a malformed header: expected {} at \"{}\"", expected, printable(rest_.substr(0, 24)));
  }

  std::string_view rest_;
};

}  // namespace

NpyHeader parse_npy_header(std::string_view text) {
  require<FileError>(!text.ends_with('\r'), "was damaged by a change of line endings; copy it again, as a binary file");
  NpyHeader header;
  bool has_type = false, has_order = false, has_shape = false;
  Reader reader(text);
  reader.items("{", "}", [&] {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr" && !std::exchange(has_type, true)) {
      require<FileError>(!reader.take("["), "holds records with named fields; save each field as an array of its own");
      header.type = read_type(reader.string());
    } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
      header.fortran_order = reader.boolean();
    } else if (key == "shape" && !std::exchange(has_shape, true)) {
      reader.items("(", ")", [&] {
        require<FileError>(header.shape.size() < max_ndim, "has more than {} axes", max_ndim);
        header.shape.push_back(reader.length());
      });
    } else {
      fail<FileError>("has a malformed header: the key '{}' is unknown or repeated", printable(key));
    }
  });
  reader.expect_end();
  require<FileError>(has_type && has_order && has_shape,
                     "has a malformed header: it needs descr, fortran_order and shape");
  return header;
}

std::string format_npy_header(DType dtype, const Shape& shape, bool fortran_order) {
  const auto* type = std::ranges::find(type_codes, dtype, [](const TypeCode& known) { return known.type.dtype; });
  ensure(type != std::end(type_codes), "NumPy has no such dtype");
  std::string lengths;
  for (const std::int64_t length : shape) lengths += fmt::format("{}{}", lengths.empty() ? "" : ", ", length);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': ({}{}), }}",
                                 itemsize(dtype) == 1 ? '|' : native_order, type->code,
                                 fortran_order ? "True" : "False", lengths, shape.size() == 1 ? "," : "");

  // Version 1.0 has two bytes for the text's length, and the data starts at a multiple of 64.
  const std::int64_t prefix = npy_magic.size() + 4;
  text.resize(round_up(prefix + std::ssize(text) + 1, 64) - prefix - 1, ' ');
  text += '\n';
  return std::string(npy_magic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace warploom::io
