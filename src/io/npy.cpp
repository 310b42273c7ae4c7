#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "core/files.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "io/npy_rows.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/io.hpp"

namespace warploom {
namespace {

/// Data moves between file and device in pieces, so that the host never holds a second copy of a large array.
constexpr std::int64_t piece_bytes = 8 << 20;
constexpr std::int64_t max_header_bytes = 1 << 20;

/// Calls `work` on each piece of a contiguous array.
template <class Work>
void for_each_piece(const Array& x, const Work& work) {
  const std::int64_t step = piece_bytes / itemsize(x.dtype());
  for (std::int64_t start = 0; start < x.size(); start += step) {
    work(runtime::as_strided(x, {std::min(step, x.size() - start)}, {1}, start));
  }
}

/// Its errors are reasons that read on from the file's name.
class InputFile {
 public:
  explicit InputFile(const std::string& path) {
    std::error_code error;
    const auto status = std::filesystem::status(path, error);
    require<FileError>(!error, "cannot be opened: {}", error.message());
    require<FileError>(is_regular_file(status), "is {}", is_directory(status) ? "a folder" : "not a regular file");
    left_ = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
    file_.reset(std::fopen(path.c_str(), "rb"));
    if (file_ == nullptr || error) fail<FileError>("cannot be opened: {}", std::strerror(errno));
  }

  std::int64_t left() const { return left_; }

  void read(void* destination, std::int64_t bytes) {
    if (std::fread(destination, 1, bytes, file_.get()) != static_cast<std::size_t>(bytes)) {
      fail<FileError>("cannot be read: {}", std::ferror(file_.get()) != 0 ? std::strerror(errno) : "it shrank");
    }
    left_ -= bytes;
  }

  void skip(std::int64_t bytes) {
    if (fseeko(file_.get(), bytes, SEEK_CUR) != 0) fail<FileError>("cannot be read: {}", std::strerror(errno));
    left_ -= bytes;
  }

