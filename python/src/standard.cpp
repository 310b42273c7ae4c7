// The array API standard's functions whose parameters the registry cannot describe.
#include <nanobind/stl/string.h>

#include <algorithm>

#include "core/dtype_kind.hpp"
#include "core/require.hpp"
#include "exchange.hpp"
#include "warploom/rearrange.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

/// Host data goes to the device of the first array.
std::vector<Array> to_arrays(const nb::tuple& objects) {
  OptionalDevice device;
  for (const nb::handle object : objects) {
    if (!device && if_array(object) != nullptr) device = if_array(object)->device();
  }
  std::vector<Array> arrays;
  for (const nb::handle object : objects) arrays.push_back(as_argument(object, {.device = device}));
  return arrays;
}

nb::list to_list(const std::vector<Array>& arrays) {
  nb::list list;
  for (const Array& x : arrays) list.append(wrap(x));
  return list;
}

DType dtype_in(const char* op, nb::handle object) {
  const auto dtype = if_array(object) != nullptr ? if_array(object)->dtype() : if_dtype(object);
  if (!dtype) fail<ArgumentTypeError>("{}: {} is neither a dtype nor an array", op, nb::repr(object).c_str());
  return *dtype;
}

bool is_of_kind(DType dtype, nb::handle kind) {
  if (PyTuple_Check(kind.ptr()))
    return std::any_of(kind.begin(), kind.end(), [&](nb::handle each) { return is_of_kind(dtype, each); });
  const std::pair<const char*, bool> kinds[] = {{"signed integer", is_integer(dtype) && !is_unsigned(dtype)},
                                                {"unsigned integer", is_unsigned(dtype)},
                                                {"integral", is_integer(dtype)},
                                                {"real floating", is_floating(dtype)},
                                                {"complex floating", is_complex(dtype)},
                                                {"numeric", dtype != bool_}};
  for (const auto& [name, is_one] : kinds) {
    if (PyUnicode_Check(kind.ptr()) && kind.equal(nb::str(name))) return is_one;
  }
  const auto named = if_dtype(kind);
  if (!named)
    fail("isdtype: {} is neither a dtype nor a kind, such as 'integral' or 'real floating'", nb::repr(kind).c_str());
  return dtype == *named;
}

DType result_type(const nb::args& operands) {
  std::optional<DType> dtype;
  DType of_numbers = bool_;
  for (const nb::handle operand : operands) {
    if (const auto number = if_scalar(operand)) {
      of_numbers = promote_types(of_numbers, number->default_dtype());
    } else {
      dtype = promote_types(dtype.value_or(bool_), dtype_in("result_type", operand));
    }
  }
  require(dtype.has_value(), "result_type: needs an array or a dtype");
  // A number decides only the kind.
  if (kind_of(of_numbers) <= kind_of(*dtype)) return *dtype;
  if (!is_inexact(of_numbers)) return of_numbers;
  return promote_types(of_numbers, is_floating(*dtype) ? *dtype : default_dtype());
}

Array contract(nb::handle a, nb::handle b, nb::handle axes) {
  const std::vector<Array> arrays = to_arrays(nb::make_tuple(a, b));
  if (int count = 0; nb::try_cast(axes, count))
    return without_gil([&] { return tensordot(arrays[0], arrays[1], count); });
  const bool is_pair = PySequence_Check(axes.ptr()) && nb::len(axes) == 2;
  const auto left = is_pair ? if_dims(axes[0]) : std::nullopt, right = is_pair ? if_dims(axes[1]) : std::nullopt;
  require<ArgumentTypeError>(left && right, "tensordot: axes must be a count, or a pair of lists of axes");
  return without_gil([&] { return tensordot(arrays[0], arrays[1], *left, *right); });
}

}  // namespace

void bind_standard(nb::module_& module) {
  module.def(
      "broadcast_arrays", [](const nb::args& arrays) { return to_list(broadcast_arrays(to_arrays(arrays))); },
      nb::sig("def broadcast_arrays(*arrays: typing.Any) -> list[Array]"), "Views of one shape.");
  module.def(
      "meshgrid",
      [](const nb::args& arrays, const std::string& indexing) {
        return to_list(without_gil([&, given = to_arrays(arrays)] { return meshgrid(given, {indexing}); }));
      },
      "arrays"_a, "indexing"_a = "xy",
      nb::sig("def meshgrid(*arrays: typing.Any, indexing: str = 'xy') -> list[Array]"),
      "Each 1-D array, repeated along the axes of the others. Unlike 'ij', 'xy' swaps the first two axes.");
  module.def("tensordot", contract, "a"_a, "b"_a, "axes"_a = 2,
             "Sums products over a's last axes and as many of b's first, or over a pair of lists of axes.");
  module.def("isdtype", is_of_kind, "dtype"_a, "kind"_a,
             "Whether it is this dtype, or of this kind: 'bool', 'signed integer', 'unsigned integer', 'integral', "
             "'real floating', 'complex floating' or 'numeric'. A tuple stands for any of its items.");
  module.def("result_type", result_type, "The dtype that these arrays, dtypes and numbers promote to.");
  module.def(
      "can_cast", [](nb::handle from, DType to) { return promote_types(dtype_in("can_cast", from), to) == to; },
      "from_"_a, "to"_a, "Whether an array or dtype promotes to the other dtype.");

  for (const char* name : {"matmul", "matrix_transpose", "tensordot", "vecdot"})
    module.attr("linalg").attr(name) = module.attr(name);

  nb::borrow<nb::class_<Array>>(nb::type<Array>())
      .def(
          "__array_namespace__",
          [](const Array& /*x*/, nb::handle version) {
            return nb::module_::import_("warploom.array_api").attr("_namespace")(version);
          },
          nb::kw_only(), "api_version"_a = nb::none());
}

}  // namespace warploom::python
