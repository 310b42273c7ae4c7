#include "warploom/creation.hpp"

#include <algorithm>
#include <cmath>

#include "blocks/math/floats.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/numbers.hpp"
#include "ops/creation/generate.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/math.hpp"

namespace warploom {
namespace {

using namespace kernel;
using namespace ops::creation;

struct IntegerRampSpec {
  GenerateSpec output;
  DType arithmetic = int32;
  auto operator<=>(const IntegerRampSpec&) const = default;
};

void integer_ramp(const IntegerRampSpec& spec) {
  const Expr start = scalar("start", spec.arithmetic);
  const Expr step = scalar("step", spec.arithmetic);
  generate(spec.output, 1, [&](const Expr& i) { return Exprs{start + cast(i, spec.arithmetic) * step}; });
}

/// One part of start + i * step, as precise as float64 also on a device without it, so that devices agree.
class RealRamp {
 public:
  RealRamp() : start_(parameter("start")), step_(parameter("step")), last_(parameter("last")) {}

  static void append(Arguments& arguments, Device device, std::initializer_list<double> start_step_last) {
    for (const double value : start_step_last) {
      arguments.emplace_back(value);
      if (!device.info().capabilities.float64) arguments.emplace_back(value - static_cast<float>(value));
    }
  }

  /// Rounded down, for an integer dtype.
  Expr at(const Expr& i, const Expr& is_last, DType dtype) const {
    if (target().capabilities.float64) {
      const Expr value = select(is_last, last_.high, opaque(cast(i, float64) * step_.high) + start_.high);
      return is_integer(dtype) ? floor(value) : value;
    }
    const math::DoubleWord count = math::exact_ordered_sum(cast(i & ~255, float32), cast(i & 255, float32));
    const math::DoubleWord distance = math::product(count, step_);
    const math::DoubleWord sum = math::exact_sum(start_.high, distance.high);
    const Expr rest = opaque(sum.low + distance.low + start_.low);
    if (!is_integer(dtype)) return select(is_last, last_.high, sum.high + rest);
    // Two words carry about 46 bits, so what lies that close below a whole number stands for it.
    const Expr slack = min(max(math::magnitude(start_.high), math::magnitude(distance.high)) * 0x1p-45, 0.5);
    const Expr high = select(is_last, last_.high, sum.high);
    const Expr low = select(is_last, last_.low, rest + slack);
    return cast(round(high), int64) + cast(floor(opaque(high - round(high)) + low), int64);
  }

 private:
  static math::DoubleWord parameter(const std::string& name) {
    if (target().capabilities.float64) return {scalar(name, float64), {}};
    return {scalar(name, float32), scalar(name + "_low", float32)};
  }

