#include "warploom/random.hpp"

#include <cmath>
#include <numbers>
#include <random>

#include "blocks/math/functions.hpp"
#include "core/element.hpp"
#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/numbers.hpp"
#include "ops/creation/generate.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/random.hpp"
#include "warploom/math.hpp"

// The n-th four words of a stream are Philox4x32-10 of the counter (n's low word, its high word, the distribution, 0)
// under the seed's two words. An element takes one word, or two if it is float64 or an integer.
namespace warploom::random {
namespace {

using namespace kernel;
using namespace ops::creation;

enum class Distribution : std::uint8_t { uniform, normal, integers };

int elements_per_counter(DType dtype) { return is_integer(dtype) || dtype == float64 ? 2 : 4; }

using Words = std::array<Expr, 4>;

/// Declares the seed's words and the output, and fills that with what `shape_words` makes of the stream.
void draw(const GenerateSpec& spec, Distribution distribution, const std::function<Exprs(const Words&)>& shape_words) {
  const std::array<Expr, 2> key = {scalar("seed_low", uint32), scalar("seed_high", uint32)};
  generate(spec, elements_per_counter(spec.dtype), [&](const Expr& n) {
    const Expr high = spec.index_dtype == int64 ? n >> 32 : Expr(0);
    return shape_words(philox({n, high, static_cast<int>(distribution), 0}, key));
  });
}

/// In [0, 1), with all the bits that the compute dtype has at 1/2.
Exprs unit_numbers(const Words& words, DType dtype) {
  Exprs numbers;
  if (dtype != float64) {
    for (const Expr& word : words) numbers.push_back(unit_interval(word));
    return numbers;
  }
  for (int i = 0; i < 4; i += 2) {
    numbers.push_back(fma(cast(words[i], float64), 0x1p-32, cast(words[i + 1] >> 11, float64) * 0x1p-53));
  }
  return numbers;
}

void uniform_kernel(const GenerateSpec& spec) {
  const DType computed = compute_dtype(spec.dtype);
  const Expr least = scalar("least", computed);
  const Expr width = scalar("width", computed);
  const Expr greatest = scalar("greatest", computed);
  draw(spec, Distribution::uniform, [&](const Words& words) {
    Exprs values = unit_numbers(words, spec.dtype);
    // Unfused, so that every device rounds alike.
    for (Expr& value : values) value = min(opaque(opaque(value) * width) + least, greatest);
    return values;
  });
}

/// Box and Muller's transform.
void normal_kernel(const GenerateSpec& spec) {
  const DType computed = compute_dtype(spec.dtype);
  const Expr mean = scalar("mean", computed);
  const Expr deviation = scalar("deviation", computed);
  draw(spec, Distribution::normal, [&](const Words& words) {
    Exprs values = unit_numbers(words, spec.dtype);
    for (std::size_t i = 0; i < values.size(); i += 2) {
      // Never zero. In float32 all 32 bits count near zero, which carries the tails to 6.7 deviations.
      const Expr chance = computed == float64 ? values[i] + 0x1p-53 : fma(cast(words[i], float32), 0x1p-32, 0x1p-33);
      const Expr radius = sqrt(log(opaque(chance)) * -2) * deviation;
      const math::SinCos direction = math::real_sin_cos(opaque(values[i + 1] - 0.5) * (2 * std::numbers::pi));
      values[i] = fma(radius, direction.cos, mean);
      values[i + 1] = fma(radius, direction.sin, mean);
    }
    return values;
  });
}

/// Scales a fraction of 64 bits, so that no value is favoured by more than 2^-32 of its probability.
void integers_kernel(const GenerateSpec& spec) {
  const Expr low = scalar("low", compute_dtype(spec.dtype));
  const Expr count = scalar("count_modulo_2_32", uint32);
  draw(spec, Distribution::integers, [&](const Words& words) {
    Exprs values;
    for (int i = 0; i < 4; i += 2) {
      const Expr middle = words[i] * count;
      const Expr carry = cast(middle + multiply_high(words[i + 1], count) < middle, uint32);
      values.push_back(low + cast(select(count == 0, words[i], multiply_high(words[i], count) + carry), low.dtype()));
    }
    return values;
  });
}

/// A complex array is filled as twice as many reals.
Array sample(std::string_view op, void (*definition)(const GenerateSpec&), const Shape& shape,
             std::optional<std::int64_t> seed, const CreationOptions& settled, const Array& out, Arguments arguments) {
  const Device device = *settled.device;
  ops::require_arithmetic(op, device, *settled.dtype);
  const ops::Output result(op, out, shape, *settled.dtype, device, {}, ops::Output::Layout::row_major);
  const DType dtype = real_dtype(*settled.dtype);
  const std::int64_t size = result.array().nbytes() / itemsize(dtype);
  if (seed) {
    arguments.insert(arguments.end(), {static_cast<std::uint32_t>(*seed), static_cast<std::uint32_t>(*seed >> 32)});
  } else {
    std::random_device entropy;
    arguments.insert(arguments.end(), {entropy(), entropy()});
  }
  arguments.insert(arguments.end(), {result.array(), size});
  const GenerateSpec spec = plan_generate(device, dtype, size, elements_per_counter(dtype));
  Kernel(op, definition).launch(device, spec, spec.workgroups(size), arguments);
  return result.finish();
}

double rounded(double value, DType dtype) {
  std::int64_t element = 0;
  write_element(&element, dtype, value);
  return read_element(&element, dtype).real();
}

/// The next value of the dtype above or below one that it holds.
double neighbour(double value, DType dtype, bool above) {
  std::int64_t element = 0;
  write_element(&element, dtype, value == 0 ? std::copysign(0.0, above ? 1 : -1) : value);
  element += value == 0 || above == (value > 0) ? 1 : -1;
  return read_element(&element, dtype).real();
}

}  // namespace

Array uniform(const Shape& shape, const UniformOptions& options) {
  const runtime::OpEntry entry("random.uniform", shape, options.seed, options.low, options.high, options.dtype,
                               options.device, options.out);
  if (entry) return entry.result();
  const CreationOptions settled = options_for(options.out, options.dtype, options.device, default_dtype());
  const DType dtype = real_dtype(*settled.dtype);
  require(is_floating(dtype), "uniform: the dtype must be floating or complex, not {}; use random.integers", dtype);
  const double low = options.low;
  const double high = options.high;
  double least = rounded(low, dtype);
  double greatest = rounded(high, dtype);
  require(low < high && std::isfinite(least) && std::isfinite(greatest) &&
              std::isfinite(rounded(high - low, compute_dtype(dtype))),
          "uniform: low must be below high, and they and their distance finite in {}, but they are {} and {}", dtype,
          low, high);
  if (least < low) least = neighbour(least, dtype, true);
  if (greatest >= high) greatest = neighbour(greatest, dtype, false);
  require(least <= greatest, "uniform: no {} lies in [{}, {})", dtype, low, high);
  return sample("uniform", uniform_kernel, shape, options.seed, settled, options.out, {least, high - least, greatest});
}

Array normal(const Shape& shape, const NormalOptions& options) {
  const runtime::OpEntry entry("random.normal", shape, options.seed, options.mean, options.std, options.dtype,
                               options.device, options.out);
  if (entry) return entry.result();
  const CreationOptions settled = options_for(options.out, options.dtype, options.device, default_dtype());
  require(is_inexact(*settled.dtype), "normal: the dtype must be floating or complex, not {}", *settled.dtype);
  require(options.std >= 0 && std::isfinite(options.std) && std::isfinite(options.mean),
          "normal: mean must be finite and std finite and not negative, but they are {} and {}", options.mean,
          options.std);
  if (!is_complex(*settled.dtype)) {
    return sample("normal", normal_kernel, shape, options.seed, settled, options.out, {options.mean, options.std});
  }
  Array centred = sample("normal", normal_kernel, shape, options.seed, settled, options.out,
                         {0, options.std / std::numbers::sqrt2});
  if (options.mean != 0) centred += options.mean;
  return centred;
}

Array integers(const Shape& shape, std::int64_t low, std::int64_t high, const IntegersOptions& options) {
  const runtime::OpEntry entry("random.integers", shape, low, high, options.seed, options.dtype, options.device,
                               options.out);
  if (entry) return entry.result();
  const CreationOptions settled = options_for(options.out, options.dtype, options.device, int64);
  const DType dtype = *settled.dtype;
  require(is_integer(dtype), "integers: the dtype must be an integer's, not {}", dtype);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  require(low < high && count <= std::uint64_t{1} << 32, "integers: [{}, {}) must hold from 1 to 2^32 values", low,
          high);
  ops::require_fits("integers", low, dtype);
  ops::require_fits("integers", high - 1, dtype);
  return sample("integers", integers_kernel, shape, options.seed, settled, options.out,
                {low, static_cast<std::uint32_t>(count)});
}

}  // namespace warploom::random
