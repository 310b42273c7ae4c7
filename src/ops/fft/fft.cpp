#include "warploom/fft.hpp"

#include <cmath>
#include <iterator>
#include <utility>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/fft/passes.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/copy.hpp"

namespace warploom::fft {
namespace {

using ops::fft::Chain;
using ops::fft::Kind;
using ops::fft::transform_axis;

struct Transform {
  /// In the registry.
  std::string_view name;
  /// Along the last of the axes; the others are complex.
  Kind kind;
  bool inverse;

  std::string_view op() const { return name.substr(name.find('.') + 1); }
};

double norm_scale(const Transform& transform, const std::string& norm, const Dims& lengths) {
  double size = 1;
  for (const std::int64_t n : lengths) size *= static_cast<double>(n);
  if (norm == "ortho") return 1 / std::sqrt(size);
  require(norm == "backward" || norm == "forward", R"({}: norm is "{}"; it must be "backward", "ortho" or "forward")",
          transform.op(), norm);
  return transform.inverse == (norm == "backward") ? 1 / size : 1;
}

std::int64_t default_length(const Transform& transform, const Array& x, int axis, bool is_last) {
  return transform.kind == Kind::complex_to_real && is_last ? 2 * (x.shape(axis) - 1) : x.shape(axis);
}

/// Transforms along each axis in turn, in place once an array has the right shape. The real transform comes first on
/// the way to the terms, and last on the way back.
void transform_axes(const Transform& transform, Array x, const Array& y, const Dims& axes, const Dims& lengths,
                    double scale) {
  const bool to_real = transform.kind == Kind::complex_to_real;
  const int count = axes.size();
  // What would be cut later need not be transformed first.
  for (int i = 0; i < count && count > 1; ++i) {
    const int axis = static_cast<int>(axes[i]);
    const std::int64_t kept = to_real && i == count - 1 ? lengths[i] / 2 + 1 : lengths[i];
    if (kept < x.shape(axis)) x = x.slice(axis, 0, kept);
  }
  const bool ends_in_planes = count >= 2 && axes[count - 2] == x.ndim() - 2 && axes[count - 1] == x.ndim() - 1;

  // Passes wait here for those of the next axis, if those may follow them through the cache.
  Chain chain;
  Array start = x;
  int turn = 0, first_axis = x.ndim();
  if (ends_in_planes && transform.kind == Kind::complex && x.shape() == y.shape()) {
    chain = ops::fft::transform_planes(x, y, transform.inverse, count == 2 ? scale : 1);
  }
  if (!chain.empty()) {
    x = y;
    turn = 2;
    first_axis -= 2;
  }
  const auto flush = [&] {
    const std::int64_t signals = chain.size() > 1 ? ops::fft::signals_before(first_axis, start, x) : 0;
    launch(std::exchange(chain, {}), signals);
    start = x;
    first_axis = x.ndim();
  };
  for (; turn < count; ++turn) {
    const int i = to_real ? turn : count - 1 - turn;
    const int axis = static_cast<int>(axes[i]);
    const bool ends = turn == count - 1;
    Shape shape = x.shape();
    shape[axis] = y.shape(axis);
    Array to = y;
    if (!ends && (to_real || shape != y.shape())) {
      to = turn > 0 && shape == x.shape() ? x : empty(shape, {.dtype = complex_dtype(y.dtype()), .device = y.device()});
    }
    const Kind kind = i == count - 1 ? transform.kind : Kind::complex;
    Chain passes = transform_axis(kind, x, to, axis, lengths[i], transform.inverse, ends ? scale : 1);
    // The inner axes pair up, as their planes are the smaller.
    const bool pairs = chain.size() == 1 && passes.size() == 1 && (!to_real || ends);
    if (!pairs) flush();
    std::move(passes.begin(), passes.end(), std::back_inserter(chain));
    first_axis = std::min(first_axis, axis);
    x = to;
    if (chain.size() > 1) flush();
  }
  flush();
}

Array run(const Transform& transform, const Array& x, const Dims& axes, const Dims& lengths, const std::string& norm,
          const Array& out) {
  const std::string_view op = transform.op();
  require(transform.kind != Kind::real_to_complex || !is_complex(x.dtype()),
          "{}: x is {}; it must be real (complex signals take fft)", op, x.dtype());
  require(transform.kind == Kind::complex || !axes.empty(), "{}: there must be an axis to transform, but x is {}", op,
          x.shape());
  Shape shape = x.shape();
  for (int i = 0; i < axes.size(); ++i) {
    require(lengths[i] > 0, "{}: the length along axis {} of {} would be {}; it must be at least 1", op, axes[i],
            x.shape(), lengths[i]);
    shape[static_cast<int>(axes[i])] = lengths[i];
  }
  if (transform.kind == Kind::real_to_complex) shape[static_cast<int>(axes.back())] = lengths.back() / 2 + 1;
  const double scale = norm_scale(transform, norm, lengths);
  const DType complex = complex_dtype(is_inexact(x.dtype()) ? x.dtype() : default_dtype());
  ops::require_arithmetic(op, x.device(), complex);

  const DType dtype = transform.kind == Kind::complex_to_real ? real_dtype(complex) : complex;
  const ops::Output result(op, out, shape, dtype, x.device(), {x}, ops::Output::Layout::any);
  if (x.size() == 0) {
    fill(result.array(), 0);
  } else if (axes.empty()) {
    result.array().assign(x);
  } else if (!is_inexact(x.dtype()) && (itemsize(x.dtype()) >= 4 || complex == complex128) &&
             x.device().info().capabilities.float64) {
    // float32 would drop the low digits, which may be all of the signal.
    result.array().assign(run(transform, x.astype(float64), axes, lengths, norm, {}));
  } else {
    transform_axes(transform, x, result.array(), axes, lengths, scale);
  }
  return result.finish();
}

Array along_one_axis(const Transform& transform, const Array& x, const Options& options) {
  const runtime::OpEntry entry(transform.name, x, options.n, options.axis, options.norm, options.out);
  if (entry) return entry.result();
  const int axis = normalize_axis(transform.op(), options.axis, x.ndim());
  const std::int64_t n = options.n.value_or(default_length(transform, x, axis, true));
  return run(transform, x, {axis}, {n}, options.norm, options.out);
}

/// Takes the last `default_count` axes unless others are given.
Array along_axes(const Transform& transform, const Array& x, const AxesOptions& options, int default_count) {
  const runtime::OpEntry entry(transform.name, x, options.s, options.axes, options.norm, options.out);
  if (entry) return entry.result();
  Dims axes;
  for (int i = default_count; i > 0; --i) axes.push_back(-i);
  axes = normalize_axes(transform.op(), options.axes.value_or(axes), x.ndim());
  Dims lengths = options.s.value_or(Dims::filled(axes.size(), -1));
  require(lengths.size() == axes.size(), "{}: s is {} and axes is {}; they must be equally long", transform.op(),
          lengths, axes);
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    if (lengths[i] == -1)
      lengths[i] = options.s ? x.shape(axis) : default_length(transform, x, axis, i == axes.size() - 1);
  }
  return run(transform, x, axes, lengths, options.norm, options.out);
}

Array along_all_axes(const Transform& transform, const Array& x, const AxesOptions& options) {
  return along_axes(transform, x, options, options.s ? options.s->size() : x.ndim());
}

}  // namespace

