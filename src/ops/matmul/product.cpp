#include "ops/matmul/product.hpp"

#include <algorithm>

#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/binding.hpp"
#include "ops/common/layout.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::products {
namespace {

/// Kernels count rows, columns, k and tiles in int32, and k twice over for complex numbers.
constexpr std::int64_t longest = std::int64_t{1} << 29;

constexpr runtime::Variant<Product> variants[] = {
    {"host", host_accepts, run_host, host_suits},   {"blas", blas_accepts, run_blas, blas_suits},
    {"thin", thin_accepts, run_thin, thin_suits},   {"hopper", hopper_accepts, run_hopper, hopper_suits},
    {"ampere", ampere_accepts, run_mma, mma_suits}, {"mma", mma_accepts, run_mma, mma_suits},
    {"portable", portable_accepts, run_portable},
};

/// The product's arrays: a, b, and then those of the result's shape.
std::vector<Array*> arrays_of(Product& product) {
  std::vector<Array*> arrays{&product.a, &product.b, &product.out};
  if (product.finish.c.defined()) arrays.push_back(&product.finish.c);
  if (product.finish.bias.defined()) arrays.push_back(&product.finish.bias);
  for (Array& x : product.finish.traced.arrays) arrays.push_back(&x);
  return arrays;
}

/// The axis of array `index` of `arrays_of` that runs over the result's rows (side 0) or columns (side 1), counted from
/// the end; 0 for the operand that has none.
int axis_on_side(std::size_t index, int side) {
  if (index >= 2) return side - 2;
  return static_cast<int>(index) == side ? -2 : 0;
}

/// Makes more rows or columns of a batch axis over which the other operand is broadcast, where the strides allow it.
bool fold_batch_axis(const std::vector<Array*>& arrays, int axis, int side) {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Array& x = *arrays[i];
    const int line = axis_on_side(i, side);
    if (line != 0 && x.shape(line) == 1) continue;
    if (x.stride(axis) != (line == 0 ? 0 : x.shape(line) * x.stride(line))) return false;
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    Shape shape = arrays[i]->shape();
    Strides strides = arrays[i]->strides();
    if (axis_on_side(i, side) != 0) {
      const int line = shape.size() + axis_on_side(i, side);
      if (shape[line] == 1) strides[line] = strides[axis];
      shape[line] *= shape[axis];
    }
    shape[axis] = 1;
    *arrays[i] = runtime::as_strided(*arrays[i], shape, strides);
  }
  return true;
}

/// Leaves as few batch axes as the strides allow, and at least two.
void merge_batch_axes(const std::vector<Array*>& arrays) {
  const int batch_axes = arrays[0]->ndim() - 2;
  Layout layout;
  if (batch_axes > 0) {
    layout.shape = Shape(std::span(arrays[0]->shape().begin(), batch_axes));
    for (const Array* x : arrays) layout.strides.emplace_back(std::span(x->strides().begin(), batch_axes));
    layout.sort_axes_by(2);
    layout.merge_axes();
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    Shape shape = layout.shape;
    Strides strides = batch_axes > 0 ? layout.strides[i] : Strides{};
    for (int axis = -2; axis < 0; ++axis) {
      shape.push_back(arrays[i]->shape(axis));
      strides.push_back(arrays[i]->stride(axis));
    }
    while (shape.size() < 4) {
      shape.insert(0, 1);
      strides.insert(0, 0);
    }
    *arrays[i] = runtime::as_strided(*arrays[i], shape, strides);
  }
}

void multiply_in_halves(const Product& product, int axis) {
  const std::int64_t length = product.out.shape(axis);
  multiply(product.sliced(axis, 0, middle_of(length)));
  multiply(product.sliced(axis, middle_of(length), length));
}

int longest_axis(const Shape& shape) { return static_cast<int>(std::ranges::max_element(shape) - shape.begin()); }

/// Split-K, into stretches of this length.
void multiply_over_long_k(const Product& product, std::int64_t length) {
  const int parts = static_cast<int>(ceil_div(product.k(), length));
  if (parts * product.out.size() * itemsize(product.sum_dtype()) > product.device().info().max_buffer_bytes)
    return multiply_in_halves(product, longest_axis(product.out.shape()));
  const Array sums = allocate_parts(product, parts);
  for (int part = 0; part < parts; ++part) {
    const auto stretch = [&](const Array& x) { return x.slice(3, part * length, (part + 1) * length); };
    multiply({stretch(product.a),
              stretch(product.b),
              sums.slice(0, part, {}, parts),
              {},
              product.precision,
              product.conjugate_a});
  }
  add_parts(product, sums);
}

