// x[key]: integers, slices, ... and None give a view; arrays of integers or bools among them take or put.
#include "warploom/indexing.hpp"
#include "calls.hpp"
#include "core/require.hpp"
#include "exchange.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/view.hpp"
#include "stable_abi.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/math.hpp"
#include "warploom/views.hpp"

namespace warploom::python {
namespace {

struct Selection {
  Array view;
  /// Still to be applied to the view's axes from `axis` on: integers for one axis each, or one mask.
  std::vector<Array> indices{};
  int axis = 0;

  bool is_mask() const { return !indices.empty() && indices[0].dtype() == bool_; }
};

bool is_integer_key(nb::handle item) {
  const auto number = if_scalar(item);
  return number && number->kind() == Scalar::Kind::integer;
}

bool is_placeholder(nb::handle item) { return item.is(Py_Ellipsis) || item.is_none(); }

Array slice(const Array& x, int axis, nb::handle key) {
  Py_ssize_t start = 0, stop = 0, step = 0;
  if (PySlice_Unpack(key.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  const Py_ssize_t length = PySlice_AdjustIndices(x.shape(axis), &start, &stop, step);
  if (length <= 1) return x.slice(axis, length == 0 ? 0 : start, length == 0 ? 0 : start + 1);
  return x.slice(axis, start, stop < 0 ? std::nullopt : std::optional<std::int64_t>(stop), step);
}

Array index_array(nb::handle item, Device device) {
  require<ArgumentTypeError>(is_array_like(item) && !if_scalar(item),
                             "index: expected integers, slices, ..., None or an array of integers, not {}",
                             name_of_type(item));
  const bool empty_list = PyList_Check(item.ptr()) && nb::len(item) == 0;
  Array indices = asarray(item, {.dtype = empty_list ? std::optional(int64) : std::nullopt, .device = device});
  require<ArgumentTypeError>(is_integer(indices.dtype()) || indices.dtype() == bool_,
                             "index: an array must hold integers or bools, not {}", indices.dtype());
  return indices;
}

int axes_indexed_by(const Array& indices) { return indices.dtype() == bool_ ? indices.ndim() : 1; }

/// The view that a mask selects from at `axis`. As in NumPy, an empty axis of a mask fits any.
Array fitted_to(const Array& mask, Array view, int axis) {
  for (int i = 0; i < mask.ndim(); ++i) {
    require<IndexOutOfRange>(mask.shape(i) == view.shape(axis + i) || mask.shape(i) == 0,
                             "index: a mask of shape {} does not fit {} at axis {}", mask.shape(), view.shape(), axis);
    view = view.slice(axis + i, 0, mask.shape(i));
  }
  return view;
}

/// Puts coordinates in the place of each mask. Waits for the device.
std::vector<Array> without_masks(const std::vector<Array>& indices) {
  std::vector<Array> plain;
  for (const Array& given : indices) {
    for (const Array& each : given.dtype() == bool_ ? nonzero(given) : std::vector{given}) plain.push_back(each);
  }
  return plain;
}

Selection select(const Array& x, nb::handle key) {
  const nb::tuple items = PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  Selection result{x};
  int indexed = 0, ellipses = 0;
  for (const nb::handle item : items) {
    ellipses += item.is(Py_Ellipsis) ? 1 : 0;
    if (is_placeholder(item)) continue;
    const bool is_basic = PySlice_Check(item.ptr()) || is_integer_key(item);
    indexed += is_basic ? 1 : axes_indexed_by(result.indices.emplace_back(index_array(item, x.device())));
  }
  require<IndexOutOfRange>(ellipses <= 1, "index: only one ... is allowed");
  require<IndexOutOfRange>(indexed <= x.ndim(), "index: {} indices are too many for shape {}", indexed, x.shape());

  int axis = 0, arrays = 0;
  Dims array_axes;
  // NumPy moves the indexed axes to the front if anything stands between the arrays and integers.
  int runs = 0;
  bool in_run = false;
  for (const nb::handle item : items) {
    const bool gathers = !is_placeholder(item) && !PySlice_Check(item.ptr());
    runs += gathers && !in_run ? 1 : 0;
    in_run = gathers;
    if (item.is(Py_Ellipsis)) {
      axis += x.ndim() - indexed;
    } else if (item.is_none()) {
      result.view = expand_dims(result.view, axis++);
    } else if (PySlice_Check(item.ptr())) {
      result.view = slice(result.view, axis++, item);
    } else if (is_integer_key(item)) {
      const std::int64_t index = if_scalar(item)->integer(), length = result.view.shape(axis);
      require<IndexOutOfRange>(index >= -length && index < length, "index: {} is outside an axis of length {}", index,
                               length);
      result.view = result.view.select(axis, index);
    } else {
      Array& indices = result.indices[arrays++];
      if (indices.dtype() == bool_ && indices.ndim() == 0) {
        indices = expand_dims(indices);
        result.view = expand_dims(result.view, axis);
      }
      if (indices.dtype() == bool_) result.view = fitted_to(indices, result.view, axis);
      for (int i = 0; i < axes_indexed_by(indices); ++i) array_axes.push_back(axis++);
    }
  }
  if (array_axes.empty()) return result;
  if (arrays > 1) result.indices = without_gil([&] { return without_masks(result.indices); });
  if (runs == 1) {
    result.axis = static_cast<int>(array_axes[0]);
    return result;
  }
  for (int i = 0; i < array_axes.size(); ++i) result.view = moveaxis(result.view, static_cast<int>(array_axes[i]), i);
  return result;
}

/// The same selection with one array of indices, into the indexed axes joined as one. Joining may copy the view.
Selection joined(const Selection& selection) {
  // An index outside its own axis must not land inside the joined one.
  static const auto* const append = new auto(fuse(
      [](const Expr& outer, const Expr& outer_length, const Expr& inner, const Expr& inner_length) {
        const Expr i = cast(outer, int64), j = cast(inner, int64);
        const Expr row = where(i < 0, i + outer_length, i), column = where(j < 0, j + inner_length, j);
        const Expr inside = (row >= 0) & (row < outer_length) & (column >= 0) & (column < inner_length);
        return where(inside, row * inner_length + column, outer_length * inner_length);
      },
      "index"));
  const auto& [view, indices, axis] = selection;
  Shape shape = view.shape();
  Array flat = indices[0];
  for (std::size_t i = 1; i < indices.size(); ++i) {
    flat = (*append)(flat, shape[axis], indices[i], shape[axis + 1]);
    shape[axis] *= shape[axis + 1];
    shape.erase(axis + 1);
  }
  return {reshape(view, shape), {flat}, axis};
}

Array without_leading_ones(Array x, int ndim) {
  while (x.ndim() > ndim && x.shape(0) == 1) x = x.select(0, 0);
  return x;
}

/// Of one value, with no wait.
void assign_through_mask(const Selection& selection, const Array& value) {
  const Array& view = selection.view;
  Array mask = selection.indices[0];
  while (selection.axis + mask.ndim() < view.ndim()) mask = expand_dims(mask, mask.ndim());
  where(mask, reshape(value, {}).astype(view.dtype()), view, {.out = view});
}

void assign_through_indices(const Selection& selection, const Operand& value) {
  ops::require_writable("index", selection.view);
  const auto [target, indices, axis] = joined(selection);
  const int ndim = target.ndim() - 1 + indices[0].ndim();
  put(target, indices[0], value.is_array() ? without_leading_ones(value.array(), ndim) : value, {axis});
  if (!runtime::may_overlap(target, selection.view)) selection.view.assign(reshape(target, selection.view.shape()));
}

}  // namespace

nb::object get_item(const Array& x, nb::handle key) {
  const Selection selection = select(x, key);
  if (selection.indices.empty()) return wrap(selection.view);
  return wrap(without_gil([&] {
    if (selection.is_mask()) return masked_select(selection.view, selection.indices[0], {selection.axis});
    const auto [source, indices, axis] = joined(selection);
    return take(source, indices[0], {axis});
  }));
}

void set_item(const Array& x, nb::handle key, nb::handle value) {
  const Selection selection = select(x, key);
  const Array& view = selection.view;
  if (const auto number = if_scalar(value); number && !selection.is_mask() && x.dtype() != uint64) {
    return without_gil([&] {
      if (selection.indices.empty()) return view.assign(*number);
      assign_through_indices(selection, *number);
    });
  }
  const Array source = as_argument(value, {x.dtype(), x.device()});
  without_gil([&] {
    if (selection.indices.empty()) return view.assign(without_leading_ones(source, view.ndim()));
    if (selection.is_mask() && source.size() == 1) return assign_through_mask(selection, source);
    assign_through_indices({view, without_masks(selection.indices), selection.axis}, source);
  });
}

}  // namespace warploom::python
