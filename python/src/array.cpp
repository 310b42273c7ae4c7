#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "api/dlpack.hpp"
#include "calls.hpp"
#include "core/require.hpp"
#include "exchange.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

nb::handle array_class;

/// An argument that names a dtype; nanobind's own refusal would not say what was wrong with it.
class DTypeLike : public nb::object {
  NB_OBJECT_DEFAULT(DTypeLike, object, "warploom.DType | str", [](PyObject*) { return true; })
};

std::optional<DType> to_optional_dtype(const char* op, nb::handle object) {
  if (object.is_none()) return {};
  const auto dtype = if_dtype(object);
  if (!dtype) fail<ArgumentTypeError>("{}: {} is not one of Warploom's dtypes", op, nb::repr(object).c_str());
  return dtype;
}

/// Of an array or scalar of NumPy's, in either byte order.
std::optional<DType> unsigned_dtype_of(nb::handle object) {
  const auto dtype = if_dtype(nb::getattr(nb::getattr(object, "dtype", nb::none()), "name", nb::none()));
  return dtype && is_unsigned(*dtype) ? dtype : std::nullopt;
}

nb::object item(const Array& x) {
  return wrap(without_gil([&] { return x.item(); }));
}

nb::bool_ truth(const Array& x) {
  require(x.size() == 1, "bool: an array of shape {} is neither true nor false; use x.any() or x.all(), or wl.where",
          x.shape());
  return nb::bool_(item(x));
}

/// Both x.reshape(2, 3) and x.reshape((2, 3)).
Dims spread_dims(const char* op, const nb::args& arguments) {
  const auto dims = if_dims(arguments.size() == 1 ? arguments[0] : nb::handle(arguments));
  if (!dims) {
    fail<ArgumentTypeError>("{}: expected up to {} integers, not {}", op, max_ndim, nb::repr(arguments).c_str());
  }
  return *dims;
}

/// What NumPy's summary shows of x, with one more element in the middle of each long axis to stand for the rest.
Array edges_of(Array x, std::int64_t edge) {
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const std::int64_t length = x.shape(axis);
    if (length > 2 * edge + 1) x = concat({x.slice(axis, 0, edge + 1), x.slice(axis, length - edge)}, {axis});
  }
  return x;
}

nb::str describe(const Array& x) {
  const std::string device = x.device().str();
  if (x.device().info().offline) {
    return nb::str("Array(shape={}, dtype={}, device={!r})").format(x.shape(), x.dtype(), device.c_str());
  }
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object options = numpy.attr("get_printoptions")();
  const bool is_summary = nb::int_(x.size()) > options["threshold"];
  const auto edge = nb::cast<int>(options["edgeitems"]);
  const nb::object values = numpy.attr("array2string")(
      to_numpy(is_summary ? without_gil([&] { return edges_of(x, edge); }) : x),
      "threshold"_a = is_summary ? 0 : x.size(), "separator"_a = ", ", "prefix"_a = "Array(");
  const bool shows_shape = is_summary || (x.size() == 0 && x.ndim() > 1);
  const nb::str shape = nb::str(shows_shape ? " shape={}," : "").format(x.shape());
  return nb::str("Array({},{} dtype={}, device={!r})").format(values, shape, x.dtype(), device.c_str());
}

nb::object export_dlpack(const Array& x, std::optional<std::intptr_t> stream,
                         std::optional<std::pair<int, int>> max_version, std::optional<std::pair<int, int>> device,
                         std::optional<bool> copy) {
  // A simulator reports the host as its device, but may have no addresses to share.
  const bool moves =
      device && (*device != api::dlpack::device_code(x.device()) || !api::dlpack::shares_memory(x.device()));
  if (moves && (copy == false || *device != api::dlpack::device_code("cpu"))) {
    throw nb::buffer_error("__dlpack__: the only other device that an array can be exported to is the host, by a copy");
  }
  // PyTorch aborts the process on a negative stride.
  const bool copies = copy.value_or(std::ranges::any_of(x.strides(), [](std::int64_t stride) { return stride < 0; }));
  const Array exported = without_gil([&] { return moves ? x.to("cpu") : copies ? warploom::copy(x) : x; });
  return to_dlpack(exported, stream, max_version && max_version->first >= 1, moves || copies);
}

