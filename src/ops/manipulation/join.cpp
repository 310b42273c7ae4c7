#include "core/overflow.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/manipulation/copy_parts.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

void require_arrays(std::string_view op, const std::vector<Array>& arrays) {
  require(!arrays.empty(), "{}: needs at least one array", op);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    require(arrays[i].defined(), "{}: array {} is undefined", op, i);
    if (arrays[i].device() != arrays[0].device()) ops::common_device(op, {arrays[0], arrays[i]});
  }
}

/// The arrays' shapes differ only along `axis`.
Array join(std::string_view op, const std::vector<Array>& arrays, int axis, const Array& out) {
  Shape shape = arrays[0].shape();
  shape[axis] = 0;
  DType dtype = arrays[0].dtype();
  Array overlapping;
  for (const Array& x : arrays) {
    require(try_add(shape[axis], x.shape(axis)), "{}: the result's length overflows", op);
    dtype = promote_types(dtype, x.dtype());
    if (out.defined() && runtime::may_overlap(x, out)) overlapping = x;
  }
  const ops::Output result(op, out, shape, dtype, arrays[0].device(), {overlapping}, ops::Output::Layout::any);
  ops::copy_parts(arrays, axis, result.array());
  return result.finish();
}

}  // namespace

Array concat(const std::vector<Array>& arrays, const ConcatOptions& options) {
  const runtime::OpEntry entry("concat", arrays, options.axis, options.out);
  if (entry) return entry.result();
  require_arrays("concat", arrays);
  if (!options.axis) {
    std::vector<Array> flat;
    for (const Array& x : arrays) flat.push_back(reshape(x, {x.size()}));
    return join("concat", flat, 0, options.out);
  }
  const Shape& first = arrays[0].shape();
  const int axis = normalize_axis("concat", *options.axis, first.size());
  for (std::size_t i = 1; i < arrays.size(); ++i) {
    Shape shape = arrays[i].shape();
    if (shape.size() == first.size()) shape[axis] = first[axis];
    require(shape == first, "concat: array 0 is {} and array {} is {}; they may differ only along axis {}", first, i,
            arrays[i].shape(), axis);
  }
  return join("concat", arrays, axis, options.out);
}

Array stack(const std::vector<Array>& arrays, const StackOptions& options) {
  const runtime::OpEntry entry("stack", arrays, options.axis, options.out);
  if (entry) return entry.result();
  require_arrays("stack", arrays);
  const Shape& first = arrays[0].shape();
  require(first.size() < max_ndim, "stack: the arrays are {}, and the result may have only {} axes", first, max_ndim);
  const int axis = normalize_axis("stack", options.axis, first.size() + 1);
  std::vector<Array> layers;
  for (const Array& x : arrays) {
    require(x.shape() == first, "stack: array 0 is {} and array {} is {}; they must have one shape", first,
            layers.size(), x.shape());
    layers.push_back(expand_dims(x, axis));
  }
  return join("stack", layers, axis, options.out);
}

}  // namespace warploom
