#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "warploom/array.hpp"
#include "warploom/epilogue.hpp"
#include "warploom/math.hpp"
#include "warploom/operand.hpp"

// Products of matrices and vectors, of real and complex floating dtypes. Operands are promoted to one dtype, and 16-bit
// ones are summed in float32.
namespace warploom {

/// How float32 and complex64 operands are multiplied.
enum class Precision : std::uint8_t {
  /// To float32's own accuracy.
  highest,
  /// Tensor cores may round the operands to 11 significant bits.
  tf32,
};

/// Reads an enumerator's name. `op` names the caller in the error for any other.
Precision parse_precision(std::string_view op, std::string_view name);

struct MatmulOptions {
  Precision precision = Precision::highest;
  Array out{};
};

/// [..., m, k] by [..., k, n], with the leading axes broadcast. As in NumPy, a 1-D `a` is a row and a 1-D `b` a column,
/// and the result lacks that axis.
Array matmul(const Array& a, const Array& b, const MatmulOptions& options = {});

struct GemmOptions {
  /// Broadcast to the result. It is only read, and not at all if `beta` is 0.
  Array c{};
  Scalar alpha = 1;
  Scalar beta = 1;
  /// Broadcast to the result: [n] adds to every row, and [m, 1] to every column.
  Array bias{};
  Activation activation = Activation::none;
  /// That of `out` if given, else that of the product. The result is rounded to it once.
  std::optional<DType> out_dtype{};
  Precision precision = Precision::highest;
  Array out{};
  /// Applied last, to the sum and `extra`: numbers, and arrays that broadcast to the result.
  TracedEpilogue epilogue{};
  std::vector<Operand> extra{};
};

/// activation(alpha * a @ b + beta * c + bias), for [..., m, k] and [..., k, n].
Array gemm(const Array& a, const Array& b, const GemmOptions& options = {});

struct GemvOptions {
  /// Broadcast to the result. It is only read, and not at all if `beta` is 0.
  Array y{};
  Scalar alpha = 1;
  Scalar beta = 1;
  Array out{};
};

/// alpha * a @ x + beta * y, for [..., m, k] and [..., k].
Array gemv(const Array& a, const Array& x, const GemvOptions& options = {});

/// The sum of the products of two 1-D arrays. Neither is conjugated.
Array dot(const Array& a, const Array& b, const OutOptions& options = {});

struct VecdotOptions {
  int axis = -1;
  Array out{};
};

/// The sum of conj(a) * b along an axis, with the other axes broadcast.
Array vecdot(const Array& a, const Array& b, const VecdotOptions& options = {});

}  // namespace warploom
