#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/files.hpp"
#include "io/npy_header.hpp"
#include "warploom/io.hpp"

namespace warploom::io {

/// The type as these options load it.
StoredType loaded_type(StoredType type, const LoadOptions& options);

/// One stored array, whose size has been checked against its file's.
class ArrayReader {
 public:
  /// The elements lie one after another in `input`, from `data_start` on.
  ArrayReader(std::unique_ptr<Input> input, NpyHeader header, std::int64_t data_start)
      : input_(std::move(input)), header_(header), data_start_(data_start) {}

  const Shape& shape() const { return header_.shape; }
  DType dtype() const { return header_.type.dtype; }

  Array read(OptionalDevice device = {}, const LoadOptions& options = {}) const;
  /// `count` rows of a matrix, from row `first` on.
  Array read_rows(std::int64_t first, std::int64_t count, OptionalDevice device = {}) const;

 private:
  void read_from(std::int64_t element, const Array& x) const;

  std::unique_ptr<Input> input_;
  NpyHeader header_;
  std::int64_t data_start_;
};

/// Any file that `load` takes. Throws as that does.
ArrayReader open_array(const std::string& path);

}  // namespace warploom::io
