#include <algorithm>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/numbers.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

enum class Mode : std::uint8_t { constant, edge, reflect, symmetric, wrap };

Mode parse_mode(std::string_view name) {
  constexpr std::string_view names[] = {"constant", "edge", "reflect", "symmetric", "wrap"};
  const auto* found = std::find(std::begin(names), std::end(names), name);
  require(found != std::end(names), R"(pad: mode must be constant, edge, reflect, symmetric or wrap, not "{}")", name);
  return static_cast<Mode>(found - std::begin(names));
}

/// Fills what lies before `length` known elements that start at `start`, along one axis. Flipped, it fills what
/// follows.
void extend_backward(const Array& x, int axis, std::int64_t start, std::int64_t length, Mode mode, Scalar value) {
  const auto part = [&](std::int64_t first, std::int64_t count) { return x.slice(axis, first, first + count); };
  if (start == 0) return;
  if (mode == Mode::constant) return part(0, start).assign(value);
  if (mode == Mode::edge || length == 1) return part(0, start).assign(part(start, 1));

  // After one mirror image, every mode repeats with a period, and each copy can double what is known.
  const std::int64_t end = start + length;
  std::int64_t period = length;
  if (mode != Mode::wrap) {
    const int skipped = mode == Mode::reflect ? 1 : 0;
    const std::int64_t count = std::min(start, length - skipped);
    part(start - count, count).assign(flip(part(start + skipped, count), axis));
    start -= count;
    period = 2 * (length - skipped);
  }
  while (start > 0) {
    const std::int64_t shift = (end - start) / period * period;
    const std::int64_t count = std::min(start, shift);
    start -= count;
    part(start, count).assign(part(start + shift, count));
  }
}

}  // namespace

Array pad(const Array& x, const std::vector<std::int64_t>& pad_width, const PadOptions& options) {
  const runtime::OpEntry entry("pad", x, pad_width, options.mode, options.constant_values, options.out);
  if (entry) return entry.result();
  const Mode mode = parse_mode(options.mode);
  const std::size_t given = pad_width.size();
  require(given == 1 || given == 2 || given == 2 * static_cast<std::size_t>(x.ndim()),
          "pad: x is {}, so pad_width must hold 1, 2 or {} widths, not {}", x.shape(), 2 * x.ndim(), given);
  for (const std::int64_t width : pad_width) {
    require(width >= 0 && width < std::int64_t{1} << 61, "pad: a width must be from 0 to 2^61, not {}", width);
  }
  const auto before = [&](int axis) { return pad_width[2 * axis % given]; };
  const auto after = [&](int axis) { return pad_width[(2 * axis + 1) % given]; };
  Shape shape = x.shape();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    shape[axis] += before(axis) + after(axis);
    require(mode == Mode::constant || x.shape(axis) > 0 || shape[axis] == 0,
            "pad: x is {}, and mode {} cannot extend its empty axis {}", x.shape(), options.mode, axis);
  }
  require(options.constant_values.imag() == 0 || is_complex(x.dtype()), "pad: a complex value cannot pad {}",
          x.dtype());
  ops::require_fits("pad", options.constant_values, x.dtype());

  const ops::Output result("pad", options.out, shape, x.dtype(), x.device(), {x}, ops::Output::Layout::any);
  // The result with its axes from `first` on cut down to x's.
  const auto inner = [&](int first) {
    Array view = result.array();
    for (int axis = first; axis < x.ndim(); ++axis) view = view.slice(axis, before(axis), before(axis) + x.shape(axis));
    return view;
  };
  inner(0).assign(x);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const Array slab = inner(axis + 1);
    extend_backward(slab, axis, before(axis), x.shape(axis), mode, options.constant_values);
    extend_backward(flip(slab, axis), axis, after(axis), x.shape(axis), mode, options.constant_values);
  }
  return result.finish();
}

}  // namespace warploom
