#pragma once

#include "blocks/matrix/epilogue.hpp"
#include "ops/conv/window.hpp"

// The two problems to which convolutions and their gradients come down, and the variants that solve them.
namespace warploom::ops::conv {

using windows::extent;
using windows::is_channels_last;
using windows::Window;

/// y[g, n, k, p, q] = bias[g, k] + the sum over c, r and s of x[g, n, c, h, w] * w[g, k, c, r, s], where (h, w) is tap
/// (r, s) of result (p, q), and x is zero outside. y may have any height and width.
///
/// `convolve` writes y. `weight_gradient` reads y's gradient in its place, and writes that of w. What is read has one
/// dtype, and what is written overlaps none of it.
struct Convolution {
  Array x;
  Array w;
  Array y;
  Window window;
  Precision precision = Precision::highest;
  Array bias{};
  /// For Hopper's forward kernels: an int32 that they set if a sum is not finite.
  Array alarm{};
  /// Follows the bias. Its arrays have y's shape, and pixels that join into one axis.
  kernel::matrix::TracedFinish ending{};

  DType dtype() const { return x.dtype(); }
  DType sum_dtype() const { return compute_dtype(dtype()); }
  Device device() const { return x.device(); }
  std::int64_t groups() const { return x.shape(0); }
  std::int64_t images() const { return x.shape(1); }
  /// These two count within a group.
  std::int64_t channels() const { return x.shape(2); }
  std::int64_t filters() const { return y.shape(2); }
  /// Of the result, in all images.
  std::int64_t pixels() const { return images() * y.shape(3) * y.shape(4); }
  /// Of one sum.
  std::int64_t terms() const { return channels() * window.taps(); }
  double products() const { return static_cast<double>(y.size()) * static_cast<double>(terms()); }
  std::int64_t operand_bytes() const { return x.nbytes() + w.nbytes() + y.nbytes(); }
  /// Whether tensor cores must take each value as three bfloat16.
  bool splits() const { return dtype() == float32 && precision == Precision::highest; }
  DType index_dtype() const;

  /// The bias under each of [group, 1, pixel, filter], if there is one.
  Array bias_matrices() const;
  /// That and the ending, with their arrays as such matrices.
  kernel::matrix::Finish finish() const;
  /// The convolution whose result is this one's weight gradient: images and channels change places, as do stride and
  /// dilation, and y's gradient is the filter.
  Convolution for_weights() const;
};

/// These choose a variant and run it. Only here may arrays be empty, or too long for positions in int32.
void convolve(const Convolution& problem);
void weight_gradient(const Convolution& problem);
/// Writes x's gradient, from y's. A bias has a value for each of x's channels.
void input_gradient(const Convolution& problem);

/// A view with the groups in front, taken out of this axis.
Array split_groups(const Array& x, int axis, std::int64_t groups);
/// [group, image, channel, ...] as [image, channel of any group, ...], which the strides of x and y always allow.
Array join_groups(const Array& x);
/// x or y as [group, 1, pixel, channel]; undefined if the strides do not allow it.
Array pixel_matrices(const Array& x);
/// With zeros, if there is none.
void fill_with_bias(const Array& y, const Array& bias);
/// Writes the sum of `parts` along an axis, plus any `bias`, to `out`.
void add_up(const Array& parts, int axis, const Array& out, const Array& bias = {});

/// For a kernel that takes no ending: `run` gets the problem without it, and a second launch applies it to y.
void run_and_end(Convolution problem, void (*run)(const Convolution&));

// Variants, from the most specialised. Where one has a second `run`, that is for the weight gradient.

/// A window of one tap is a matmul.
bool pointwise_accepts(const Convolution& problem, const DeviceInfo& device);
bool pointwise_suits(const Convolution& problem, const DeviceInfo& device);
void run_pointwise(const Convolution& problem);
bool pointwise_weights_accepts(const Convolution& problem, const DeviceInfo& device);
void run_pointwise_weights(const Convolution& problem);

/// Few channels and long rows, which pass through shared memory.
bool rows_accepts(const Convolution& problem, const DeviceInfo& device);
bool rows_suits(const Convolution& problem, const DeviceInfo& device);
void run_rows(const Convolution& problem);

/// So few channels in a group that each thread keeps its filters in registers, and walks down a strip of the image.
bool rolling_accepts(const Convolution& problem, const DeviceInfo& device);
bool rolling_suits(const Convolution& problem, const DeviceInfo& device);
void run_rolling(const Convolution& problem);
void run_rolling_weights(const Convolution& problem);

/// Few channels in a group: each thread computes a patch of the result in registers.
bool direct_accepts(const Convolution& problem, const DeviceInfo& device);
bool direct_suits(const Convolution& problem, const DeviceInfo& device);
void run_direct(const Convolution& problem);
bool direct_weights_accepts(const Convolution& problem, const DeviceInfo& device);
bool direct_weights_suits(const Convolution& problem, const DeviceInfo& device);
void run_direct_weights(const Convolution& problem);

/// On cpu: matmul, on strips of windows that fit in the cache.
bool strips_accepts(const Convolution& problem, const DeviceInfo& device);
void run_strips(const Convolution& problem);
void run_strips_weights(const Convolution& problem);

/// Hopper's kernels, on several narrow groups taken as one.
bool merged_accepts(const Convolution& problem, const DeviceInfo& device);
bool merged_suits(const Convolution& problem, const DeviceInfo& device);
void run_merged(const Convolution& problem);
bool merged_weights_suits(const Convolution& problem, const DeviceInfo& device);
void run_merged_weights(const Convolution& problem);

/// Hopper's weight gradient, on several pixels of few channels taken as one.
bool bundled_accepts(const Convolution& problem, const DeviceInfo& device);
bool bundled_suits(const Convolution& problem, const DeviceInfo& device);
void run_bundled_weights(const Convolution& problem);

/// wgmma at a stride of 1, on pixels that stay in shared memory for all taps.
bool halo_accepts(const Convolution& problem, const DeviceInfo& device);
bool halo_suits(const Convolution& problem, const DeviceInfo& device);
void run_halo(const Convolution& problem);

/// wgmma, fed by TMA's im2col mode.
bool hopper_accepts(const Convolution& problem, const DeviceInfo& device);
bool hopper_suits(const Convolution& problem, const DeviceInfo& device);
void run_hopper(const Convolution& problem);

bool hopper_weights_suits(const Convolution& problem, const DeviceInfo& device);
void run_hopper_weights(const Convolution& problem);

/// For the input's gradient at a stride above 1.
bool hopper_phases_accepts(const Convolution& problem, const DeviceInfo& device);
void run_hopper_phases(const Convolution& problem);

/// Any matrix unit, through the tile layer. From sm_80 on it also has the name "ampere".
bool mma_accepts(const Convolution& problem, const DeviceInfo& device);
bool ampere_accepts(const Convolution& problem, const DeviceInfo& device);
bool mma_suits(const Convolution& problem, const DeviceInfo& device);
void run_mma(const Convolution& problem);
void run_mma_weights(const Convolution& problem);

void run_portable(const Convolution& problem);
/// If the int32 in `alarm` is not 0, computes the elements of y that are not finite again, with plain multiply-adds.
void mend(const Convolution& problem, const Array& alarm);
/// For a way that may make NaN of an infinity: `run` gets the problem with an alarm, and `mend` follows.
void run_and_mend(Convolution problem, void (*run)(const Convolution&));

}  // namespace warploom::ops::conv
