#pragma once

#include <cstdint>
#include <string>

#include "core/files.hpp"
#include "io/npy_header.hpp"
#include "warploom/array.hpp"

namespace warploom::io {

/// An open .npy file that has all its data. Throws as `load` does.
class NpyReader {
 public:
  explicit NpyReader(const std::string& path);

  const Shape& shape() const { return header_.shape; }
  DType dtype() const { return header_.type.dtype; }

  Array read(OptionalDevice device = {}) const;
  /// `count` rows of a matrix, from row `first` on.
  Array read_rows(std::int64_t first, std::int64_t count, OptionalDevice device = {}) const;

 private:
  void read_header();
  void read_from(std::int64_t element, const Array& x) const;

  InputFile file_;
  NpyHeader header_;
  std::int64_t data_start_ = 0;
};

/// What `save` does, short of committing the file.
void write_npy(StagedFile& file, const Array& x);

}  // namespace warploom::io