void def_properties(nb::class_<Array>& array) {
  array.def_prop_ro("shape", [](const Array& x) { return x.shape(); })
      .def_prop_ro(
          "strides", [](const Array& x) { return x.strides(); }, "Counted in elements.")
      .def_prop_ro("ndim", &Array::ndim)
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("nbytes", &Array::nbytes)
      .def_prop_ro("itemsize", [](const Array& x) { return itemsize(x.dtype()); })
      .def_prop_ro("dtype", &Array::dtype)
      .def_prop_ro("device", &Array::device)
      .def_prop_ro("T", &Array::T, "The axes reversed, as a view.")
      .def_prop_ro("mT", matrix_transpose, "The last two axes swapped, as a view.")
      .def("is_contiguous", &Array::is_contiguous, "Whether it is row-major and without gaps.")
      .def(
          "data_ptr", [](const Array& x) { return reinterpret_cast<std::uintptr_t>(x.data_ptr()); },
          "The first element's address, on cpu, cuda and hip.")
      .def("__len__",
           [](const Array& x) {
             require<ArgumentTypeError>(x.ndim() > 0, "len: the array has no axes");
             return x.shape(0);
           })
      .def(
          "__iter__",
          [](nb::handle self) {
            const nb::dict builtins = nb::builtins();
            return builtins["map"](self.attr("__getitem__"), builtins["range"](nb::len(self)));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[Array]"))
      .def(
          "__reversed__", [](const Array& x) { return nb::iter(wrap(flip(x, 0))); },
          nb::sig("def __reversed__(self) -> collections.abc.Iterator[Array]"))
      .def("__contains__",
           [](nb::handle self, nb::handle value) {
             return is_operand(value) && nb::bool_(self.attr("__eq__")(value).attr("any")());
           })
      .def("__repr__", describe);
}

void def_views(nb::class_<Array>& array) {
  array
      .def(
          "reshape",
          [](const Array& x, const nb::args& shape) {
            const Shape dims = spread_dims("reshape", shape);
            return without_gil([&] { return reshape(x, dims); });
          },
          "A view where strides allow, else a copy. One length may be -1.")
      .def(
          "view",
          [](const Array& x, const nb::args& arguments) {
            const auto named = arguments.size() == 1 ? if_dtype(arguments[0]) : std::nullopt;
            require<ArgumentTypeError>(named.has_value(), "view: takes a dtype; for another shape, use reshape");
            const DType dtype = *named;
            require(itemsize(dtype) == itemsize(x.dtype()), "view: {} and {} differ in size", x.dtype(), dtype);
            return runtime::reinterpret(x, dtype, x.shape(), x.strides());
          },
          nb::sig("def view(self, dtype: warploom.DType | str, /) -> Array"),
          "The same bits, as another dtype of the same size.")
      .def(
          "as_strided",
          [](const Array& x, const Shape& shape, const Strides& strides, std::int64_t offset) {
            require(shape.size() == strides.size(), "as_strided: shape {} and strides {} differ in length", shape,
                    strides);
            constexpr std::int64_t reach = std::int64_t{1} << 58;  // beyond it, the offset in bytes may overflow
            require(offset > -reach && offset < reach, "as_strided: an offset of {} lies outside the array", offset);
            return runtime::as_strided(x, shape, strides, offset);
          },
          "shape"_a, "strides"_a, "offset"_a = 0,
          "Any view of the same memory. Strides and the offset from this array's first element count elements.");
}

void def_conversions(nb::class_<Array>& array) {
  const auto to = [](const Array& x, DeviceLike device) {
    require<ArgumentTypeError>(!if_dtype(device), "to: takes a device; for another dtype, use astype");
    const Device destination = to_device(device);
    return without_gil([&] { return x.to(destination); });
  };
  const auto duplicate = [](const Array& x) { return copy(x); };
  array
      .def(
          "astype",
          [](nb::pointer_and_handle<Array> x, DTypeLike dtype, bool copy) {
            return asarray(
                x.h, {.dtype = to_optional_dtype("astype", dtype), .copy = copy ? std::optional(true) : std::nullopt});
          },
          "dtype"_a, nb::kw_only(), "copy"_a = false,
          "Rounds to nearest even. Shares the memory if the dtype is the same, unless `copy`.")
      .def("to", to, "device"_a, "A copy on that device; shares the memory if it is there already.")
      .def(
          "to_device",
          [to](const Array& x, DeviceLike device, nb::handle stream) {
            require(stream.is_none(), "to_device: takes no stream; call it inside `with wl.stream(stream)`");
            return to(x, std::move(device));
          },
          "device"_a, nb::kw_only(), "stream"_a = nb::none(), "The array API's name for `to`.")
      .def("copy", duplicate, Waits(), "A row-major copy.")
      .def("__copy__", duplicate, Waits())
      .def("__deepcopy__", [](const Array& x, const nb::dict& /*memo*/) { return copy(x); })
      .def("numpy", to_numpy, nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
           "Waits, and copies to a NumPy array. bfloat16 and float8 widen to float32.")
      .def("item", item, nb::sig("def item(self) -> typing.Any"), "Waits, and gives the only element as a number.")
      .def(
          "tolist", [](const Array& x) { return to_numpy(x).attr("tolist")(); },
          nb::sig("def tolist(self) -> typing.Any"), "Waits, and copies to nested lists.")
      .def("__bool__", truth)
      .def("__int__", [](const Array& x) { return nb::int_(item(x)); })
      .def("__float__", [](const Array& x) { return nb::float_(item(x)); })
      .def("__complex__", [](const Array& x) { return nb::handle(&PyComplex_Type)(item(x)); })
      .def("__index__",
           [](const Array& x) {
             require<ArgumentTypeError>(x.ndim() == 0 && is_integer(x.dtype()),
                                        "index: expected an integer with no axes, not {} {}", x.dtype(), x.shape());
             return nb::int_(item(x));
           })
      .def("__format__",
           [](nb::pointer_and_handle<Array> x, const nb::str& format) -> nb::object {
             return nb::len(format) == 0 ? nb::str(x.h) : item(*x.p).attr("__format__")(format);
           })
      .def(
          "__array__",
          [](const Array& x, nb::handle dtype, std::optional<bool> copy) {
            require(copy != false, "__array__: NumPy gets a copy; numpy.from_dlpack shares an array on cpu");
            return nb::module_::import_("numpy").attr("asarray")(to_numpy(x), dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__getstate__", [](const Array& x) { return nb::make_tuple(to_numpy(x), x.dtype(), x.device()); })
      .def("__setstate__",
           [](Array& x, const nb::tuple& state) {
             new (&x) Array(asarray(state[0], {nb::cast<DType>(state[1]), to_device(state[2]), true}));
           })
      .def("__dlpack_device__", [](const Array& x) { return api::dlpack::device_code(x.device()); })
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none());
}

}  // namespace

const Array* if_array(nb::handle object) noexcept {
  return object.type().is(array_class) ? nb::inst_ptr<Array>(object) : nullptr;
}

nb::object wrap(Array array) {
  nb::object object = nb::inst_alloc(array_class);
  new (nb::inst_ptr<Array>(object)) Array(std::move(array));
  nb::inst_mark_ready(object);
  return object;
}

void bind_array(nb::module_& module) {
  nb::class_<Array> array(module, "Array", "A strided view of device memory. Make one with `asarray` or `zeros`.",
                          nb::type_slots(array_slots()), nb::is_final(), nb::is_weak_referenceable());
  array_class = array;
  def_properties(array);
  def_views(array);
  def_conversions(array);
  // NumPy's operators then leave `ndarray + x` to ours.
  array.attr("__array_priority__") = 1000;

  module.def(
      "asarray",
      [](nb::handle object, DTypeLike dtype, DeviceLike device, std::optional<bool> copy, bool keep_dtypes) {
        std::optional<DType> chosen = to_optional_dtype("asarray", dtype);
        if (!chosen && keep_dtypes) chosen = unsigned_dtype_of(object);
        return asarray(object, {chosen, to_optional_device(device), copy, /*detaches=*/true});
      },
      "obj"_a.none(), "dtype"_a = nb::none(), "device"_a = nb::none(), "copy"_a = nb::none(), nb::kw_only(),
      "keep_dtypes"_a = false,
      "An Array from a list, a NumPy array or a DLPack tensor. Host data goes to the default device, and a GPU tensor "
      "stays where it lies. Memory is shared where it can be, unless `copy`; `copy=False` refuses to copy. "
      "NumPy's uint16 and uint64 become int32 and int64, unless `keep_dtypes`.");
  module.def(
      "from_dlpack",
      [](nb::handle tensor, DeviceLike device, std::optional<bool> copy) {
        return asarray(wrap(if_array(tensor) != nullptr ? *if_array(tensor) : from_dlpack(tensor)),
                       {.device = to_optional_device(device), .copy = copy});
      },
      "x"_a, nb::kw_only(), "device"_a = nb::none(), "copy"_a = nb::none(),
      "Shares another library's tensor where it lies, strides kept.");
}

}  // namespace warploom::python
