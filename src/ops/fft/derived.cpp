// Transforms that are made of Fourier transforms and a little arithmetic around them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fft.hpp"
#include "warploom/fuse.hpp"
#include "warploom/indexing.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/math.hpp"
#include "warploom/views.hpp"

namespace warploom::fft {
namespace {

/// The same scaling, for the transform in the other direction.
std::string swapped(const std::string& norm) {
  return norm == "backward" ? "forward" : norm == "forward" ? "backward" : norm;
}

DType precision_of(const Array& x) {
  return is_inexact(x.dtype()) ? compute_dtype(real_dtype(x.dtype())) : default_dtype();
}

/// Zeros before and after the last axis.
Array padded(const Array& x, std::int64_t before, std::int64_t after, const std::string& mode = "constant") {
  std::vector<std::int64_t> widths(std::size_t{2} * (x.ndim() - 1), 0);
  widths.insert(widths.end(), {before, after});
  return pad(x, widths, {mode});
}

/// Multiplies element i of the last axis by exp(-i (first + i * step)) and a weight, which differs at the two ends.
struct Twist {
  double first = 0, step = 0;
  double weight = 1, first_weight = 1, last_weight = 1;

  Array operator()(const Array& x, std::int64_t n, DType dtype) const {
    static const auto* const factors = new auto(fuse(
        [](const Expr& i, const Expr& last, const Expr& from, const Expr& by, const Expr& usual, const Expr& at_first,
           const Expr& at_last) {
          const Expr angle = from + i * by;
          return make_complex(cos(angle), -sin(angle)) * where(i == 0, at_first, where(i == last, at_last, usual));
        },
        "dct_factors"));
    const Array positions = arange(n, {dtype, x.device()});
    return x.slice(-1, 0, n) *
           (*factors)(positions, n - 1, first, step, weight, weight * first_weight, weight * last_weight);
  }
};

/// Every type is the real part of a Fourier transform of twice the length, twisted before and after.
Array cosine_transform(const Array& x, int type, std::int64_t n, const std::string& norm) {
  if (is_complex(x.dtype())) {
    return cosine_transform(real(x), type, n, norm) + cosine_transform(imag(x), type, n, norm) * Scalar::complex(0, 1);
  }
  const std::int64_t period = type == 1 ? 2 * (n - 1) : 2 * n;
  const double step = std::numbers::pi / static_cast<double>(period);
  const bool is_orthogonal = norm == "ortho";
  const double scale = norm == "backward" ? 1 : std::pow(static_cast<double>(period), is_orthogonal ? -0.5 : -1);
  const double end_in = is_orthogonal ? std::sqrt(0.5) : 0.5, end_out = is_orthogonal ? std::sqrt(0.5) : 1;
  const Twist before{0, type > 2 ? step : 0, 1, type % 2 == 1 ? end_in : 1, type == 1 ? end_in : 1};
  const Twist after{type == 4 ? step / 2 : 0, type % 2 == 0 ? step : 0, 2 * scale, type <= 2 ? end_out : 1,
                    type == 1 ? end_out : 1};
  const DType dtype = precision_of(x);
  const Array signal = x.shape(-1) < n ? padded(x, 0, n - x.shape(-1)) : x;
  const Array terms =
      type == 2 ? rfft(signal.slice(-1, 0, n).astype(dtype), {period}) : fft(before(signal, n, dtype), {period});
  return real(after(terms, n, dtype));
}

Array cosine(std::string_view op, const Array& x, const CosineOptions& options, bool is_inverse) {
  const runtime::OpEntry entry(op, x, options.type, options.n, options.axis, options.norm);
  if (entry) return entry.result();
  const int axis = normalize_axis(op, options.axis, x.ndim()), type = options.type;
  require(type >= 1 && type <= 4, "{}: type is {}; it must be 1, 2, 3 or 4", op, type);
  require(options.norm == "ortho" || swapped(options.norm) != options.norm,
          R"({}: norm is "{}"; it must be "backward", "ortho" or "forward")", op, options.norm);
  const std::int64_t n = options.n.value_or(x.shape(axis)), least = type == 1 ? 2 : 1;
  require(n >= least, "{}: the length is {}; for type {} it must be at least {}", op, n, type, least);
  element_count(op, {n, 2});
  // Types 2 and 3 are each other's inverses, and the others their own.
  const int used = is_inverse && (type == 2 || type == 3) ? 5 - type : type;
  return moveaxis(cosine_transform(moveaxis(x, axis, -1), used, n, is_inverse ? swapped(options.norm) : options.norm),
                  -1, axis);
}

struct Framing {
  Framing(std::string_view op, const Array& x, std::int64_t n_fft, const ShortTimeOptions& options)
      : hop(options.hop_length.value_or(n_fft / 4)), margin(options.center ? n_fft / 2 : 0), window(options.window) {
    ops::common_device(op, {x, window});
    require(n_fft > 0 && hop > 0, "{}: n_fft is {} and hop_length is {}; both must be at least 1", op, n_fft, hop);
    if (!window.defined()) window = ones({n_fft}, {precision_of(x), x.device()});
    require(window.ndim() == 1 && window.size() <= n_fft && !is_complex(window.dtype()),
            "{}: the window must be up to {} real numbers; got {} {}", op, n_fft, window.dtype(), window.shape());
    const std::int64_t spare = n_fft - window.size();
    window = padded(window.astype(precision_of(x)), spare / 2, spare - spare / 2);
  }

