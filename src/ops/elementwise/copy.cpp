#include "warploom/copy.hpp"

#include "core/integers.hpp"
#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"

namespace warploom {
namespace {

void write(std::string_view op, const Operand& source, const Array& destination) {
  static const auto* const identity =
      new ops::ElementFunction("copy", [](std::span<const Expr> x) { return kernel::Exprs{x[0]}; });
  const std::span inputs(&source, 1);
  ops::map_into(op, identity->traced(ops::operand_device(op, inputs, destination), inputs), inputs, {&destination, 1});
}

/// How a dtype's elements move without arithmetic, which would change a NaN's bits or need float64: as `parts` values
/// of `dtype`. Dtypes of one size then share their kernels too.
struct Carrier {
  DType dtype;
  int parts = 1;
};

Carrier carrier_of(const Array& x) {
  switch (x.dtype()) {
    case complex128:
      return x.device().info().capabilities.float64 ? Carrier{complex128} : Carrier{int64, 2};
    // The host's complex numbers may be aligned only as their parts.
    case complex64:
      return {runtime::alignment(x) >= 8 ? int64 : complex64};
    default: {
      constexpr DType by_size[] = {uint8, int16, int32, int32, int64};
      return {by_size[itemsize(x.dtype()) / 2]};
    }
  }
}

Array carried(const Array& x, Carrier carrier, int part) {
  Strides strides = x.strides();
  for (std::int64_t& stride : strides) stride *= carrier.parts;
  return runtime::reinterpret(x, carrier.dtype, x.shape(), strides, std::int64_t{part} * itemsize(carrier.dtype));
}

}  // namespace

Array copy(const Array& x, const OutOptions& options) {
  const runtime::OpEntry entry("copy", x, options.out);
  if (entry) return entry.result();
  Array out = options.out.defined() ? options.out : empty_like(x);
  const Carrier carrier = carrier_of(out);
  if (x.dtype() != out.dtype() || carrier_of(x).dtype != carrier.dtype) {
    write("copy", x, out);
    return out;
  }
  for (int part = 0; part < carrier.parts; ++part)
    write("copy", carried(x, carrier, part), carried(out, carrier, part));
  return out;
}

Array fill(const Array& x, Scalar value) {
  const runtime::OpEntry entry("fill", x, value);
  if (entry) return entry.result();
  require(value.imag() == 0 || is_complex(x.dtype()) || x.dtype() == bool_, "fill: {} cannot hold a complex number",
          x.dtype());
  std::byte element[16];
  write_element(element, x.dtype(), value);
  require(!is_integer(x.dtype()) || holds_integer(x.dtype(), value), "fill: {} cannot hold {}", x.dtype(),
          value.real());
  // Numbers reach kernels as int64 or float32, so a wider one goes as its bits.
  const Carrier carrier = x.dtype() == complex128 ? Carrier{int64, 2} : carrier_of(x);
  for (int part = 0; part < carrier.parts; ++part) {
    write("fill", read_element(element + std::ptrdiff_t{8} * part, carrier.dtype), carried(x, carrier, part));
  }
  return x;
}

}  // namespace warploom