/// Makes array `index` of `arrays_of`, which the device cannot bind, half as wide.
void multiply_in_pieces(const Product& product, std::size_t index, const Array& x) {
  const int axis = widest_axis(x.shape(), x.strides());
  if (index < 2 && axis == 3)
    return multiply_over_long_k(product, std::max(middle_of(product.k()), ceil_div(product.k(), 2)));
  multiply_in_halves(product, index == 1 && axis == 2 ? 3 : axis);
}

}  // namespace

Product Product::transposed() const {
  Product swapped = *this;
  std::swap(swapped.a, swapped.b);
  for (Array* x : {&swapped.out, &swapped.finish.c, &swapped.finish.bias}) {
    if (x->defined()) *x = matrix_transpose(*x);
  }
  swapped.finish.traced = finish.traced.viewed(matrix_transpose);
  return swapped;
}

Product Product::sliced(int axis, std::int64_t start, std::int64_t stop) const {
  Product product = *this;
  const int side = axis - (product.out.ndim() - 2);
  const std::vector<Array*> arrays = arrays_of(product);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (side >= 0 && axis_on_side(i, side) == 0) continue;
    *arrays[i] = arrays[i]->slice(side >= 0 ? axis_on_side(i, side) : axis, start, stop);
  }
  return product;
}

Product Product::converted(DType dtype) const {
  Product product = *this;
  for (Array* x : {&product.a, &product.b}) {
    if (x->dtype() == dtype) continue;
    // Each stored element is converted once, however often it is broadcast.
    Shape stored = x->shape();
    for (int axis = 0; axis < x->ndim(); ++axis) {
      if (x->stride(axis) == 0 && stored[axis] > 1) stored[axis] = 1;
    }
    *x = broadcast_to(runtime::as_strided(*x, stored, x->strides()).astype(dtype), x->shape());
  }
  return product;
}

DType Product::index_dtype() const {
  DType dtype = ops::index_dtype({a, b, out, finish.c, finish.bias});
  for (const Array& x : finish.traced.arrays) dtype = promote_types(dtype, ops::index_dtype({x}));
  return dtype;
}

kernel::matrix::GridSizes Product::grid_sizes(bool as_real) const {
  const int width = as_real && is_complex(dtype()) ? 2 : 1;
  return {.outer_batches = out.shape(0),
          .inner_batches = out.shape(1),
          .rows = m(),
          .columns = n() * width,
          .k = k() * width};
}

std::int64_t Product::most_parts() const {
  const auto stored = [](const Array& x) { return std::min(x.nbytes(), x.view().end - x.view().begin); };
  const std::int64_t room = std::min(stored(a) + stored(b), device().info().max_buffer_bytes);
  return std::max<std::int64_t>(room / (out.size() * itemsize(sum_dtype())), 1);
}

void multiply(const Product& given) {
  if (given.out.size() == 0) return;
  Product product =
      is_floating(given.a.dtype()) && is_floating(given.b.dtype()) ? given : given.converted(given.dtype());
  const std::vector<Array*> arrays = arrays_of(product);
  for (int axis = product.out.ndim() - 3; axis >= 0 && !product.conjugate_a; --axis) {
    if (product.out.shape(axis) > 1 && !fold_batch_axis(arrays, axis, 0)) fold_batch_axis(arrays, axis, 1);
  }
  merge_batch_axes(arrays);

  const Shape& shape = product.out.shape();
  // The result comes first: the sums of a split k are added into it by one kernel.
  const auto unbound = std::find_if_not(arrays.rbegin(), arrays.rend(), [](const Array* x) { return can_bind(*x); });
  if (shape.size() > 4) {
    const int shortest = static_cast<int>(std::min_element(shape.begin(), shape.end() - 2) - shape.begin());
    for (std::int64_t i = 0; i < shape[shortest]; ++i) multiply(product.sliced(shortest, i, i + 1));
  } else if (product.batches() * std::max(product.m(), product.n()) > longest) {
    multiply_in_halves(product, longest_axis(shape));
  } else if (unbound != arrays.rend()) {
    multiply_in_pieces(product, arrays.rend() - unbound - 1, **unbound);
  } else if (product.k() > longest) {
    multiply_over_long_k(product, longest);
  } else if (product.is_mixed() && !product.copy_dominates()) {
    multiply(product.converted(product.dtype()));
  } else {
    // Every variant stores fastest along rows.
    const bool column_major = product.m() > 1 && product.n() > 1 && product.out.stride(2) == 1;
    runtime::dispatch("matmul", product.device(), variants, column_major ? product.transposed() : product);
  }
}

}  // namespace warploom::ops::products
