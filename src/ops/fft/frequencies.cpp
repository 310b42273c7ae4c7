#include <cmath>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/fft.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/rearrange.hpp"

// Where each frequency lies among a transform's terms.
namespace warploom::fft {
namespace {

Array shift(std::string_view op, const Array& x, const ShiftOptions& options, bool inverse) {
  const runtime::OpEntry entry(inverse ? "fft.ifftshift" : "fft.fftshift", x, options.axes, options.out);
  if (entry) return entry.result();
  Dims all;
  for (int axis = 0; axis < x.ndim(); ++axis) all.push_back(axis);
  const Dims axes = normalize_axes(op, options.axes.value_or(all), x.ndim());
  Dims shifts;
  for (const std::int64_t axis : axes) shifts.push_back(x.shape(static_cast<int>(axis)) / (inverse ? -2 : 2));
  return roll(x, shifts, {axes, options.out});
}

struct FrequencySpec {
  DType dtype;
  DType index;
  auto operator<=>(const FrequencySpec&) const = default;
};

constexpr int frequency_threads = 256;

void frequency_kernel(const FrequencySpec& spec) {
  using namespace kernel;
  set_workgroup_size(frequency_threads);
  const Buffer y = output("y", spec.dtype);
  const Expr count = scalar("count", spec.index);
  const Expr first_negative = scalar("first_negative", spec.index);
  const Expr spacing = scalar("spacing", compute_dtype(spec.dtype));
  const Expr k = global_id(spec.index);
  when(k < count, [&] { y.store(k, cast(select(k < first_negative, k, k - count), spacing.dtype()) * spacing); });
}

Array frequencies(std::string_view op, std::int64_t n, const FrequencyOptions& options, bool real) {
  const runtime::OpEntry entry(real ? "fft.rfftfreq" : "fft.fftfreq", n, options.d, options.dtype, options.device);
  if (entry) return entry.result();
  const DType dtype = options.dtype.value_or(default_dtype());
  require(n > 0, "{}: n is {}; it must be at least 1", op, n);
  require(options.d != 0 && std::isfinite(options.d), "{}: d is {}; it must be finite and not 0", op, options.d);
  require(is_floating(dtype), "{}: dtype is {}; it must be a real floating-point dtype", op, dtype);
  const std::int64_t count = real ? n / 2 + 1 : n;
  const Array y = empty({count}, {.dtype = dtype, .device = options.device});
  ops::require_arithmetic(op, y.device(), dtype);
  const double spacing = 1 / (static_cast<double>(n) * options.d);
  kernel::Kernel("fftfreq", frequency_kernel)
      .launch(y.device(), {dtype, ops::index_dtype({y})}, ceil_div(count, frequency_threads),
              {y, count, real ? count : (n + 1) / 2, spacing});
  return y;
}

}  // namespace

Array fftshift(const Array& x, const ShiftOptions& options) { return shift("fftshift", x, options, false); }
Array ifftshift(const Array& x, const ShiftOptions& options) { return shift("ifftshift", x, options, true); }
Array fftfreq(std::int64_t n, const FrequencyOptions& options) { return frequencies("fftfreq", n, options, false); }
Array rfftfreq(std::int64_t n, const FrequencyOptions& options) { return frequencies("rfftfreq", n, options, true); }

}  // namespace warploom::fft
