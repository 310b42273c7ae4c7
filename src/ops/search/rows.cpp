#include "ops/search/rows.hpp"

#include <algorithm>

#include "core/powers_of_two.hpp"
#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::search {

Metric parse_metric(std::string_view op, std::string_view name) {
  if (name == "l2") return Metric::l2;
  if (name == "sqeuclidean") return Metric::sqeuclidean;
  if (name == "dot") return Metric::dot;
  if (name == "hamming") return Metric::hamming;
  require(name == "cosine", "{}: metric must be 'l2', 'sqeuclidean', 'dot', 'cosine' or 'hamming'; got '{}'", op, name);
  return Metric::cosine;
}

void require_vectors(std::string_view op, std::string_view name, const Array& x, bool or_vector) {
  require(x.ndim() == 2 || (or_vector && x.ndim() == 1), "{}: {} must be [rows, dimension]{}; got the shape {}", op,
          name, or_vector ? " or [dimension]" : "", x.shape());
  require(is_floating(x.dtype()) || x.dtype() == int8 || x.dtype() == uint8,
          "{}: {} must be real floats, int8 or uint8; got {}, which astype can convert", op, name, x.dtype());
}

void require_dimension(std::string_view op, std::string_view name, const Array& x, std::int64_t dimension) {
  require(x.shape(-1) == dimension, "{}: {} and the base must have the same dimension; got {} and {}", op, name,
          x.shape(-1), dimension);
  const Device device = x.device();
  const std::int64_t iterations = device.info().max_loop_iterations;
  const std::int64_t most = iterations == 0 ? 1 << 28 : iterations / 4;
  require<Unsupported>(dimension <= most, "{}: the dimension may be up to {} on {}; got {}", op, most, device,
                       dimension);
}

void require_comparable(std::string_view op, Device device, Metric metric, DType queries, DType base,
                        std::int64_t dimension) {
  require(metric != Metric::hamming || (queries == uint8 && base == uint8),
          "{}: 'hamming' compares bits that are packed in uint8, as by numpy.packbits; got {}", op,
          base == uint8 ? queries : base);
  require_arithmetic(op, device, score_dtype(queries, base));
  if (sum_dtype(metric, queries, base) != int32) return;
  const std::int64_t most = metric == Metric::hamming ? 1 << 20 : queries == base ? 1 << 15 : 1 << 13;
  require<Unsupported>(dimension <= most, "{}: exact sums of {} and {} take a dimension of up to {}; got {}", op,
                       queries, base, most, dimension);
}

DType sum_dtype(Metric metric, DType queries, DType base) {
  return is_floating(queries) || is_floating(base) || metric == Metric::cosine ? score_dtype(queries, base) : int32;
}

Array unpack_bits(const Array& packed, DType dtype) {
  static const ElementFunction bit_at(
      "unpack_bits", [](std::span<const Expr> x) { return Exprs{cast((cast(x[0], int32) >> x[1]) & 1, uint8)}; });
  const std::int64_t rows = packed.shape(0), bytes = packed.shape(1);
  const Array bits = empty({rows, bytes, 8}, {dtype, packed.device()});
  map(bit_at, {expand_dims(packed, 2), arange(8, {int32, packed.device()})}, bits);
  return reshape(bits, {rows, 8 * bytes});
}

DType score_dtype(DType queries, DType base) { return queries == float64 || base == float64 ? float64 : float32; }

Array as_matrix(const Array& x) { return x.ndim() == 1 ? expand_dims(x) : x; }
Array as_batch(const Array& x) { return expand_dims(expand_dims(x)); }

std::int64_t rows_within_reach(const DeviceInfo& device, std::int64_t stride, DType dtype) {
  const std::int64_t elements = std::min<std::int64_t>(device.max_buffer_bytes / itemsize(dtype), 1 << 30);
  return std::max<std::int64_t>(elements / std::max<std::int64_t>(std::abs(stride), 1), 1);
}

RowWalk RowWalk::of(const Array& x) {
  const DeviceInfo& device = x.device().info();
  const std::int64_t dimension = x.shape(1);
  const std::int64_t multiples = dimension | (16 / itemsize(x.dtype()));
  const int vector = static_cast<int>(multiples & -multiples);
  // Without subgroups a team meets in shared memory, of which there may be little.
  const bool shuffles = device.subgroup_width >= 32;
  const int largest_team = device.vector_bytes == 0 ? 1 : shuffles ? 32 : 8;
  const int team = power_of_two_below(dimension / vector / 2, largest_team);
  return {x.dtype(), vector, team, std::min(team, shuffles ? 4 : 1)};
}

Loop RowWalk::columns(const Expr& dimension) const {
  return loop(Team{team}.member() * vector, dimension, team * vector, {.unroll = rows > 1 ? 3 : 4});
}

Exprs RowWalk::load(const Buffer& x, const Expr& offset, DType as) const {
  Exprs values = vector == 1 ? Exprs{x.load(offset)} : x.load_vector(offset, vector);
  for (Expr& value : values) value = cast(widen(value), as);
  return values;
}

Expr RowWalk::own(const Exprs& values, int count, int position) const {
  Expr value = values[position];
  for (int row = 1; row < rows; ++row)
    value = select(Team{team}.member() == row, values[row * count + position], value);
  return value;
}

Array walkable(const Array& x, int vector) {
  const bool aligned = runtime::alignment(x) >= std::min(vector * itemsize(x.dtype()), 16);
  const bool dense = x.shape(1) <= 1 || x.stride(1) == 1;
  return aligned && dense && row_stride(x) % vector == 0 ? x : copy(x);
}

}  // namespace warploom::ops::search
