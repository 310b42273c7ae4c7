#include "io/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "core/require.hpp"
#include "io/formats.hpp"
#include "warploom/creation.hpp"

namespace warploom {
namespace io {
namespace {

static_assert(std::endian::native == std::endian::little);

/// The limit of the format's reference reader.
constexpr std::int64_t max_header_bytes = 100'000'000;

}  // namespace

void write_safetensors(std::string_view op, const std::string& path, const NamedArrays& arrays,
                       const Metadata& metadata) {
  std::vector<const NamedArrays::value_type*> order;
  for (const auto& named : arrays) {
    require(named.second.defined(), "{}: '{}' is not an array", op, named.first);
    order.push_back(&named);
  }
  // Widest elements first, so that every array is aligned for readers that map the file.
  std::ranges::stable_sort(order, std::greater{}, [](const auto* named) { return itemsize(named->second.dtype()); });
  SafetensorsHeader header{metadata, {}};
  std::int64_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, x] = *named;
    header.entries[name] = {{x.dtype()}, x.shape(), offset, offset + x.nbytes()};
    offset += x.nbytes();
  }
  const std::string text = format_safetensors_header(op, header);
  const std::int64_t length = std::ssize(text);
  require(length <= max_header_bytes, "{}: the names of these {} arrays need a header of {} bytes; the most is {}", op,
          arrays.size(), length, max_header_bytes);

  warn_if_misnamed(op, path, Format::safetensors);
  StagedFile file(path);
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(text);
  for (const auto* named : order)
    write_elements(named->second, named->second.dtype(), [&](std::span<const std::byte> bytes) { file.write(bytes); });
  file.commit();
}

SafetensorsReader::SafetensorsReader(std::string_view op, const std::string& path)
    : file_(path, fmt::format("{}: {}", op, path)) {
  require_format(file_, Format::safetensors);
  std::int64_t length = 0;
  file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length < 0 || length > max_header_bytes)
    file_.refuse(fmt::format("claims a header of {} bytes; the most is {}", length, max_header_bytes));
  data_start_ = std::int64_t{sizeof length} + length;
  if (data_start_ > file_.size())
    file_.refuse(
        fmt::format("is cut off inside its header, which ends at byte {}; it has {}", data_start_, file_.size()));

  const std::string text = file_.text(sizeof length, length);
  try {
    header_ = parse_safetensors_header(text, file_.size() - data_start_);
  } catch (const FileError& reason) {
    file_.refuse(reason.what());
  }
}

void SafetensorsReader::read(const SafetensorsEntry& entry, const ByteSink& sink) const {
  read_elements(file_, data_start_ + entry.begin, entry.type, (entry.end - entry.begin) / entry.type.itemsize(), sink);
}

void SafetensorsReader::read(const SafetensorsEntry& entry, const Array& x) const {
  const Array whole = x.is_contiguous() ? x : empty(x.shape(), {.dtype = x.dtype(), .device = x.device()});
  read_elements(file_, data_start_ + entry.begin, entry.type, whole);
  if (!x.is_contiguous()) x.assign(whole);
}

Array SafetensorsReader::read(const SafetensorsEntry& entry, OptionalDevice device) const {
  Array x = empty(entry.shape, {.dtype = entry.type.dtype, .device = device});
  read(entry, x);
  return x;
}

}  // namespace io

void save_dict(const std::string& path, const NamedArrays& arrays, const SaveDictOptions& options) {
  io::write_safetensors("save_dict", path, arrays, options.metadata);
}

}  // namespace warploom