  std::string header_bytes(std::int64_t bytes) {
    require<FileError>(bytes <= left_, "is cut off inside its header");
    std::string text(bytes, '\0');
    read(text.data(), bytes);
    return text;
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };
  std::unique_ptr<std::FILE, Close> file_;
  std::int64_t left_ = 0;
};

/// Names what people most often pass in a .npy file's place.
[[noreturn]] void refuse_format(std::string_view start) {
  if (start.empty()) fail<FileError>("is empty");
  if (start.starts_with("PK"))
    fail<FileError>("is a zip archive (.npz, or PyTorch's .pt); unzip a .npz to get .npy files");
  if (start.size() > 8 && start[8] == '{' && start[7] == '\0') {
    fail<FileError>("is a .safetensors file; read it with load_dict");
  }
  if (start.starts_with("\x80")) fail<FileError>("is a Python pickle, which is never loaded");
  if (start.starts_with("\x1f\x8b")) fail<FileError>("is compressed with gzip; unpack it first");
  if (start.starts_with("version ht")) fail<FileError>("is a Git LFS pointer; fetch its content with git lfs pull");
  fail<FileError>("is not a .npy file, as numpy.save writes");
}

io::NpyHeader read_header(InputFile& file) {
  // Magic, major and minor version, and a little-endian length: two bytes in version 1, four since.
  std::string start = file.header_bytes(std::min<std::int64_t>(file.left(), 10));
  if (!start.starts_with(io::npy_magic)) refuse_format(start);
  require<FileError>(start.size() == 10, "is cut off inside its header");
  const auto byte = [&](std::size_t position) -> std::int64_t { return static_cast<unsigned char>(start[position]); };
  require<FileError>(byte(6) >= 1 && byte(6) <= 3 && byte(7) == 0, "has the unknown format version {}.{}", byte(6),
                     byte(7));
  if (byte(6) > 1) start += file.header_bytes(2);
  std::int64_t length = 0;
  for (std::size_t position = start.size(); position-- > 8;) length = length * 256 + byte(position);
  require<FileError>(length <= max_header_bytes, "claims a header of {} bytes; the most is {}", length,
                     max_header_bytes);
  return io::parse_npy_header(file.header_bytes(length));
}

void require_all_data(const io::NpyHeader& header, std::int64_t bytes_left) {
  std::int64_t count = 0;
  try {
    count = element_count("load", header.shape);
  } catch (const InvalidArgument&) {
    fail<FileError>("claims the shape {}, whose size overflows", header.shape);
  }
  require<FileError>(count <= bytes_left / header.itemsize,
                     "is cut off: shape {} needs {} bytes of data, and it has {}", header.shape,
                     count * header.itemsize, bytes_left);
}

/// Turns `count` elements as the file has them into the header's dtype, in place.
void decode(const io::NpyHeader& header, std::byte* data, std::int64_t count) {
  const int word = is_complex(header.dtype) ? header.itemsize / 2 : header.itemsize;
  for (std::int64_t at = 0; header.swapped && at < count * header.itemsize; at += word) {
    std::reverse(data + at, data + at + word);
  }
  if (header.dtype == bool_) {
    for (std::int64_t i = 0; i < count; ++i) data[i] = std::byte{data[i] != std::byte{0}};
  } else if (header.is_unsigned && header.dtype == int32) {
    for (std::int64_t i = count; i-- > 0;) {
      std::uint16_t narrow = 0;
      std::memcpy(&narrow, data + 2 * i, sizeof narrow);
      const std::int32_t wide = narrow;
      std::memcpy(data + 4 * i, &wide, sizeof wide);
    }
  } else if (header.is_unsigned && header.dtype == int64) {
    for (std::int64_t i = 0; i < count; ++i) {
      std::uint64_t value = 0;
      std::memcpy(&value, data + 8 * i, sizeof value);
      require<FileError>(value >> 63 == 0, "holds the uint64 value {}, which is too large for int64", value);
    }
  }
}

/// Fills a contiguous array with the file's next elements.
void read_elements(InputFile& file, const io::NpyHeader& header, const Array& x) {
  std::vector<std::byte> buffer;
  for_each_piece(x, [&](const Array& piece) {
    buffer.resize(piece.nbytes());
    file.read(buffer.data(), piece.size() * header.itemsize);
    decode(header, buffer.data(), piece.size());
    runtime::upload(piece, buffer);
  });
}

/// Calls `read` on a file that has all its data, after its header.
template <class Read>
auto with_file(const std::string& path, const Read& read) {
  try {
    InputFile file(path);
    const io::NpyHeader header = read_header(file);
    require_all_data(header, file.left());
    return read(file, header);
  } catch (const FileError& reason) {
    fail<FileError>("load: {} {}", path, reason.what());
  }
}

}  // namespace

Array load(const std::string& path, OptionalDevice device) {
  return with_file(path, [&](InputFile& file, const io::NpyHeader& header) {
    Shape stored_shape = header.shape;
    if (header.fortran_order) std::reverse(stored_shape.begin(), stored_shape.end());
    const Array x = empty(stored_shape, {.dtype = header.dtype, .device = device});
    read_elements(file, header, x);
    return header.fortran_order ? x.T() : x;
  });
}

io::NpyHeader io::describe_npy(const std::string& path) {
  return with_file(path, [](InputFile& /*file*/, const NpyHeader& header) { return header; });
}

Array io::load_rows(const std::string& path, std::int64_t first, std::int64_t count, OptionalDevice device) {
  return with_file(path, [&](InputFile& file, const NpyHeader& header) {
    require<FileError>(header.shape.size() == 2 && first + count <= header.shape[0],
                       "has the shape {}, and so no rows {} to {}", header.shape, first, first + count);
    const std::int64_t rows = header.shape[0], columns = header.shape[1];
    if (!header.fortran_order) {
      const Array x = empty({count, columns}, {.dtype = header.dtype, .device = device});
      file.skip(first * columns * header.itemsize);
      read_elements(file, header, x);
      return x;
    }
    const Array x = empty({columns, count}, {.dtype = header.dtype, .device = device});
    for (std::int64_t column = 0; column < columns; ++column) {
      file.skip((column == 0 ? first : rows - count) * header.itemsize);
      read_elements(file, header, x.select(0, column));
    }
    return x.T();
  });
}

void save(const std::string& path, const Array& x) {
  const DType dtype = x.dtype() == bfloat16 ? float32 : x.dtype();
  const bool fortran_order = !x.is_contiguous() && x.T().is_contiguous();
  const Array stored = fortran_order ? x.T() : x.is_contiguous() ? x : copy(x);
  replace_file(path, [&](std::FILE* file) {
    const auto write = [&](const void* data, std::size_t bytes) {
      if (std::fwrite(data, 1, bytes, file) != bytes) {
        fail<FileError>("save: {} cannot be written: {}", path, std::strerror(errno));
      }
    };
    const std::string header = io::format_npy_header(dtype, x.shape(), fortran_order);
    write(header.data(), header.size());
    std::vector<std::byte> buffer;
    for_each_piece(stored, [&](const Array& piece) {
      const Array converted = piece.astype(dtype);
      buffer.resize(converted.nbytes());
      runtime::download(converted, buffer);
      write(buffer.data(), buffer.size());
    });
  });
}

}  // namespace warploom
