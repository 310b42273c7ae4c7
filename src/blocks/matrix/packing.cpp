#include "blocks/matrix/packing.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::kernel::matrix {
namespace {

constexpr int threads = 256;

/// The kernel sees both arrays with the axis of the packing last.
struct PackSpec {
  MatrixSpec source;
  DType packed_dtype;
  Packing packing;
  DType index_dtype = int32;
  auto operator<=>(const PackSpec&) const = default;

  /// Enough for 16 bytes of each packed row.
  int elements_per_thread() const { return 16 / itemsize(packed_dtype) / (is_complex(source.dtype) ? 2 : 1); }
};

/// The packed rows that come of one stretch of a source row.
std::vector<Exprs> real_rows(const Exprs& values, const Packing& packing) {
  if (!is_complex(values[0].dtype())) return {values};
  std::vector<Exprs> rows(packing.expanded ? 2 : 1);
  const bool along_k = packing.along == Along::k;
  for (const Expr& z : values) {
    rows[0].insert(rows[0].end(), {real(z), packing.expanded && along_k ? -imag(z) : imag(z)});
    if (packing.expanded) rows[1].insert(rows[1].end(), {along_k ? imag(z) : -imag(z), real(z)});
  }
  return rows;
}

void pack_kernel(const PackSpec& spec) {
  set_workgroup_size(threads);
  const DType index_dtype = spec.index_dtype;
  const Matrix source = Matrix::input("source", spec.source, index_dtype);
  const Matrix packed = Matrix::output("packed", {.dtype = spec.packed_dtype, .dense = true}, index_dtype);
  const Divisor stretches("stretches", index_dtype);
  const Divisor rows("rows", index_dtype);
  const Divisor inner_batches("inner_batches", index_dtype);
  const Expr count = scalar("count", index_dtype);
  sm90::await_earlier_kernels();

  when(global_id(index_dtype) < count, [&] {
    const auto [line, stretch] = stretches.divide(global_id(index_dtype));
    const auto [matrix, row] = rows.divide(line);
    const auto [outer, inner] = inner_batches.divide(matrix);
    const Expr first = cast(stretch, int32) * spec.elements_per_thread();
    const Expr start = source.batch_offset({outer, inner}) + source.row_offset(row);
    Exprs values;
    for (int i = 0; i < spec.elements_per_thread(); i += spec.source.vector) {
      const Expr column = min(first + i, source.columns() - spec.source.vector);
      const Exprs more = source.load(start + source.column_offset(column), spec.source.vector);
      // What lies past the end of a row only reaches the padding, which is not part of the result unless it is zeros.
      for (const Expr& value : more) {
        values.push_back(spec.packing.padded ? select(first + i < source.columns(), value, constant(0, value.dtype()))
                                             : value);
      }
    }

    const int planes = spec.packing.split ? split_planes : 1;
    std::vector<Exprs> rests = real_rows(values, spec.packing);
    const int row_count = static_cast<int>(rests.size());
    for (int i = 0; i < row_count; ++i) {
      for (int plane = 0; plane < planes; ++plane) {
        const Expr index = packed.batch_offset({outer * planes + plane, inner}) +
                           packed.row_offset(row * row_count + i) + stretch * (16 / itemsize(spec.packed_dtype));
        packed.buffer().store_vector(index, rests[i]);
        if (plane == planes - 1) break;
        for (Expr& rest : rests[i]) rest = rest - unpack_half(pack_halves(rest, rest, bfloat16), 0, bfloat16);
      }
    }
  });
}

}  // namespace

bool is_packed(const Array& x, Along along) {
  const int near = along == Along::k ? 3 : 2;
  if (runtime::alignment(x) < 16 || (x.shape(near) > 1 && x.stride(near) != 1)) return false;
  for (int axis = 0; axis < 4; ++axis) {
    if (axis == near || x.shape(axis) == 1) continue;
    const std::int64_t bytes = x.stride(axis) * itemsize(x.dtype());
    if (bytes % 16 != 0 || bytes < (axis < 2 ? 0 : 16)) return false;
  }
  return true;
}

Array without_broadcast(const Array& x) {
  Shape shape = x.shape();
  for (int axis = 0; axis < 2; ++axis) {
    if (x.stride(axis) == 0) shape[axis] = 1;
  }
  return runtime::as_strided(x, shape, x.strides());
}

Along nearest_axis(const Array& x) { return MatrixSpec::of(x, 1).along(); }

MatrixSpec whole_vectors_or_none(const Array& x, int vector) {
  MatrixSpec spec = MatrixSpec::of(x, vector);
  if (spec.vector < vector) spec.vector = 1;
  return spec;
}

Array pack(const Array& x, const Packing& packing) {
  const DType dtype = x.dtype();
  if (!packing.split && !packing.expanded && !packing.padded && is_packed(x, packing.along)) {
    if (!is_complex(dtype)) return x;
    if (packing.along == Along::lines) return matrix_transpose(pack(matrix_transpose(x), {Along::k}));
    return runtime::reinterpret(x, real_dtype(dtype), {x.shape(0), x.shape(1), x.shape(2), 2 * x.shape(3)},
                                {2 * x.stride(0), 2 * x.stride(1), 2 * x.stride(2), 1});
  }

  const bool along_k = packing.along == Along::k;
  const Array source = without_broadcast(along_k ? x : matrix_transpose(x));
  PackSpec spec{{.dtype = dtype}, packing.split ? bfloat16 : real_dtype(dtype), packing};
  const MatrixSpec found = MatrixSpec::of(source, std::min(spec.elements_per_thread(), 16 / itemsize(dtype)));
  if (!found.column_major) spec.source = found;

  const Shape shape{source.shape(0) * (packing.split ? split_planes : 1), source.shape(1),
                    source.shape(2) * (packing.expanded ? 2 : 1), source.shape(3) * (is_complex(dtype) ? 2 : 1)};
  // Long rows start on cache lines.
  const int element_bytes = itemsize(spec.packed_dtype);
  const std::int64_t row_bytes = shape[3] * element_bytes;
  const std::int64_t pitch = round_up(row_bytes, row_bytes >= 1024 ? 128 : packing.padded ? 32 : 16) / element_bytes;
  const std::int64_t length = packing.padded ? round_up(row_bytes, 32) / element_bytes : shape[3];
  const Array padded = empty({shape[0], shape[1], shape[2], pitch}, {spec.packed_dtype, x.device()});

  const std::int64_t span = (source.view().end - source.view().begin) / itemsize(dtype);
  if (std::max(span, padded.size()) > INT32_MAX - threads) spec.index_dtype = int64;
  const std::int64_t stretches = ceil_div(length * element_bytes, 16);
  const std::int64_t count = source.shape(0) * source.shape(1) * source.shape(2) * stretches;
  Arguments arguments;
  Matrix::append(arguments, source);
  Matrix::append(arguments, padded);
  Divisor::append(arguments, stretches, spec.index_dtype);
  Divisor::append(arguments, source.shape(2), spec.index_dtype);
  Divisor::append(arguments, source.shape(1), spec.index_dtype);
  arguments.emplace_back(count);
  Kernel("pack_matrix", pack_kernel).launch(x.device(), spec, ceil_div(count, threads), arguments);

  const Array packed = padded.slice(3, 0, length);
  return along_k ? packed : matrix_transpose(packed);
}

}  // namespace warploom::kernel::matrix