  math::DoubleWord start_;
  math::DoubleWord step_;
  math::DoubleWord last_;
};

void real_ramp(const GenerateSpec& spec) {
  const std::vector<RealRamp> parts(is_complex(spec.dtype) ? 2 : 1);
  const Expr last = scalar("last_position", spec.index_dtype);
  generate(spec, 1, [&](const Expr& i) {
    const Expr value = parts[0].at(i, i == last, spec.dtype);
    return Exprs{is_complex(spec.dtype) ? make_complex(value, parts[1].at(i, i == last, spec.dtype)) : value};
  });
}

Array empty_ramp(std::string_view op, std::int64_t size, const CreationOptions& options) {
  require(options.dtype != bool_, "{}: the dtype must be a number's, not bool", op);
  ops::require_arithmetic(op, *options.device, *options.dtype);
  return empty({size}, options);
}

Array make_real_ramp(std::string_view op, Scalar start, Scalar step, Scalar last, std::int64_t size,
                     const CreationOptions& options) {
  if (size > 0) {
    ops::require_fits(op, std::floor(start.real()), *options.dtype);
    ops::require_fits(op, std::floor(last.real()), *options.dtype);
  }
  Array out = empty_ramp(op, size, options);
  Arguments arguments;
  RealRamp::append(arguments, out.device(), {start.real(), step.real(), last.real()});
  if (is_complex(out.dtype())) RealRamp::append(arguments, out.device(), {start.imag(), step.imag(), last.imag()});
  arguments.insert(arguments.end(), {size - 1, out, size});
  const GenerateSpec spec = plan_generate(out.device(), out.dtype(), size);
  Kernel("real_ramp", real_ramp).launch(out.device(), spec, spec.workgroups(size), arguments);
  return out;
}

Array integer_arange(std::int64_t start, std::int64_t stop, std::int64_t step, const CreationOptions& options) {
  // Unsigned, since the distance between two int64 need not fit one.
  const auto wrapped = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const std::uint64_t distance = step > 0 ? wrapped(stop) - wrapped(start) : wrapped(start) - wrapped(stop);
  const bool is_empty = step > 0 ? stop <= start : stop >= start;
  const std::uint64_t count = is_empty ? 0 : (distance - 1) / (step > 0 ? wrapped(step) : -wrapped(step)) + 1;
  require(count < std::uint64_t{1} << 62, "arange: from {} to {} by {} is too many elements", start, stop, step);
  const auto size = static_cast<std::int64_t>(count);
  const auto last = static_cast<std::int64_t>(wrapped(start) + (count - 1) * wrapped(step));
  if (size > 0) {
    ops::require_fits("arange", start, *options.dtype);
    ops::require_fits("arange", last, *options.dtype);
  }
  Array out = empty_ramp("arange", size, options);
  const auto is_small = [](std::int64_t value) { return value == static_cast<std::int32_t>(value); };
  const IntegerRampSpec spec = {.output = plan_generate(out.device(), out.dtype(), size),
                                .arithmetic = is_small(start) && is_small(step) && is_small(last) ? int32 : int64};
  Kernel("integer_ramp", integer_ramp)
      .launch(out.device(), spec, spec.output.workgroups(size), {start, step, out, size});
  return out;
}

bool is_whole(Scalar value) { return value.kind() <= Scalar::Kind::integer && !value.exceeds_int64(); }
bool is_finite(Scalar value) { return std::isfinite(value.real()) && std::isfinite(value.imag()); }

}  // namespace

Array zeros(const Shape& shape, const CreationOptions& options) {
  const runtime::OpEntry entry("zeros", shape, options.dtype, options.device);
  if (entry) return entry.result();
  element_count("zeros", shape);
  return fill(empty(shape, options), false);
}
Array ones(const Shape& shape, const CreationOptions& options) {
  const runtime::OpEntry entry("ones", shape, options.dtype, options.device);
  if (entry) return entry.result();
  element_count("ones", shape);
  return fill(empty(shape, options), true);
}

Array full(const Shape& shape, Scalar value, const CreationOptions& options) {
  const runtime::OpEntry entry("full", shape, value, options.dtype, options.device);
  if (entry) return entry.result();
  element_count("full", shape);
  const DType own = value.default_dtype(), usual = is_inexact(own) ? promote_types(own, default_dtype()) : own;
  return fill(empty(shape, {options.dtype.value_or(usual), options.device}), value);
}

Array zeros_like(const Array& x, const CreationOptions& options) {
  const runtime::OpEntry entry("zeros_like", x, options.dtype, options.device);
  if (entry) return entry.result();
  return full_like(x, false, options);
}
Array ones_like(const Array& x, const CreationOptions& options) {
  const runtime::OpEntry entry("ones_like", x, options.dtype, options.device);
  if (entry) return entry.result();
  return full_like(x, true, options);
}
Array full_like(const Array& x, Scalar value, const CreationOptions& options) {
  const runtime::OpEntry entry("full_like", x, value, options.dtype, options.device);
  if (entry) return entry.result();
  return fill(empty_like(x, options), value);
}

Array arange(Scalar stop, const CreationOptions& options) { return arange(0, stop, 1, options); }
Array arange(Scalar start, Scalar stop, const CreationOptions& options) { return arange(start, stop, 1, options); }

Array arange(Scalar start, Scalar stop, Scalar step, const CreationOptions& options) {
  const runtime::OpEntry entry("arange", start, stop, step, options.dtype, options.device);
  if (entry) return entry.result();
  for (const Scalar value : {start, stop, step}) {
    require(value.kind() != Scalar::Kind::complex, "arange: start, stop and step must be real, not complex");
    require(is_finite(value), "arange: start, stop and step must be finite, not {}", value.real());
  }
  require(step.nonzero(), "arange: the step must not be 0");
  const bool whole = is_whole(start) && is_whole(stop) && is_whole(step);
  const CreationOptions settled = options_for({}, options.dtype, options.device, whole ? int64 : default_dtype());
  if (whole) return integer_arange(start.integer(), stop.integer(), step.integer(), settled);
  const double count = std::max(0.0, std::ceil((stop.real() - start.real()) / step.real()));
  require(count < 0x1p62, "arange: from {} to {} by {} is too many elements", start.real(), stop.real(), step.real());
  return make_real_ramp("arange", start, step, start.real() + (count - 1) * step.real(),
                        static_cast<std::int64_t>(count), settled);
}

Array linspace(Scalar start, Scalar stop, std::int64_t num, const LinspaceOptions& options) {
  const runtime::OpEntry entry("linspace", start, stop, num, options.dtype, options.device, options.endpoint);
  if (entry) return entry.result();
  require(num >= 0, "linspace: num must not be negative, but is {}", num);
  require(is_finite(start) && is_finite(stop), "linspace: start and stop must be finite, not {} and {}", start.real(),
          stop.real());
  const bool complex = start.kind() == Scalar::Kind::complex || stop.kind() == Scalar::Kind::complex;
  const CreationOptions settled =
      options_for({}, options.dtype, options.device, complex ? complex_dtype(default_dtype()) : default_dtype());
  require(!complex || is_complex(*settled.dtype), "linspace: complex ends need a complex dtype, not {}",
          *settled.dtype);
  const auto intervals = static_cast<double>(std::max<std::int64_t>(options.endpoint ? num - 1 : num, 1));
  const Scalar step =
      Scalar::complex((stop.real() - start.real()) / intervals, (stop.imag() - start.imag()) / intervals);
  require(is_finite(step), "linspace: the distance from {} to {} overflows", start.real(), stop.real());
  const auto steps = static_cast<double>(num - 1);
  const Scalar last = options.endpoint && num > 1
                          ? stop
                          : Scalar::complex(start.real() + steps * step.real(), start.imag() + steps * step.imag());
  return make_real_ramp("linspace", start, step, last, num, settled);
}

Array eye(std::int64_t n_rows, const EyeOptions& options) {
  const runtime::OpEntry entry("eye", n_rows, options.n_cols, options.k, options.dtype, options.device);
  if (entry) return entry.result();
  const std::int64_t n_cols = options.n_cols.value_or(n_rows);
  require(n_rows >= 0 && n_cols >= 0, "eye: the sizes must not be negative, but are {} and {}", n_rows, n_cols);
  Array out = zeros({n_rows, n_cols}, {options.dtype, options.device});
  if (options.k <= -n_rows || options.k >= n_cols || out.size() == 0) return out;
  const std::int64_t row = std::max<std::int64_t>(-options.k, 0);
  const std::int64_t column = std::max<std::int64_t>(options.k, 0);
  fill(runtime::as_strided(out, {std::min(n_rows - row, n_cols - column)}, {n_cols + 1}, row * n_cols + column), true);
  return out;
}

}  // namespace warploom
