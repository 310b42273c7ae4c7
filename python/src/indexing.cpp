// x[key]: integers, slices, ... and None give a view; one array of integers among them gathers.
#include "calls.hpp"
#include "core/require.hpp"
#include "exchange.hpp"
#include "runtime/view.hpp"
#include "warploom/registry.hpp"
#include "warploom/views.hpp"

namespace warploom::python {
namespace {

struct Selection {
  Array view;
  /// Still to be gathered along `axis`, if defined.
  Array indices{};
  int axis = 0;
};

bool is_integer_key(nb::handle item) {
  const auto number = if_scalar(item);
  return number && number->kind() == Scalar::Kind::integer;
}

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
                             Py_TYPE(item.ptr())->tp_name);
  const bool empty_list = PyList_Check(item.ptr()) && nb::len(item) == 0;
  return asarray(item, {.dtype = empty_list ? std::optional(int64) : std::nullopt, .device = device});
}

Selection select(const Array& x, nb::handle key) {
  const nb::tuple items = PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int indexed = 0, ellipses = 0;
  for (const nb::handle item : items) {
    ellipses += item.is(Py_Ellipsis) ? 1 : 0;
    indexed += item.is(Py_Ellipsis) || item.is_none() ? 0 : 1;
  }
  require<IndexOutOfRange>(ellipses <= 1, "index: only one ... is allowed");
  require<IndexOutOfRange>(indexed <= x.ndim(), "index: {} indices are too many for shape {}", indexed, x.shape());

  Selection result{x};
  int axis = 0;
  // NumPy moves the gathered axes to the front if anything stands between the array and an integer.
  int runs = 0;
  bool in_run = false;
  for (const nb::handle item : items) {
    const bool gathers = !item.is(Py_Ellipsis) && !item.is_none() && !PySlice_Check(item.ptr());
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
      require<Unsupported>(!result.indices.defined(), "index: only one axis may be indexed by an array");
      result.indices = index_array(item, x.device());
      result.axis = axis++;
    }
  }
  if (result.indices.defined() && runs > 1) result = {moveaxis(result.view, result.axis, 0), result.indices, 0};
  return result;
}

template <class... Objects>
nb::object call(const char* name, nb::handle keywords, const Objects&... objects) {
  PyObject* const arguments[] = {objects.ptr()...};
  const std::size_t named = keywords.is_valid() ? nb::len(keywords) : 0;
  return call_op(registry::get(name), arguments, sizeof...(objects) - named, keywords.ptr());
}

}  // namespace

nb::object get_item(const Array& x, nb::handle key) {
  const auto [view, indices, axis] = select(x, key);
  if (!indices.defined()) return wrap(view);
  require<Unsupported>(indices.dtype() != bool_,
                       "index: a mask would make the result's shape depend on its data; use where(mask, x, other)");
  return call("take", nb::make_tuple("axis"), wrap(view), wrap(indices), nb::int_(axis));
}

void set_item(const Array& x, nb::handle key, nb::handle value) {
  const auto [view, mask, axis] = select(x, key);
  const auto number = if_scalar(value);
  if (!mask.defined()) {
    if (number) return without_gil([&, &view = view] { view.assign(*number); });
    Array source = if_array(value) != nullptr ? *if_array(value) : asarray(value, {x.dtype(), x.device()});
    while (source.ndim() > view.ndim() && source.shape(0) == 1) source = source.select(0, 0);
    return without_gil([&, &view = view] { view.assign(source); });
  }
  require<Unsupported>(mask.dtype() == bool_ && number && axis == 0 && !PyTuple_Check(key.ptr()),
                       "index: the only assignment through an array is x[mask] = number");
  Array aligned = mask;
  while (aligned.ndim() < x.ndim()) aligned = expand_dims(aligned, aligned.ndim());
  for (int i = 0; i < mask.ndim(); ++i) {
    require<IndexOutOfRange>(i < x.ndim() && mask.shape(i) == x.shape(i), "index: a mask of shape {} does not fit {}",
                             mask.shape(), x.shape());
  }
  const nb::object target = wrap(x);
  call("where", nb::make_tuple("out"), wrap(aligned), wrap(asarray(value, {x.dtype(), x.device()})), target, target);
}

}  // namespace warploom::python
