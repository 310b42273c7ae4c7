#include "io/gguf.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/element.hpp"
#include "core/integers.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"
#include "io/elements.hpp"
#include "runtime/view.hpp"

namespace warploom::io {
namespace {

using nlohmann::json;

/// Bytes that are not UTF-8 become U+FFFD.
std::string as_json(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }
std::string as_utf8(const std::string& bytes) { return json::parse(as_json(bytes)); }

/// Reads the header in order. Each count is checked against the bytes that are left, before anything is sized by it.
class Header {
 public:
  explicit Header(const Input& file) : file_(file) {
    number<std::uint32_t>();  // the magic
    const auto version = number<std::uint32_t>();
    if (version != 0 && (version & 0xffff) == 0) file.refuse("is a big-endian GGUF file; convert it to little-endian");
    if (version != 2 && version != 3)
      file.refuse(fmt::format("is of GGUF version {}; versions 2 and 3 are read", version));
    arrays = count("arrays", 24);
    keys_ = count("keys", 13);
  }

  /// Comes first. Without `metadata`, only the alignment is kept.
  void read_keys(Metadata* metadata) {
    for (std::int64_t i = 0; i < keys_; ++i) {
      const std::string key = text();
      const auto type = number<std::uint32_t>();
      if (key == "general.alignment") {
        alignment = type == uint32_type ? number<std::uint32_t>() : 0;
        if (!std::has_single_bit(alignment)) file_.refuse("has a general.alignment that is not a uint32 power of two");
        if (metadata != nullptr) (*metadata)[key] = std::to_string(alignment);
      } else if (type == string_type && metadata != nullptr) {
        (*metadata)[as_utf8(key)] = as_utf8(text());
      } else {
        value(type, metadata != nullptr ? &(*metadata)[as_utf8(key)].erase() : nullptr, 0);
      }
    }
  }

  std::pair<std::string, GgufEntry> read_entry() {
    const std::string name = as_utf8(text());
    const auto refuse = [&](const std::string& reason) {
      file_.refuse(fmt::format("holds '{}' {}", printable(name), reason));
    };
    const auto axes = number<std::uint32_t>();
    if (axes > max_ndim) refuse(fmt::format("with {} axes; the most is {}", axes, max_ndim));
    Shape shape;
    std::uint64_t room = std::uint64_t{1} << 54;
    for (std::uint32_t axis = 0; axis < axes; ++axis) {
      const auto length = number<std::uint64_t>();
      if (length > room) refuse("with more elements than any file has");
      room /= std::max<std::uint64_t>(length, 1);
      shape.insert(0, static_cast<std::int64_t>(length));
    }
    const auto id = number<std::uint32_t>();
    const GgufType* const type = find_gguf_type(id);
    if (type == nullptr || type->block_bytes == 0) {
      refuse(fmt::format("as {}, which Warploom does not read; it reads plain numbers, Q8_0, Q4_0, Q4_K and Q6_K",
                         type != nullptr ? std::string(type->name) : fmt::format("the type numbered {}", id)));
    }
    const std::int64_t columns = axes == 0 ? 1 : shape[shape.size() - 1];
    if (columns % type->block_length != 0)
      refuse(fmt::format("with rows of {}, but {} has blocks of {}", columns, type->name, type->block_length));
    if (type->format != nullptr && columns > quantized::most_columns)
      refuse(fmt::format("with rows of {}; the most is {}", columns, quantized::most_columns));
    const auto begin = number<std::uint64_t>();
    if (begin % alignment != 0)
      refuse(fmt::format("at the offset {}, which is not a multiple of {}", begin, alignment));
    return {name,
            {type, shape, static_cast<std::int64_t>(std::min<std::uint64_t>(begin, file_.size())),
             element_count("load_dict", shape) / type->block_length * type->block_bytes}};
  }

  std::int64_t position() const { return position_; }

  std::int64_t arrays = 0;
  std::uint32_t alignment = 32;

 private:
  static constexpr std::uint32_t uint32_type = 4, string_type = 8, array_type = 9;

  /// Valid until the next call.
  std::string_view take(std::int64_t bytes) {
    if (bytes > file_.size() - position_)
      file_.refuse(fmt::format("is cut off inside its header, at byte {}", file_.size()));
    if (position_ + bytes > buffer_start_ + std::ssize(buffer_)) {
      buffer_start_ = position_;
      buffer_ = file_.text(position_, std::max<std::int64_t>(bytes, 1 << 16));
    }
    position_ += bytes;
    return std::string_view(buffer_).substr(position_ - bytes - buffer_start_, bytes);
  }

  template <class T>
  T number() {
    T result{};
    std::ranges::copy(take(sizeof result), reinterpret_cast<char*>(&result));
    return result;
  }

  std::int64_t count(std::string_view what, int least_bytes) {
    const auto claimed = number<std::uint64_t>();
    if (claimed > static_cast<std::uint64_t>(file_.size() - position_) / least_bytes)
      file_.refuse(
          fmt::format("is damaged or cut off: it has {} bytes, and claims {} {}", file_.size(), claimed, what));
    return static_cast<std::int64_t>(claimed);
  }

  std::string text() { return std::string(take(count("bytes of text", 1))); }

