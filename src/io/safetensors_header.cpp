#include "io/safetensors_header.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace warploom::io {
namespace {

using nlohmann::json;

/// The first code of each dtype is the one that is written. The format has no complex128.
constexpr TypeCode type_codes[] = {{"BOOL", {bool_}},
                                   {"I8", {int8}},
                                   {"U8", {uint8}},
                                   {"I16", {int16}},
                                   {"I32", {int32}},
                                   {"U32", {uint32}},
                                   {"I64", {int64}},
                                   {"F16", {float16}},
                                   {"BF16", {bfloat16}},
                                   {"F32", {float32}},
                                   {"F64", {float64}},
                                   {"C64", {complex64}},
                                   {"U16", {int32, Foreign::uint16}},
                                   {"U64", {int64, Foreign::uint64}},
                                   {"U16", {uint16}},
                                   {"U64", {uint64}},
                                   {"F8_E4M3", {bfloat16, Foreign::e4m3}},
                                   {"F8_E4M3FNUZ", {bfloat16, Foreign::e4m3_fnuz}},
                                   {"F8_E5M2", {bfloat16, Foreign::e5m2}},
                                   {"F8_E5M2FNUZ", {bfloat16, Foreign::e5m2_fnuz}},
                                   {"F8_E8M0", {bfloat16, Foreign::e8m0}},
                                   {"F8_E4M3", {float8_e4m3fn}},
                                   {"F8_E5M2", {float8_e5m2}}};

/// The limit of the format's reference reader. Its own fields need 3.
constexpr int max_depth = 128;

/// Takes the header as a stream of events. A tree of it would take up to 70 times its size before any check was made.
class HeaderReader final : public json::json_sax_t {
 public:
  explicit HeaderReader(SafetensorsHeader& header) : header_(header) {}

  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::list); }
  bool end_array() override { return close(); }
  bool end_object() override { return close(); }

  bool key(std::string& key) override {
    if (depth_ == 1) {
      name_ = key;
      entry_ = {};
    }
    if (depth_ <= 2) field_ = depth_ == 2 ? key : "";
    return true;
  }

  bool string(std::string& value) override {
    if (!is_wanted(Kind::text)) return true;
    (name_ == metadata_key ? header_.metadata[field_] : entry_.code.emplace()) = value;
    return true;
  }

  bool number_unsigned(std::uint64_t value) override {
    if (!is_wanted(value >> 63 == 0 ? Kind::size : Kind::other)) return true;
    Dims& sizes = *list();
    require<FileError>(sizes.size() < max_ndim,
                       "has more than {} numbers in the {} of '{}'; an array has at most {} axes", max_ndim, field_,
                       printable(name_), max_ndim);
    sizes.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool null() override { return (depth_ == 1 && name_ == metadata_key) || other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(std::int64_t /*value*/) override { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(json::binary_t& /*value*/) override { return other(); }

  bool parse_error(std::size_t position, const std::string& /*token*/, const json::exception& /*error*/) override {
    fail<FileError>("has a damaged header: it stops being JSON at its byte {}", position);
  }

 private:
  enum class Kind { object, list, text, size, other };
  struct Fields {
    std::optional<std::string> code;
    std::optional<Dims> shape, offsets;
  };

  std::optional<Dims>& list() { return field_ == "shape" ? entry_.shape : entry_.offsets; }

  /// Empty within a field that is not the format's, as the reference reader passes over those.
  std::optional<Kind> wanted() const {
    if (depth_ < 2) return Kind::object;
    if (name_ == metadata_key || field_ == "dtype") return Kind::text;
    if (field_ == "shape" || field_ == "data_offsets") return depth_ == 2 ? Kind::list : Kind::size;
    return std::nullopt;
  }

  /// Refuses a value that is not of the kind that belongs here.
  bool is_wanted(Kind found) const {
    constexpr std::string_view names[] = {"is not an object", "is not a list", "is not a string",
                                          "has what is not a whole number of 63 bits"};
    const std::optional<Kind> kind = wanted();
    if (!kind || kind == found) return kind.has_value();
    const std::string place = depth_ == 0 ? "it" : fmt::format("'{}'", printable(name_));
    fail<FileError>("has a damaged header: {}{} {}", depth_ < 2 ? "" : fmt::format("the {} of ", printable(field_)),
                    place, names[static_cast<int>(*kind)]);
  }

  bool other() const { return !is_wanted(Kind::other); }

  bool open(Kind kind) {
    if (is_wanted(kind) && kind == Kind::list) list().emplace();
    require<FileError>(++depth_ <= max_depth, "has a damaged header: it nests more than {} deep", max_depth);
    return true;
  }

  bool close() {
    if (--depth_ == 1 && name_ != metadata_key) {
      require<FileError>(header_.entries.emplace(name_, checked_entry()).second,
                         "has a damaged header: it names '{}' twice", printable(name_));
    }
    return true;
  }

  SafetensorsEntry checked_entry() const {
    const std::string name = printable(name_);
    const auto& [code, shape, offsets] = entry_;
    require<FileError>(code && shape && offsets && offsets->size() == 2,
                       "has a damaged header: '{}' needs a dtype, a shape and two data_offsets", name);
    const auto* known = std::ranges::find(type_codes, *code, &TypeCode::code);
    require<FileError>(known != std::end(type_codes), "holds '{}' as {}, which Warploom lacks; save it as bfloat16",
                       name, printable(*code));
    const SafetensorsEntry entry{known->type, *shape, (*offsets)[0], (*offsets)[1]};
    std::int64_t bytes = 0;
    try {
      bytes = element_count(name, entry.shape) * entry.type.itemsize();
    } catch (const InvalidArgument&) {
      fail<FileError>("has a damaged header: '{}' has the shape {}, whose size overflows", name, entry.shape);
    }
    require<FileError>(entry.end - entry.begin == bytes,
                       "has a damaged header: '{}' is {} {}, which takes {} bytes, but it has {}", name, *code,
                       entry.shape, bytes, entry.end - entry.begin);
    return entry;
  }

  SafetensorsHeader& header_;
  int depth_ = 0;
  std::string name_, field_;
  Fields entry_;
};

void check_coverage(const SafetensorsHeader& header, std::int64_t data_bytes) {
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const auto& [name, entry] : header.entries) ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  std::int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    require<FileError>(begin == covered, "is damaged: its arrays overlap or leave a gap at byte {}", covered);
    covered = end;
  }
  require<FileError>(covered == data_bytes, "is {}damaged: its arrays take {} bytes, but it holds {}",
                     covered > data_bytes ? "cut off or " : "", covered, data_bytes);
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view text, std::int64_t data_bytes) {
  SafetensorsHeader header;
  HeaderReader reader(header);
  json::sax_parse(text, &reader);
  check_coverage(header, data_bytes);
  return header;
}

std::string format_safetensors_header(std::string_view op, const SafetensorsHeader& header) {
  json object = json::object();
  if (!header.metadata.empty()) object[std::string(metadata_key)] = header.metadata;
  for (const auto& [name, entry] : header.entries) {
    require(name != metadata_key, "{}: the format reserves the name {}", op, name);
    const auto* known = std::ranges::find(type_codes, entry.type.dtype, [](const TypeCode& c) { return c.type.dtype; });
    require<Unsupported>(known != std::end(type_codes), "{}: '{}' is {}, which safetensors cannot hold; use save", op,
                         name, entry.type.dtype);
    json& fields = object[name];
    fields["dtype"] = known->code;
    fields["shape"] = std::vector(entry.shape.begin(), entry.shape.end());
    fields["data_offsets"] = std::vector{entry.begin, entry.end};
  }
  std::string text;
  try {
    text = object.dump();
  } catch (const json::exception& error) {
    fail("{}: names and metadata must be UTF-8: {}", op, error.what());
  }
  text.resize(round_up(std::ssize(text), 8), ' ');
  return text;
}

}  // namespace warploom::io
