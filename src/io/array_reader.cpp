#include "io/array_reader.hpp"

#include <algorithm>

#include "core/require.hpp"

namespace warploom::io {

StoredType loaded_type(StoredType type, const LoadOptions& options) {
  constexpr std::pair<Foreign, DType> kept[] = {{Foreign::uint16, uint16},
                                                {Foreign::uint64, uint64},
                                                {Foreign::e4m3, float8_e4m3fn},
                                                {Foreign::e5m2, float8_e5m2}};
  for (const auto& [foreign, dtype] : kept) {
    if (options.keep_dtypes && type.foreign == foreign) return {dtype, Foreign::none, type.swapped};
  }
  return type;
}

void ArrayReader::read_from(std::int64_t element, const Array& x) const {
  read_elements(*input_, data_start_ + element * header_.type.itemsize(), header_.type, x);
}

Array ArrayReader::read(OptionalDevice device, const LoadOptions& options) const {
  const StoredType type = loaded_type(header_.type, options);
  Shape stored_shape = shape();
  if (header_.fortran_order) std::reverse(stored_shape.begin(), stored_shape.end());
  const Array x = empty(stored_shape, {.dtype = type.dtype, .device = device});
  read_elements(*input_, data_start_, type, x);
  return header_.fortran_order ? x.T() : x;
}

Array ArrayReader::read_rows(std::int64_t first, std::int64_t count, OptionalDevice device) const {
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

}  // namespace warploom::io
