#include "io/npy.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"
#include "io/formats.hpp"
#include "warploom/io.hpp"

namespace warploom {
namespace io {
namespace {

constexpr std::int64_t max_header_bytes = 1 << 20;

void require_all_data(const NpyHeader& header, std::int64_t bytes_left) {
  std::int64_t count = 0;
  try {
    count = element_count("load", header.shape);
  } catch (const InvalidArgument&) {
    fail<FileError>("claims the shape {}, whose size overflows", header.shape);
  }
  const std::int64_t bytes = count * header.type.itemsize();
  require<FileError>(bytes <= bytes_left, "is cut off: shape {} needs {} bytes of data, and it has {}", header.shape,
                     bytes, bytes_left);
}

}  // namespace

ArrayReader open_npy(std::unique_ptr<Input> input) {
  const Input& file = *input;
  require_format(file, Format::npy);
  // Magic, major and minor version, and a little-endian length: two bytes in version 1, four since.
  constexpr std::string_view cut_off = "is cut off inside its header";
  const std::string start = file.text(0, 12);
  if (start.size() < 12) file.refuse(cut_off);
  const auto byte = [&](std::int64_t position) -> std::int64_t { return static_cast<unsigned char>(start[position]); };
  if (byte(6) < 1 || byte(6) > 3 || byte(7) != 0)
    file.refuse(fmt::format("has the unknown format version {}.{}", byte(6), byte(7)));
  const std::int64_t text_start = byte(6) == 1 ? 10 : 12;
  std::int64_t length = 0;
  for (std::int64_t position = text_start; position-- > 8;) length = length * 256 + byte(position);
  if (length > max_header_bytes)
    file.refuse(fmt::format("claims a header of {} bytes; the most is {}", length, max_header_bytes));
  const std::int64_t data_start = text_start + length;
  if (data_start > file.size()) file.refuse(cut_off);

  const std::string text = file.text(text_start, length);
  NpyHeader header;
  try {
    header = parse_npy_header(text);
    require_all_data(header, file.size() - data_start);
  } catch (const FileError& reason) {
    file.refuse(reason.what());
  }
  return {std::move(input), header, data_start};
}

void write_npy(StagedFile& file, const Array& x) {
  const DType dtype = x.dtype() == bfloat16 || is_float8(x.dtype()) ? float32 : x.dtype();
  const bool fortran_order = !x.is_contiguous() && x.T().is_contiguous();
  file.write(format_npy_header(dtype, x.shape(), fortran_order));
  write_elements(fortran_order ? x.T() : x, dtype, [&](std::span<const std::byte> bytes) { file.write(bytes); });
}

}  // namespace io

void save(const std::string& path, const Array& x) {
  io::warn_if_misnamed("save", path, io::Format::npy);
  StagedFile file(path);
  io::write_npy(file, x);
  file.commit();
}

}  // namespace warploom
