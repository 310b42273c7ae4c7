#include "warploom/matmul.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"
#include "ops/matmul/ending.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

// The checks, and the views that turn each op into a Product.
namespace warploom {
namespace {

/// Operands as [..., m, k] and [..., n, k], before their leading axes are broadcast.
struct Operands {
  Array a;
  Array b;
  /// Where the op's own result lacks the axis of m or of n.
  bool drops_rows = false;
  bool drops_columns = false;
  bool conjugate_a = false;
  /// In place of the variants, for a b that they cannot read.
  std::function<void(const ops::products::Product&)> multiply{};
};

Shape with_axes(Shape shape, std::int64_t rows, std::int64_t columns) {
  shape.push_back(rows);
  shape.push_back(columns);
  return shape;
}

Array as_addend(std::string_view op, const char* name, const Array& x, const Shape& shape, DType dtype) {
  if (!x.defined()) return x;
  require(ops::broadcasts_to(x.shape(), shape), "{}: {} is {}, which does not broadcast to the result's {}", op, name,
          x.shape(), shape);
  require(is_complex(dtype) || !is_complex(x.dtype()), "{}: {} is {}, but the product is {}", op, name, x.dtype(),
          dtype);
  ops::require_arithmetic(op, x.device(), x.dtype());
  return ops::broadcast(op, x, shape);
}

DType product_dtype(std::string_view op, const Operands& operands) {
  const DType dtype = promote_types(operands.a.dtype(), operands.b.dtype());
  require(dtype != bool_, "{}: both operands are bool; cast one to a number", op);
  ops::require_arithmetic(op, operands.a.device(), compute_dtype(dtype));
  return dtype;
}

/// Of the result, where the call names none.
DType natural_dtype(DType product) { return is_float8(product) ? bfloat16 : product; }

/// Every op ends here. `addend` is what it calls `options.c`.
Array run(std::string_view op, const Operands& operands, const GemmOptions& options, const char* addend = "c") {
  const auto& [a, b, drops_rows, drops_columns, conjugate_a, multiply] = operands;
  const Device device = ops::common_device(op, {a, b, options.c, options.bias, options.out});
  const DType dtype = product_dtype(op, operands);
  const DType out_dtype = options.out_dtype.value_or(natural_dtype(dtype));
  ops::require_arithmetic(op, device, out_dtype);
  const Shape batch = broadcast_shapes(op, ops::batch_shape(a), ops::batch_shape(b));
  Shape shape = batch;
  if (!drops_rows) shape.push_back(a.shape(-2));
  if (!drops_columns) shape.push_back(b.shape(-2));

  const Array given_c = as_addend(op, addend, options.c, shape, dtype);
  const Array c = options.beta.nonzero() ? given_c : Array();
  const Array bias = as_addend(op, "bias", options.bias, shape, dtype);
  // Each element of c is read by the thread that writes it, so c may be `out` itself.
  const bool in_place = c.defined() && options.out.defined() && runtime::same_elements(c, options.out);
  const ops::Output result(op, options.out, shape, out_dtype, device, {a, b, in_place ? Array() : c, bias},
                           multiply ? ops::Output::Layout::row_major : ops::Output::Layout::any);

  const auto as_matrices = [&, rows = drops_rows, columns = drops_columns](Array x) {
    if (x.defined() && columns) x = expand_dims(x, -1);
    if (x.defined() && rows) x = expand_dims(x, -2);
    return x;
  };
  const auto as_operand = [&](const Array& x) {
    return ops::broadcast(op, x, with_axes(batch, x.shape(-2), x.shape(-1)));
  };
  const ops::products::Product product{
      as_operand(a),
      as_operand(b),
      as_matrices(result.array()),
      {options.alpha, as_matrices(c), options.beta, as_matrices(bias), options.activation,
       ops::trace_ending(op, {.epilogue = options.epilogue, .extra = options.extra}, compute_dtype(dtype),
                         result.array(), options.out),
       in_place},
      options.precision,
      conjugate_a};
  if (multiply) {
    multiply(product);
  } else {
    ops::products::multiply(product);
  }
  return result.finish();
}

/// The rules of the ops that scale and add.
void check_factors(std::string_view op, const Array& a, const Array& b, Scalar alpha, Scalar beta) {
  const DType dtype = promote_types(a.dtype(), b.dtype());
  require(is_inexact(dtype), "{}: the operands are {} and {}; one must be floating or complex", op, a.dtype(),
          b.dtype());
  require(is_complex(dtype) || (alpha.imag() == 0 && beta.imag() == 0),
          "{}: alpha and beta have the imaginary parts {} and {}, but the product is {}", op, alpha.imag(), beta.imag(),
          dtype);
}

/// A batch of vectors as one of matrices with a single line.
Array as_line(std::string_view op, const Array& vector) {
  require(vector.ndim() < max_ndim, "{}: an operand is {}; a batch of vectors may have at most {} axes", op,
          vector.shape(), max_ndim - 1);
  return expand_dims(vector, -2);
}

/// gemm's options, with the result's dtype settled.
GemmOptions checked_options(std::string_view op, const Array& a, const Array& b, GemmOptions options) {
  const DType dtype = promote_types(a.dtype(), b.dtype());
  const DType stored = options.out_dtype.value_or(options.out.defined() ? options.out.dtype() : natural_dtype(dtype));
  options.out_dtype = stored;
  if (a.dtype() == int8 && b.dtype() == int8) {
    require(stored == int32 || is_floating(stored),
            "{}: a product of int8 needs an out_dtype of int32 or a real one, not {}", op, stored);
    require(options.alpha.real() == 1 && options.alpha.imag() == 0 && !options.c.defined() && !options.bias.defined() &&
                options.activation == Activation::none,
            "{}: a product of int8 takes no alpha, c, bias or activation; apply them in an epilogue", op);
    return options;
  }
  check_factors(op, a, b, options.alpha, options.beta);
  require(!is_complex(dtype) || options.activation == Activation::none,
          "{}: the activation is {}, but the product is {}; activations take real numbers", op,
          to_string(options.activation), dtype);
  require(is_complex(stored) || (is_floating(stored) && !is_complex(dtype)),
          "{}: a product of {} cannot be stored as {}", op, dtype, stored);
  return options;
}

std::string_view name_of(Precision precision) { return precision == Precision::tf32 ? "tf32" : "highest"; }

std::optional<std::string_view> name_if_any(Activation activation) {
  return activation == Activation::none ? std::nullopt : std::optional(to_string(activation));
}

}  // namespace

Array ops::products::gemm_with(std::string_view op, const Array& a, const Array& b, const GemmOptions& options,
                               const std::function<void(const Product&)>& multiply) {
  const auto multiply_flat = [&](const Product& given) {
    if (given.out.size() == 0) return;
    const std::int64_t rows = given.out.size() / b.shape(0);
    const auto flat = [&](const Array& x) { return x.defined() ? reshape(x, {1, 1, rows, x.shape(-1)}) : x; };
    Product product{flat(given.a), reshape(b, {1, 1, b.shape(0), b.shape(1)}), flat(given.out), given.finish,
                    given.precision};
    product.finish.c = flat(given.finish.c);
    product.finish.bias = flat(given.finish.bias);
    product.finish.traced = given.finish.traced.viewed(flat);
    multiply(product);
  };
  return run(
      op, {.a = a.ndim() == 1 ? expand_dims(a, 0) : a, .b = b, .drops_rows = a.ndim() == 1, .multiply = multiply_flat},
      checked_options(op, a, b, options));
}

Precision parse_precision(std::string_view op, std::string_view name) {
  require(name == "highest" || name == "tf32", "{}: precision is \"{}\"; it must be \"highest\" or \"tf32\"", op, name);
  return name == "tf32" ? Precision::tf32 : Precision::highest;
}

Array matmul(const Array& a, const Array& b, const MatmulOptions& options) {
  const runtime::OpEntry entry("matmul", a, b, name_of(options.precision), options.out);
  if (entry) return entry.result();
  require(a.ndim() >= 1 && b.ndim() >= 1, "matmul: a is {} and b is {}; both need at least one axis", a.shape(),
          b.shape());
  const bool a_is_row = a.ndim() == 1;
  const bool b_is_column = b.ndim() == 1;
  require(a.shape(-1) == b.shape(b_is_column ? 0 : -2), "matmul: a is {} and b is {}; a's columns must equal b's rows",
          a.shape(), b.shape());
  return run(
      "matmul",
      {a_is_row ? expand_dims(a, 0) : a, b_is_column ? expand_dims(b, 0) : matrix_transpose(b), a_is_row, b_is_column},
      {.precision = options.precision, .out = options.out});
}

Array gemm(const Array& a, const Array& b, const GemmOptions& options) {
  const runtime::OpEntry entry(options.epilogue.defined() ? "gemm with epilogue" : "gemm", a, b, options.c,
                               options.alpha, options.beta, options.bias, name_if_any(options.activation),
                               options.out_dtype, name_of(options.precision), options.out);
  if (entry) return entry.result();
  require(a.ndim() >= 2 && b.ndim() >= 2, "gemm: a is {} and b is {}; both need at least two axes", a.shape(),
          b.shape());
  require(a.shape(-1) == b.shape(-2), "gemm: a is {} and b is {}; a's columns must equal b's rows", a.shape(),
          b.shape());
  return run("gemm", {a, matrix_transpose(b)}, checked_options("gemm", a, b, options));
}

Array gemv(const Array& a, const Array& x, const GemvOptions& options) {
  const runtime::OpEntry entry("gemv", a, x, options.y, options.alpha, options.beta, options.out);
  if (entry) return entry.result();
  require(a.ndim() >= 2 && x.ndim() >= 1, "gemv: a is {} and x is {}; they need at least two axes and one", a.shape(),
          x.shape());
  require(a.shape(-1) == x.shape(-1), "gemv: a is {} and x is {}; a's columns must equal x's length", a.shape(),
          x.shape());
  check_factors("gemv", a, x, options.alpha, options.beta);
  return run("gemv", {.a = a, .b = as_line("gemv", x), .drops_columns = true},
             {.c = options.y, .alpha = options.alpha, .beta = options.beta, .out = options.out}, "y");
}

Array dot(const Array& a, const Array& b, const OutOptions& options) {
  const runtime::OpEntry entry("dot", a, b, options.out);
  if (entry) return entry.result();
  require(a.ndim() == 1 && a.shape() == b.shape(), "dot: a is {} and b is {}; they must be vectors of one length",
          a.shape(), b.shape());
  return run("dot", {expand_dims(a, 0), expand_dims(b, 0), true, true}, {.out = options.out});
}

Array vecdot(const Array& a, const Array& b, const VecdotOptions& options) {
  const runtime::OpEntry entry("vecdot", a, b, options.axis, options.out);
  if (entry) return entry.result();
  const Array left = moveaxis(a, normalize_axis("vecdot", options.axis, a.ndim()), -1);
  const Array right = moveaxis(b, normalize_axis("vecdot", options.axis, b.ndim()), -1);
  require(left.shape(-1) == right.shape(-1), "vecdot: a is {} and b is {}; they must be equally long on axis {}",
          a.shape(), b.shape(), options.axis);
  const bool conjugates = is_complex(a.dtype());
  return run("vecdot", {as_line("vecdot", left), as_line("vecdot", right), true, true, conjugates},
             {.out = options.out});
}

}  // namespace warploom
