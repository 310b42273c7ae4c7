#include "io/safetensors.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/files.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::io {
namespace {

using nlohmann::json;
using Entry = SafetensorsReader::Entry;

static_assert(std::endian::native == std::endian::little);

constexpr char metadata_key[] = "__metadata__";
constexpr std::int64_t length_bytes = 8;
/// The limit of the format's reference reader.
constexpr std::uint64_t max_header_bytes = 100'000'000;

/// In the order of DType. The format has no complex128.
constexpr std::string_view dtype_codes[] = {"BOOL", "I8",  "U8",   "I16", "I32", "U32",
                                            "I64",  "F16", "BF16", "F32", "F64", "C64"};

std::vector<std::int64_t> sizes_in(const json& list) {
  std::vector<std::int64_t> sizes;
  for (const json& value : list.get_ref<const json::array_t&>()) {
    require(value.is_number_unsigned() && value.get<std::int64_t>() >= 0,
            "a size or offset is not a whole number of 63 bits");
    sizes.push_back(value.get<std::int64_t>());
  }
  return sizes;
}

Entry parse_entry(const std::string& name, const json& description) {
  const auto code = description.at("dtype").get<std::string>();
  const auto* found = std::ranges::find(dtype_codes, code);
  require(found != std::end(dtype_codes), "'{}' has the dtype {}, which Warploom lacks", name, code);
  const std::vector<std::int64_t> offsets = sizes_in(description.at("data_offsets"));
  require(offsets.size() == 2, "'{}' has {} data offsets, not 2", name, offsets.size());
  const Entry entry{static_cast<DType>(found - dtype_codes), Shape(sizes_in(description.at("shape"))), offsets[0],
                    offsets[1]};
  const std::int64_t bytes = element_count(name, entry.shape) * itemsize(entry.dtype);
  require(entry.end - entry.begin == bytes, "'{}' is {} {}, which takes {} bytes, but it has {}", name, entry.dtype,
          entry.shape, bytes, entry.end - entry.begin);
  return entry;
}

}  // namespace

std::vector<std::byte> host_bytes(const Array& x) {
  std::vector<std::byte> bytes(x.nbytes());
  x.copy_to_host(bytes);
  return bytes;
}

void write_safetensors(std::string_view op, const std::string& path, const NamedArrays& arrays,
                       const Metadata& metadata) {
  std::vector<const NamedArrays::value_type*> order;
  for (const auto& named : arrays) {
    const auto& [name, x] = named;
    require(name != metadata_key, "{}: the format reserves the name {}", op, name);
    require(x.defined(), "{}: '{}' is not an array", op, name);
    require<Unsupported>(x.dtype() != complex128, "{}: '{}' is complex128, which safetensors cannot hold; use save", op,
                         name);
    order.push_back(&named);
  }
  // Widest elements first, so that every array is aligned for readers that map the file.
  std::ranges::stable_sort(order, std::greater{}, [](const auto* named) { return itemsize(named->second.dtype()); });

  json header = json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::int64_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, x] = *named;
    json& entry = header[name];
    entry["dtype"] = std::string(dtype_codes[static_cast<int>(x.dtype())]);
    entry["shape"] = std::vector(x.shape().begin(), x.shape().end());
    entry["data_offsets"] = std::vector{offset, offset + x.nbytes()};
    offset += x.nbytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::exception& error) {
    fail("{}: names must be UTF-8: {}", op, error.what());
  }
  text.resize(round_up(std::ssize(text), 8), ' ');

  replace_file(path, [&](std::FILE* file) {
    const auto write = [&](std::span<const std::byte> bytes) {
      if (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size()) return;
      fail<FileError>("{}: cannot write {}: {}", op, path, std::strerror(errno));
    };
    const std::uint64_t length = text.size();
    write(std::as_bytes(std::span(&length, 1)));
    write(std::as_bytes(std::span(text)));
    for (const auto* named : order) write(host_bytes(named->second));
  });
}

SafetensorsReader::SafetensorsReader(std::string_view op, const std::string& path)
    : subject_(fmt::format("{}: {}", op, path)), file_(std::fopen(path.c_str(), "rb"), std::fclose) {
  struct stat status{};
  if (!file_ || fstat(fileno(file_.get()), &status) != 0)
    fail<FileError>("{} cannot be opened: {}", subject_, std::strerror(errno));
  require<FileError>(S_ISREG(status.st_mode), "{} is not a regular file", subject_);
  const std::int64_t size = status.st_size;
  require<FileError>(size >= length_bytes, "{} is damaged, or no safetensors file: it has only {} bytes", subject_,
                     size);
  std::uint64_t length = 0;
  std::memcpy(&length, read_at(0, length_bytes).data(), length_bytes);
  require<FileError>(length <= std::min<std::uint64_t>(max_header_bytes, size - length_bytes),
                     "{} is damaged, or no safetensors file: it has {} bytes, and claims a header of {}", subject_,
                     size, length);
  data_start_ = length_bytes + static_cast<std::int64_t>(length);
  const std::vector<std::byte> text = read_at(length_bytes, data_start_ - length_bytes);
  try {
    parse_header(text);
  } catch (const json::exception& error) {
    fail<FileError>("{} has a damaged header: {}", subject_, error.what());
  } catch (const InvalidArgument& error) {
    fail<FileError>("{} has a damaged or unsupported header: {}", subject_, error.what());
  }
  check_coverage(size - data_start_);
}

void SafetensorsReader::parse_header(std::span<const std::byte> text) {
  const auto* begin = reinterpret_cast<const char*>(text.data());
  const json header = json::parse(begin, begin + text.size());
  for (const auto& [name, value] : header.get_ref<const json::object_t&>()) {
    if (name != metadata_key) {
      entries_[name] = parse_entry(name, value);
    } else if (!value.is_null()) {
      metadata_ = value.get<Metadata>();
    }
  }
}

void SafetensorsReader::check_coverage(std::int64_t data_bytes) const {
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (const auto& [name, entry] : entries_) ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  std::int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    require<FileError>(begin == covered, "{} is damaged: its arrays overlap or leave a gap at byte {}", subject_,
                       covered);
    covered = end;
  }
  require<FileError>(covered == data_bytes, "{} is damaged: its arrays take {} bytes, but it holds {}", subject_,
                     covered, data_bytes);
}

std::vector<std::byte> SafetensorsReader::read(const Entry& entry) const {
  return read_at(data_start_ + entry.begin, entry.end - entry.begin);
}

std::vector<std::byte> SafetensorsReader::read_at(std::int64_t offset, std::int64_t length) const {
  std::vector<std::byte> bytes(length);
  if (bytes.empty()) return bytes;
  const bool complete = fseeko(file_.get(), offset, SEEK_SET) == 0 &&
                        std::fread(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size();
  require<FileError>(complete, "{} cannot be read at byte {}", subject_, offset);
  return bytes;
}

}  // namespace warploom::io

namespace warploom {

NamedArrays load_dict(const std::string& path, OptionalDevice device) {
  const io::SafetensorsReader file("load_dict", path);
  NamedArrays arrays;
  for (const auto& [name, entry] : file.entries()) {
    arrays[name] = Array::from_bytes(file.read(entry), entry.shape, entry.dtype, device);
  }
  return arrays;
}

void save_dict(const std::string& path, const NamedArrays& arrays) {
  io::write_safetensors("save_dict", path, arrays, {});
}

}  // namespace warploom
