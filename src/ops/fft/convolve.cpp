#include <algorithm>
#include <bit>
#include <utility>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/fft/cache.hpp"
#include "ops/fft/convolution.hpp"
#include "runtime/choice.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/fft.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::fft {
namespace {

Budget budget_for(const Convolution& problem) {
  return device_budget(problem.device().info(), complex_dtype(problem.dtype()));
}

/// The least length at which a cyclic convolution does not wrap onto the terms that are wanted.
std::int64_t cyclic_length(const Convolution& problem) {
  const std::int64_t full = problem.x.side.length + problem.taps() - 1;
  return std::max({full - problem.start, problem.start + problem.y.side.length, problem.x.side.length});
}

/// The length of the transforms in `convolve_blocks`, or 0 if a tile cannot hold enough more than the filter.
int block_length(const Convolution& problem) {
  const Budget budget = budget_for(problem);
  const bool columns = lie_side_by_side(problem.x) || lie_side_by_side(problem.y);
  const std::int64_t results = is_complex(problem.dtype()) ? problem.y.side.length : ceil_div(problem.y.side.length, 2);
  const std::int64_t overlap = problem.taps() - 1;
  // A block repeats `overlap` samples, so longer ones waste less, until they crowd each other out of a compute unit.
  const std::int64_t comfortable = std::max<std::int64_t>(2 * overlap, budget.tile_points / 4);
  const std::int64_t wanted = std::min({std::max<std::int64_t>(8 * overlap, 1024), comfortable, overlap + results});
  const std::int64_t least = std::min(2 * overlap, overlap + results);
  for (auto n = std::bit_ceil<std::uint64_t>(wanted); n > 0 && std::cmp_greater_equal(n, least); n /= 2) {
    const SplitRequest request{budget, Kind::complex, static_cast<std::int64_t>(n), columns};
    if (std::cmp_less_equal(n, budget.tile_points) && cached_split(problem.device(), request).size() == 1) {
      return static_cast<int>(n);
    }
  }
  return 0;
}

/// Overlap-save, in one pass. A real filter keeps real and imaginary parts apart, so reals go two blocks at a time.
void convolve_blocks(const Convolution& problem) {
  const int length = block_length(problem);
  const int overlap = static_cast<int>(problem.taps()) - 1;
  const int results = length - overlap;
  const Budget budget = budget_for(problem);
  const Array spectrum = Passes(budget, {length}, false).spectrum(problem.h);
  Pass pass{.budget = budget,
            .kind = Kind::convolution,
            .length = length,
            .input = problem.x.side,
            .output = problem.y.side,
            .axes = batch_axes(problem.x, problem.y, spectrum),
            .spectrum = spectrum,
            .scale = 1.0 / length};
  pass.input.origin = problem.start - overlap;
  pass.output.origin = -overlap;
  pass.output.skipped = overlap;
  pass.output.conjugate = true;
  const bool real = !is_complex(problem.dtype());
  if (real) pass.input.pair_distance = pass.output.pair_distance = results;
  const std::int64_t advance = real ? 2 * results : results;
  pass.axes.push_back({ceil_div(problem.y.side.length, advance), {.origin = advance}, {.origin = advance}});
  launch(std::move(pass));
}

/// One cyclic convolution of the whole signal.
void convolve_whole(const Convolution& problem) {
  const std::int64_t length = padded_length(cyclic_length(problem));
  const Passes passes = convolution_passes(problem.y, budget_for(problem), length, !is_complex(problem.dtype()));
  Signals y = problem.y;
  y.side.origin = -problem.start;
  y.side.conjugate = is_complex(problem.dtype());
  launch(passes.convolve(problem.x, passes.spectrum(problem.h), y, 1));
}

bool can_transform(const Convolution& problem, const DeviceInfo& /*device*/) { return is_inexact(problem.dtype()); }

constexpr runtime::Variant<Convolution> variants[] = {
    {"short", [](const Convolution& problem, const DeviceInfo&) { return problem.taps() <= max_short_taps; },
     convolve_short,
     [](const Convolution& problem, const DeviceInfo& device) {
       return device.is_gpu && problem.y.side.length >= 512 && !lie_side_by_side(problem.x);
     }},
    {"direct",
     [](const Convolution& problem, const DeviceInfo& device) {
       return device.max_loop_iterations == 0 || problem.taps() < device.max_loop_iterations;
     },
     convolve_direct, [](const Convolution& problem, const DeviceInfo&) { return problem.taps() <= max_short_taps; }},
    {"blocks",
     [](const Convolution& problem, const DeviceInfo& device) {
       return can_transform(problem, device) && block_length(problem) > 0;
     },
     convolve_blocks},
    {"whole", can_transform, convolve_whole},
};

/// Gives an operand `ndim` axes: a vector lies along `axis`, and anything else is aligned at its last axis.
Array align(const Array& x, int ndim, int axis) {
  Shape shape = x.shape();
  while (shape.size() < ndim) shape.insert(x.ndim() == 1 && shape.size() > axis ? shape.size() : 0, 1);
  return reshape(x, shape);
}

Array convolve(std::string_view op, Array x, Array h, const warploom::fft::ConvolveOptions& options, bool correlate) {
  const runtime::OpEntry entry(correlate ? "fft.correlate" : "fft.convolve", x, h, options.mode, options.axis,
                               options.out);
  if (entry) return entry.result();
  const Device device = common_device(op, {x, h});
  require(x.ndim() > 0 && h.ndim() > 0, "{}: x is {} and h is {}; each needs an axis", op, x.shape(), h.shape());
  const int ndim = std::max(x.ndim(), h.ndim());
  const int axis = normalize_axis(op, options.axis, ndim);
  x = align(x, ndim, axis);
  h = align(h, ndim, axis);
  const std::int64_t n = x.shape(axis);
  const std::int64_t taps = h.shape(axis);
  require(n > 0 && taps > 0, "{}: x is {} and h is {}; each must have a length of at least 1 along axis {}", op,
          x.shape(), h.shape(), axis);
  const std::string& mode = options.mode;
  require(mode == "full" || mode == "same" || mode == "valid",
          R"({}: mode is "{}"; it must be "full", "same" or "valid")", op, mode);
  const DType dtype = promote_types(x.dtype(), h.dtype());
  require(dtype != bool_, "{}: x and h are both bool; cast one to a number", op);
  require_arithmetic(op, device, dtype);

  Shape shape = x.shape();
  for (int i = 0; i < ndim; ++i) {
    require(i == axis || shape[i] == h.shape(i) || shape[i] == 1 || h.shape(i) == 1,
            "{}: x is {} and h is {}; they must broadcast along all axes but {}", op, x.shape(), h.shape(), axis);
    if (shape[i] == 1) shape[i] = h.shape(i);
  }
  const std::int64_t start = mode == "full" ? 0 : mode == "same" ? (taps - 1) / 2 : std::min(n, taps) - 1;
  shape[axis] = mode == "same" ? n : n + taps - 1 - 2 * start;
  const Output result(op, options.out, shape, dtype, device, {x, h}, Output::Layout::any);
  if (result.array().size() == 0) return result.finish();

  Convolution problem{{x, axis}, {correlate ? flip(h, axis) : h, axis, correlate}, {result.array(), axis}, start};
  if (taps > n) std::swap(problem.x, problem.h);
  runtime::dispatch("convolve", device, variants, problem);
  return result.finish();
}

}  // namespace
}  // namespace warploom::ops::fft

namespace warploom::fft {

Array convolve(const Array& x, const Array& h, const ConvolveOptions& options) {
  return ops::fft::convolve("convolve", x, h, options, false);
}

Array correlate(const Array& x, const Array& h, const ConvolveOptions& options) {
  return ops::fft::convolve("correlate", x, h, options, true);
}

}  // namespace warploom::fft
