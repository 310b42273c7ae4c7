#include "io/vecs.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/require.hpp"
#include "io/formats.hpp"

namespace warploom::io {
namespace {

constexpr std::int64_t prefix_bytes = sizeof(std::int32_t);

/// The file's elements, without the length in front of each row.
class RowElements final : public Input {
 public:
  RowElements(std::unique_ptr<Input> file, std::int32_t length, std::int64_t row_bytes)
      : Input(file->subject()), file_(std::move(file)), length_(length), row_bytes_(row_bytes) {}

  std::int64_t size() const override { return file_->size() / (prefix_bytes + row_bytes_) * row_bytes_; }

  void read(std::int64_t offset, std::span<std::byte> destination) const override {
    const std::int64_t end = offset + std::ssize(destination);
    std::vector<std::byte> stored(position(end) - position(offset));
    file_->read(position(offset), stored);
    for (const std::byte* next = stored.data(); offset < end;) {
      if (offset % row_bytes_ == 0) {
        std::int32_t length = 0;
        std::memcpy(&length, next, prefix_bytes);
        if (length != length_)
          refuse(fmt::format("has {} elements in row {}, but {} in the first", length, offset / row_bytes_, length_));
        next += prefix_bytes;
      }
      const std::int64_t count = std::min(row_bytes_ - offset % row_bytes_, end - offset);
      std::memcpy(destination.last(end - offset).data(), next, count);
      next += count;
      offset += count;
    }
  }

 private:
  /// In the file. The first byte of a row lies where its prefix does.
  std::int64_t position(std::int64_t offset) const {
    return offset + (offset + row_bytes_ - 1) / row_bytes_ * prefix_bytes;
  }

  std::unique_ptr<Input> file_;
  std::int32_t length_;
  std::int64_t row_bytes_;
};

}  // namespace

std::optional<DType> vecs_dtype(const std::string& path) {
  const std::string extension = extension_of(path);
  if (extension == ".fvecs") return float32;
  if (extension == ".ivecs") return int32;
  return extension == ".bvecs" ? std::optional(uint8) : std::nullopt;
}

ArrayReader open_vecs(std::unique_ptr<Input> file, DType dtype) {
  std::int32_t length = 0;
  if (file->size() >= prefix_bytes) file->read(0, std::as_writable_bytes(std::span(&length, 1)));
  const std::int64_t row_bytes = std::int64_t{length} * itemsize(dtype);
  if (length <= 0 || prefix_bytes + row_bytes > file->size()) {
    refuse_known_content(*file);
    file->refuse(fmt::format("is damaged, cut off or not little-endian: it has {} bytes, and claims rows of {} {}",
                             file->size(), length, dtype));
  }
  const std::int64_t rows = file->size() / (prefix_bytes + row_bytes);
  if (rows * (prefix_bytes + row_bytes) != file->size())
    file->refuse(fmt::format("is cut off in row {}, or its rows do not all have {} {}", rows, length, dtype));
  return {std::make_unique<RowElements>(std::move(file), length, row_bytes), {{dtype}, false, {rows, length}}, 0};
}

}  // namespace warploom::io
