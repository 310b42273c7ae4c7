#include "io/npy.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "io/formats.hpp"
#include "warploom/creation.hpp"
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

NpyReader::NpyReader(const std::string& path) : file_(path, "load: " + path) {
  require_format(file_, Format::npy);
  read_header();
}

void NpyReader::read_header() {
  // Magic, major and minor version, and a little-endian length: two bytes in version 1, four since.
  constexpr std::string_view cut_off = "is cut off inside its header";
  const std::string start = file_.text(0, 12);
  if (start.size() < 12) file_.refuse(cut_off);
  const auto byte = [&](std::int64_t position) -> std::int64_t { return static_cast<unsigned char>(start[position]); };
  if (byte(6) < 1 || byte(6) > 3 || byte(7) != 0)
    file_.refuse(fmt::format("has the unknown format version {}.{}", byte(6), byte(7)));
  const std::int64_t text_start = byte(6) == 1 ? 10 : 12;
  std::int64_t length = 0;
  for (std::int64_t position = text_start; position-- > 8;) length = length * 256 + byte(position);
  if (length > max_header_bytes)
    file_.refuse(fmt::format("claims a header of {} bytes; the most is {}", length, max_header_bytes));
  data_start_ = text_start + length;
  if (data_start_ > file_.size()) file_.refuse(cut_off);

  const std::string text = file_.text(text_start, length);
  try {
    header_ = parse_npy_header(text);
    require_all_data(header_, file_.size() - data_start_);
  } catch (const FileError& reason) {
    file_.refuse(reason.what());
  }
}

void NpyReader::read_from(std::int64_t element, const Array& x) const {
  read_elements(file_, data_start_ + element * header_.type.itemsize(), header_.type, x);
}

Array NpyReader::read(OptionalDevice device) const {
  Shape stored_shape = shape();
  if (header_.fortran_order) std::reverse(stored_shape.begin(), stored_shape.end());
  const Array x = empty(stored_shape, {.dtype = dtype(), .device = device});
  read_from(0, x);
  return header_.fortran_order ? x.T() : x;
}

Array NpyReader::read_rows(std::int64_t first, std::int64_t count, OptionalDevice device) const {
  ensure(shape().size() == 2 && first + count <= shape()[0], "the rows lie within a matrix");
  const std::int64_t rows = shape()[0], columns = shape()[1];
  if (!header_.fortran_order || count == 0) {
    const Array x = empty({count, columns}, {.dtype = dtype(), .device = device});
    read_from(first * columns, x);
    return x;
  }
  const Array x = empty({columns, count}, {.dtype = dtype(), .device = device});
  for (std::int64_t column = 0; column < columns; ++column) read_from(column * rows + first, x.select(0, column));
  return x.T();
}

void write_npy(StagedFile& file, const Array& x) {
  const DType dtype = x.dtype() == bfloat16 ? float32 : x.dtype();
  const bool fortran_order = !x.is_contiguous() && x.T().is_contiguous();
  file.write(format_npy_header(dtype, x.shape(), fortran_order));
  write_elements(fortran_order ? x.T() : x, dtype, [&](std::span<const std::byte> bytes) { file.write(bytes); });
}

}  // namespace io

Array load(const std::string& path, OptionalDevice device) { return io::NpyReader(path).read(device); }

void save(const std::string& path, const Array& x) {
  StagedFile file(path);
  io::write_npy(file, x);
  file.commit();
}

}  // namespace warploom