  std::int64_t hop, margin;
  /// Of n_fft numbers.
  Array window;
};

}  // namespace

Array hfft(const Array& x, const Options& options) {
  const runtime::OpEntry entry("fft.hfft", x, options.n, options.axis, options.norm, options.out);
  return entry ? entry.result() : irfft(conj(x), {options.n, options.axis, swapped(options.norm), options.out});
}

Array ihfft(const Array& x, const Options& options) {
  const runtime::OpEntry entry("fft.ihfft", x, options.n, options.axis, options.norm, options.out);
  if (entry) return entry.result();
  const Array terms = rfft(x, {options.n, options.axis, swapped(options.norm), options.out});
  return conj(terms, {terms});
}

Array dct(const Array& x, const CosineOptions& options) { return cosine("fft.dct", x, options, false); }
Array idct(const Array& x, const CosineOptions& options) { return cosine("fft.idct", x, options, true); }

Array stft(const Array& x, std::int64_t n_fft, const ShortTimeOptions& options) {
  constexpr std::string_view op = "fft.stft";
  const runtime::OpEntry entry(op, x, n_fft, options.hop_length, options.window, options.center);
  if (entry) return entry.result();
  require(x.ndim() > 0 && !is_complex(x.dtype()), "{}: x must be real signals; got {} {}", op, x.dtype(), x.shape());
  const Framing framing(op, x, n_fft, options);
  require(x.shape(-1) > 0 && x.shape(-1) + 2 * framing.margin >= n_fft, "{}: {} samples are too few for a frame of {}",
          op, x.shape(-1), n_fft);
  const Array signal = options.center ? padded(x, framing.margin, framing.margin, "reflect") : x;
  return matrix_transpose(rfft(sliding_window_view(signal, n_fft).slice(-2, 0, {}, framing.hop) * framing.window));
}

Array istft(const Array& x, std::int64_t n_fft, const ShortTimeOptions& options) {
  constexpr std::string_view op = "fft.istft";
  const runtime::OpEntry entry(op, x, n_fft, options.hop_length, options.window, options.center, options.length);
  if (entry) return entry.result();
  const Framing framing(op, x, n_fft, options);
  require(x.ndim() >= 2 && x.shape(-2) == n_fft / 2 + 1 && x.shape(-1) > 0,
          "{}: x must be [..., {}, frames] for n_fft = {}; got {}", op, n_fft / 2 + 1, n_fft, x.shape());
  const std::int64_t frames = x.shape(-1), covered = element_count(op, {frames - 1, framing.hop}) + n_fft;
  const std::int64_t length = options.length.value_or(covered - 2 * framing.margin);
  require(length >= 0, "{}: length is {}; it must not be negative", op, length);

  const CreationOptions integers{int64, x.device()};
  const Array places = expand_dims(arange(frames, integers) * framing.hop, 1) + arange(n_fft, integers);
  const auto overlap_add = [&](const Array& pieces) {
    Shape shape = pieces.shape();
    shape.erase(shape.size() - 1);
    shape[shape.size() - 1] = std::max(covered, framing.margin + element_count(op, {length}));
    const Array sums = zeros(shape, {pieces.dtype(), x.device()});
    return index_add(sums, places, pieces, {-1, sums}).slice(-1, framing.margin, framing.margin + length);
  };
  const Array weights = overlap_add(expand_dims(square(framing.window), 0));
  return overlap_add(irfft(matrix_transpose(x), {n_fft}) * framing.window) / where(weights > 0, weights, 1);
}

}  // namespace warploom::fft
