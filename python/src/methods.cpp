// The methods of Array that stand for ops.
#include "calls.hpp"
#include "exchange.hpp"
#include "registry.hpp"
#include "runtime/view.hpp"
#include "stable_abi.hpp"
#include "warploom/creation.hpp"
#include "warploom/registry.hpp"
#include "warploom/views.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;

/// The real (0) or imaginary (1) parts of a complex array, as a view.
Array part(const Array& x, int which) {
  const DType dtype = real_dtype(x.dtype());
  Strides strides = x.strides();
  for (std::int64_t& stride : strides) stride *= 2;
  return runtime::reinterpret(x, dtype, x.shape(), strides, x.size() == 0 ? 0 : which * itemsize(dtype));
}

/// Calls a reduction as NumPy's method would, which is also how `numpy.mean(x)` reaches it. `settings` follow keepdims.
template <class... Settings>
nb::object reduce(const registry::Op& op, nb::handle self, nb::handle axis, nb::handle keepdims, nb::handle dtype,
                  nb::handle out, Settings... settings) {
  const auto cast = [&](nb::handle x) { return dtype.is_none() ? nb::borrow(x) : x.attr("astype")(dtype); };
  static PyObject* const keywords = Py_BuildValue("(s)", "out");
  const nb::object x = cast(self);
  PyObject* const arguments[] = {x.ptr(), axis.ptr(), keepdims.ptr(), settings.ptr()..., out.ptr()};
  const nb::object result = call_op(op, arguments, std::size(arguments) - 1, keywords);
  return out.is_none() ? cast(result) : result;
}

template <class Function, class... Keywords>
void def_reduction(nb::class_<Array>& array, const registry::Op& op, const Function& function, const char* more,
                   Keywords... keywords) {
  const std::string signature =
      "def " + op.name() +
      "(self, axis: int | collections.abc.Sequence[int] | None = None, keepdims: bool = False, *, "
      "dtype: warploom.DType | str | None = None, out: typing.Any = None" +
      more + ") -> Array";
  const std::string doc = op.definition().summary + " With `dtype`, the elements and the result are cast to it.";
  array.def(op.name().c_str(), function, "axis"_a = nb::none(), "keepdims"_a = false, nb::kw_only(),
            "dtype"_a = nb::none(), "out"_a = nb::none(), keywords..., nb::sig(signature.c_str()), doc.c_str());
}

void def_reductions(nb::class_<Array>& array) {
  using Object = nb::handle;
  for (const char* name : {"sum", "prod", "mean"}) {
    const registry::Op& op = registry::get(name);
    const auto method = [&op](Object self, Object axis, Object keepdims, Object dtype, Object out) {
      return reduce(op, self, axis, keepdims, dtype, out);
    };
    def_reduction(array, op, method, "");
  }
  for (const char* name : {"var", "std"}) {
    const registry::Op& op = registry::get(name);
    const auto method = [&op](Object self, Object axis, Object keepdims, Object dtype, Object out, Object correction,
                              Object ddof) {
      return reduce(op, self, axis, keepdims, dtype, out, ddof.is_none() ? correction : ddof);
    };
    def_reduction(array, op, method, ", correction: float = 0, ddof: float | None = None", "correction"_a = 0,
                  "ddof"_a = nb::none());
  }
}

}  // namespace

void bind_methods(nb::module_& module) {
  auto array = nb::borrow<nb::class_<Array>>(nb::type<Array>());
  for (const char* name : {"min", "max", "argmin", "argmax", "any", "all", "abs", "clip", "conj", "squeeze", "fill"}) {
    array.attr(name) = instance_method(module.attr(name));
  }
  def_reductions(array);
  array.def_prop_ro(
      "real", [](const Array& x) { return is_complex(x.dtype()) ? part(x, 0) : x; }, "The real parts, as a view.");
  array.def_prop_ro(
      "imag",
      [](const Array& x) {
        if (is_complex(x.dtype())) return part(x, 1);
        return without_gil([&] { return broadcast_to(zeros({}, {x.dtype(), x.device()}), x.shape()); });
      },
      "The imaginary parts, as a view; of a real array, zeros that cannot be written.");
}

}  // namespace warploom::python
