#pragma once

#include <optional>
#include <string>

#include "warploom/array.hpp"

// Discrete Fourier transforms of any length, with NumPy's conventions. float64 and complex128 are transformed in double
// precision and every other dtype in single. Inputs are never changed.
namespace warploom::fft {

struct Options {
  /// The length of the transform; the input is cut or padded with zeros to fit it.
  std::optional<std::int64_t> n{};
  int axis = -1;
  /// The direction that is divided by n: "backward", "forward", or "ortho" for both by its square root.
  std::string norm = "backward";
  Array out{};
};

Array fft(const Array& x, const Options& options = {});
Array ifft(const Array& x, const Options& options = {});
/// The n / 2 + 1 terms of non-negative frequency of a real signal.
Array rfft(const Array& x, const Options& options = {});
/// The real signal of length n, by default 2 * (length - 1), that has these terms.
Array irfft(const Array& x, const Options& options = {});

/// The real transform, of length n, of a Hermitian signal of which x is the first half; and its inverse.
Array hfft(const Array& x, const Options& options = {});
Array ihfft(const Array& x, const Options& options = {});

struct CosineOptions {
  /// 1 to 4.
  int type = 2;
  std::optional<std::int64_t> n{};
  int axis = -1;
  std::string norm = "backward";
};

/// The discrete cosine transform, as in scipy.fft.
Array dct(const Array& x, const CosineOptions& options = {});
Array idct(const Array& x, const CosineOptions& options = {});

struct ShortTimeOptions {
  /// n_fft / 4 if left out.
  std::optional<std::int64_t> hop_length{};
  /// Up to n_fft real numbers, centred in the frame; ones if left out.
  Array window{};
  /// Extends the signal by reflection, so that frame t is centred on sample t * hop_length.
  bool center = true;
  /// For `istft` alone: the samples wanted, by default all that the frames cover.
  std::optional<std::int64_t> length{};
};

/// The short-time Fourier transform of real signals, as in PyTorch: [..., samples] to [..., n_fft / 2 + 1, frames].
Array stft(const Array& x, std::int64_t n_fft, const ShortTimeOptions& options = {});
/// Its inverse, by overlap-add. A sample that no window reaches is zero.
Array istft(const Array& x, std::int64_t n_fft, const ShortTimeOptions& options = {});

struct AxesOptions {
  /// `n` for each of the axes; -1 keeps the input's length.
  std::optional<Dims> s{};
  /// By default the last two for fft2 and its kin; for fftn and its kin as many as `s` has, or all.
  std::optional<Dims> axes{};
  std::string norm = "backward";
  Array out{};
};

Array fftn(const Array& x, const AxesOptions& options = {});
Array ifftn(const Array& x, const AxesOptions& options = {});
/// The last of the axes is the one that is halved.
Array rfftn(const Array& x, const AxesOptions& options = {});
Array irfftn(const Array& x, const AxesOptions& options = {});
Array fft2(const Array& x, const AxesOptions& options = {});
Array ifft2(const Array& x, const AxesOptions& options = {});
Array rfft2(const Array& x, const AxesOptions& options = {});
Array irfft2(const Array& x, const AxesOptions& options = {});

struct ShiftOptions {
  /// All of them if left out.
  std::optional<Dims> axes{};
  Array out{};
};

/// Moves the term of frequency zero to the middle.
Array fftshift(const Array& x, const ShiftOptions& options = {});
Array ifftshift(const Array& x, const ShiftOptions& options = {});

struct FrequencyOptions {
  /// The spacing of the samples.
  double d = 1;
  std::optional<DType> dtype{};
  OptionalDevice device{};
};

/// The frequency of each term of `fft` and of `rfft`, in cycles for each unit of `d`; float32 by default.
Array fftfreq(std::int64_t n, const FrequencyOptions& options = {});
Array rfftfreq(std::int64_t n, const FrequencyOptions& options = {});

struct ConvolveOptions {
  /// "full", "same" (as long as x) or "valid" (only where one operand covers the other).
  std::string mode = "full";
  int axis = -1;
  Array out{};
};

/// Linear convolution along one axis, as in scipy.signal. The other axes broadcast, and a 1-D operand lies along
/// `axis`.
Array convolve(const Array& x, const Array& h, const ConvolveOptions& options = {});
/// The convolution of x with h reversed and conjugated.
Array correlate(const Array& x, const Array& h, const ConvolveOptions& options = {});

}  // namespace warploom::fft
