#include "ops/linalg/matrices.hpp"

#include <algorithm>
#include <limits>

#include "blocks/math/floats.hpp"
#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/linalg.hpp"
#include "warploom/matmul.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::matrices {

Matrices::Matrices(const Buffer& buffer, const std::string& name, DType index_dtype) : buffer_(buffer) {
  for (const char* axis : {"_matrix_stride", "_row_stride", "_column_stride"}) {
    strides_.push_back(scalar(name + axis, index_dtype));
  }
}

Matrices Matrices::in(const std::string& name, DType dtype, DType index_dtype) {
  return {input(name, dtype), name, index_dtype};
}

Matrices Matrices::out(const std::string& name, DType dtype, DType index_dtype) {
  return {output(name, dtype), name, index_dtype};
}

void Matrices::append(Arguments& arguments, const Array& x) {
  arguments.emplace_back(x);
  for (int axis = 0; axis < 3; ++axis) arguments.emplace_back(x.shape(axis) > 1 ? x.stride(axis) : 0);
}

Expr Matrices::offset(const Expr& matrix, const Expr& row, const Expr& column) const {
  return matrix * strides_[0] + row * strides_[1] + column * strides_[2];
}

Expr Matrices::load(const Expr& matrix, const Expr& row, const Expr& column) const {
  return buffer_.load(offset(matrix, row, column));
}

Expr Matrices::load_if(const Expr& is_present, const Expr& matrix, const Expr& row, const Expr& column) const {
  return select(is_present, buffer_.load(select(is_present, offset(matrix, row, column), 0)), 0);
}

void Matrices::store(const Expr& matrix, const Expr& row, const Expr& column, const Expr& value) const {
  buffer_.store(offset(matrix, row, column), value);
}

Share::Share(int team_size) : team{team_size} {
  set_workgroup_size(threads_for(team_size));
  const Expr matrices = scalar("matrices", int32);
  parts = scalar("parts", int32);
  const Expr index = group_id() * (workgroup_size() / team_size) + team.index();
  member = team.member();
  matrix = index / parts;
  part = index % parts;
  is_active = matrix < matrices;
}

int threads_for(int team_size) { return std::max(team_size, 64); }

std::int64_t workgroups_for(std::int64_t shares, int team_size) {
  return ceil_div(shares, threads_for(team_size) / team_size);
}

int largest_fitting(const Array& x, int most, const std::function<int(int)>& elements) {
  const int room = x.device().info().max_shared_bytes / 10 * 7 / itemsize(x.dtype());
  while (most > 1 && elements(most) > room) most /= 2;
  return most;
}

int panel_width(const Array& x) {
  // A panel's tile must have twice as many rows, and a thread keeps one of them in registers.
  const int widest = largest_fitting(x, itemsize(x.dtype()) > 8 ? 16 : 32, [](int width) { return 128 * width; });
  return runtime::choose("linalg.panel_width", widest, {4, std::min(widest, 16), widest});
}

double epsilon_of(DType dtype) {
  return real_dtype(dtype) == float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
}

double smallest_normal_of(DType dtype) {
  return real_dtype(dtype) == float64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}

Expr squared_magnitude(const Expr& x) { return is_complex(x.dtype()) ? real(x) * real(x) + imag(x) * imag(x) : x * x; }

Expr nan_of(DType dtype) {
  return cast(constant(Scalar::complex(math::not_a_number, math::not_a_number), complex_dtype(dtype)), dtype);
}

Array block(const Array& x, Range rows, Range columns) {
  return x.slice(1, rows.first, rows.second).slice(2, columns.first, columns.second);
}

Array adjoint(const Array& x) { return matrix_transpose(is_complex(x.dtype()) ? conj(x) : x); }

Array identities(std::int64_t batch, std::int64_t rows, std::int64_t columns, const Array& like) {
  Array result = zeros({batch, rows, columns}, {like.dtype(), like.device()});
  fill(linalg::diagonal(result), 1);
  return result;
}

void subtract_product(const Array& c, const Array& a, const Array& b) { gemm(a, b, {.c = c, .alpha = -1, .out = c}); }

std::int64_t split_point(std::int64_t length, int unit) { return round_up(ceil_div(length, 2), unit); }

Array power_of_two_scale(const Array& x, const Dims& axes) {
  static const auto* const size =
      new auto(fuse([](const Expr& z) { return maximum(abs(real(z)), abs(imag(z))); }, "greater_part"));
  static const auto* const scale = new auto(fuse(
      [](const Expr& greatest) {
        const math::Format& format = math::format_of(greatest);
        const Expr exponent = (math::bits_of(greatest) >> format.fraction_bits) - format.bias;
        const Expr factor = math::power_of_two(min(max(-exponent, 1 - format.bias), format.bias - 1), format);
        return select(isfinite(greatest), factor, math::not_a_number);
      },
      "power_of_two_scale"));
  const NormOptions greatest{.axis = axes, .keepdims = true, .ord = math::infinity};
  return (*scale)(norm(is_complex(x.dtype()) ? (*size)(x) : x, greatest));
}

}  // namespace warploom::ops::matrices