  /// Appends it as JSON, unless `to` is null.
  void value(std::uint32_t type, std::string* to, int depth) {
    constexpr DType dtypes[] = {uint8, int8, uint16, int16,  uint32, int32,  float32,
                                bool_, {},   {},     uint64, int64,  float64};
    if (type >= std::size(dtypes)) file_.refuse(fmt::format("has metadata of the unknown type {}", type));
    if (type == array_type) return list(to, depth + 1);
    const DType dtype = dtypes[type];
    const std::string bytes = type == string_type ? text() : std::string(take(itemsize(dtype)));
    if (to == nullptr) return;
    if (type == string_type) {
      *to += as_json(bytes);
      return;
    }
    const Scalar x = read_element(bytes.data(), dtype);
    *to += dtype == bool_ ? as_json(x.nonzero()) : is_floating(dtype) ? as_json(x.real()) : integer_text(x);
  }

  void list(std::string* to, int depth) {
    if (depth > 8) file_.refuse("has metadata with lists that are nested more than 8 deep");
    const auto type = number<std::uint32_t>();
    const std::int64_t length = count("items in a list", 1);
    if (to != nullptr) *to += '[';
    for (std::int64_t i = 0; i < length; ++i) {
      if (to != nullptr && i > 0) *to += ',';
      value(type, to, depth);
    }
    if (to != nullptr) *to += ']';
  }

  const Input& file_;
  std::int64_t keys_ = 0, position_ = 0, buffer_start_ = 0;
  std::string buffer_;
};

}  // namespace

GgufReader::GgufReader(const Input& file) : file_(file) {
  Header header(file);
  header.read_keys(nullptr);
  std::vector<const decltype(entries_)::value_type*> order;
  for (std::int64_t i = 0; i < header.arrays; ++i) {
    const auto [entry, is_new] = entries_.insert(header.read_entry());
    if (!is_new) file.refuse(fmt::format("holds '{}' twice", printable(entry->first)));
    if (entry->second.bytes > 0) order.push_back(&*entry);
  }
  data_start_ = round_up(header.position(), header.alignment);
  std::ranges::sort(order, {}, [](const auto* entry) { return entry->second.begin; });
  std::int64_t end = 0;
  for (const auto* named : order) {
    const auto& [name, entry] = *named;
    if (entry.begin < end) file.refuse(fmt::format("holds '{}' in the bytes of another array", printable(name)));
    end = entry.begin + entry.bytes;
    if (data_start_ + end > file.size())
      file.refuse(fmt::format("is cut off: '{}' ends at byte {}, and the file has {}", printable(name),
                              data_start_ + end, file.size()));
  }
}

Array GgufReader::read(const GgufEntry& entry, OptionalDevice device) const {
  const Array x = empty(entry.shape, {entry.type->dtype, device});
  read_elements(file_, data_start_ + entry.begin, {x.dtype()}, x);
  return x;
}

quantized::Weights GgufReader::read_quantized(const GgufEntry& entry, OptionalDevice device) const {
  const GgufType& type = *entry.type;
  const quantized::Format& format = *type.format;
  const auto weights = quantized::Weights::allocate(format, entry.shape, format.group_size, float32,
                                                    device ? *device : default_device());
  if (entry.bytes == 0) return weights;
  const std::int64_t blocks = weights.columns() / type.block_length, words = weights.codes.shape(1),
                     groups = weights.scales.shape(1);
  const std::int64_t step = ceil_div(2 << 20, words);
  const int per_word = 32 / format.bits;
  for (std::int64_t first = 0; first < weights.rows(); first += step) {
    const quantized::Weights piece = weights.slice(first, first + step);
    std::vector<std::uint8_t> stored(piece.rows() * blocks * type.block_bytes);
    file_.read(data_start_ + entry.begin + first * blocks * type.block_bytes,
               std::as_writable_bytes(std::span(stored)));
    std::vector<std::uint32_t> codes(piece.codes.size());
    std::vector<float> scales(piece.scales.size()), offsets(scales.size());
    share_out(piece.rows() * blocks, type.block_length, [&](std::int64_t block, std::int64_t limit) {
      for (; block < limit; ++block) {
        const std::int64_t row = block / blocks, column = block % blocks * type.block_length,
                           group = row * groups + column / format.group_size;
        std::uint8_t bytes[256];
        type.unpack(&stored[block * type.block_bytes], {bytes, &scales[group], &offsets[group]});
        std::uint32_t* word = &codes[row * words + column / per_word];
        for (int i = 0; i < type.block_length; i += per_word, ++word) {
          for (int index = 0; index < per_word; ++index)
            *word |= std::uint32_t{bytes[i + index]} << quantized::code_shift(index, format.bits);
        }
      }
    });
    runtime::upload(piece.codes, std::as_bytes(std::span(codes)));
    piece.scales.assign(Array(scales, piece.scales.shape(), piece.codes.device()));
    if (format.has_offsets) piece.offsets.assign(Array(offsets, piece.scales.shape(), piece.codes.device()));
  }
  return weights;
}

Metadata read_gguf_metadata(const Input& file) {
  Metadata metadata;
  Header(file).read_keys(&metadata);
  return metadata;
}

}  // namespace warploom::io