Array fft(const Array& x, const Options& options) {
  return along_one_axis({"fft.fft", Kind::complex, false}, x, options);
}
Array ifft(const Array& x, const Options& options) {
  return along_one_axis({"fft.ifft", Kind::complex, true}, x, options);
}
Array rfft(const Array& x, const Options& options) {
  return along_one_axis({"fft.rfft", Kind::real_to_complex, false}, x, options);
}
Array irfft(const Array& x, const Options& options) {
  return along_one_axis({"fft.irfft", Kind::complex_to_real, true}, x, options);
}

Array fftn(const Array& x, const AxesOptions& options) {
  return along_all_axes({"fft.fftn", Kind::complex, false}, x, options);
}
Array ifftn(const Array& x, const AxesOptions& options) {
  return along_all_axes({"fft.ifftn", Kind::complex, true}, x, options);
}
Array rfftn(const Array& x, const AxesOptions& options) {
  return along_all_axes({"fft.rfftn", Kind::real_to_complex, false}, x, options);
}
Array irfftn(const Array& x, const AxesOptions& options) {
  return along_all_axes({"fft.irfftn", Kind::complex_to_real, true}, x, options);
}

Array fft2(const Array& x, const AxesOptions& options) {
  return along_axes({"fft.fft2", Kind::complex, false}, x, options, 2);
}
Array ifft2(const Array& x, const AxesOptions& options) {
  return along_axes({"fft.ifft2", Kind::complex, true}, x, options, 2);
}
Array rfft2(const Array& x, const AxesOptions& options) {
  return along_axes({"fft.rfft2", Kind::real_to_complex, false}, x, options, 2);
}
Array irfft2(const Array& x, const AxesOptions& options) {
  return along_axes({"fft.irfft2", Kind::complex_to_real, true}, x, options, 2);
}

}  // namespace warploom::fft
