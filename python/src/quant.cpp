#include "warploom/quant.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "core/require.hpp"
#include "epilogue.hpp"
#include "exchange.hpp"
#include "ops/quant/plain.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using quant::QuantizedArray;

Array beside(const QuantizedArray& q, nb::handle object) {
  return object.is_none() ? Array() : as_argument(object, {.device = q.device()});
}

nb::typed<nb::object, Array> matmul(nb::handle x, const QuantizedArray& q, nb::handle c, Scalar alpha, Scalar beta,
                                    nb::handle bias, const std::optional<std::string>& activation,
                                    std::optional<DType> out_dtype, const std::string& precision, nb::handle out,
                                    nb::handle epilogue, nb::handle extra) {
  constexpr std::string_view op = "quant.matmul";
  const Array rows = beside(q, x);
  GemmOptions options{beside(q, c),
                      alpha,
                      beta,
                      beside(q, bias),
                      activation ? parse_activation(op, *activation) : Activation::none,
                      out_dtype,
                      parse_precision(op, precision),
                      out.is_none() ? Array() : asarray(out, {.copy = false})};
  const auto returned = [&](const Array& y) { return if_array(out) != nullptr ? nb::borrow(out) : wrap(y); };
  if (epilogue.is_none()) {
    require(nb::isinstance<nb::tuple>(extra) && nb::len(extra) == 0, "{}: extra is for an epilogue, but there is none",
            op);
    return returned(without_gil([&] { return quant::matmul(rows, q, options); }));
  }
  return returned(with_epilogue(epilogue, extra, rows, [&](TracedEpilogue traced, std::vector<Operand> operands) {
    options.epilogue = std::move(traced);
    options.extra = std::move(operands);
    return registry::Results{quant::matmul(rows, q, options)};
  })[0]);
}

/// A pickle holds what a file would, for an array with the empty name.
nb::tuple get_state(const QuantizedArray& self) {
  const ops::quant::PlainWeights plain = ops::quant::to_plain({{"", self}}, {});
  return nb::make_tuple(plain.arrays, plain.metadata);
}

void set_state(QuantizedArray& self, const nb::tuple& state) {
  const ops::quant::PlainWeights plain{nb::cast<NamedArrays>(state[0]), nb::cast<Metadata>(state[1])};
  new (&self) QuantizedArray(
      std::get<QuantizedArray>(without_gil([&] { return ops::quant::from_plain("pickle", plain); }).at("")));
}

}  // namespace

void bind_quant(nb::module_& module) {
  nb::module_ home = module.def_submodule("quant", "Weights of 4 or 8 bits, and products with them.");
  nb::class_<QuantizedArray>(home, "QuantizedArray", "Quantized weights on a device, from `quantize` or `load_dict`.")
      .def_prop_ro("format", &QuantizedArray::format)
      .def_prop_ro("shape", &QuantizedArray::shape)
      .def_prop_ro("group_size", &QuantizedArray::group_size)
      .def_prop_ro("dtype", &QuantizedArray::dtype, "What `dequantize` and `take` give by default.")
      .def_prop_ro("device", &QuantizedArray::device)
      .def_prop_ro("nbytes", &QuantizedArray::nbytes)
      .def(
          "to",
          [](const QuantizedArray& self, DeviceLike device) {
            return without_gil([&, to = to_device(device)] { return self.to(to); });
          },
          "device"_a)
      .def("__getstate__", get_state)
      .def("__setstate__", set_state)
      .def("__repr__", [](const QuantizedArray& self) {
        return fmt::format("<{} weights {} in groups of {}, on {}>", self.format(), self.shape(), self.group_size(),
                           self.device());
      });
  home.def(
      "quantize",
      [](nb::handle w, const std::string& format, std::int64_t group_size) {
        return without_gil(
            [&, plain = asarray(w, {.detaches = true})] { return quant::quantize(plain, format, {group_size}); });
      },
      "w"_a, "format"_a, "group_size"_a = 128,
      "Rounds a matrix, [out, in], to \"int8\", \"int4\", \"q8_0\" or \"q4_0\". The last two always have groups of "
      "32.");
  home.def(
      "dequantize",
      [](const QuantizedArray& q, std::optional<DType> dtype) {
        return without_gil([&] { return quant::dequantize(q, {dtype}); });
      },
      "q"_a, "dtype"_a = nb::none(), "The weights' values, as a plain array.");
  home.def(
      "take",
      [](const QuantizedArray& q, nb::handle ids, std::optional<DType> dtype) {
        return without_gil([&, rows = beside(q, ids)] { return quant::take(q, rows, {dtype}); });
      },
      "q"_a, "ids"_a, "dtype"_a = nb::none(), "The rows with these ids, dequantized.");
  home.def("matmul", matmul, "x"_a, "q"_a, "c"_a = nb::none(), "alpha"_a = 1, "beta"_a = 1, "bias"_a = nb::none(),
           "activation"_a = nb::none(), "out_dtype"_a = nb::none(), nb::kw_only(), "precision"_a = "highest",
           "out"_a = nb::none(), "epilogue"_a = nb::none(), "extra"_a = nb::tuple(),
           "x @ dequantize(q).T, with the keywords of gemm. x is [..., in].");
}

}  // namespace warploom::python
