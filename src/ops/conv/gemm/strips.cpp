#include <algorithm>
#include <cstring>

#include "core/shape.hpp"
#include "ops/conv/convolution.hpp"
#include "ops/matmul/product.hpp"
#include "runtime/access.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

// On the host, the windows of a few hundred pixels at a time are written out as a matrix, which matmul takes while it
// is still in the cache.
namespace warploom::ops::conv {
namespace {

/// Fills `strip`, [group, 1, pixel, term], with the windows from pixel `first` on. Terms have the channels last.
template <class Word>
void unfold(const Convolution& problem, std::int64_t first, const Array& strip) {
  const Window& window = problem.window;
  const Size2d image = extent(problem.x);
  const Size2d result = extent(problem.y);
  const std::int64_t channels = problem.channels();
  const Strides& strides = problem.x.strides();
  for (std::int64_t group = 0; group < problem.groups(); ++group) {
    const Word* x = static_cast<const Word*>(problem.x.data_ptr()) + group * strides[0];
    Word* term = static_cast<Word*>(strip.data_ptr()) + group * strip.stride(0);
    for (std::int64_t pixel = first, last = first + strip.shape(2); pixel < last; ++pixel) {
      const std::int64_t line = pixel / result.width;
      const Word* plane = x + line / result.height * strides[1];
      const std::int64_t top = line % result.height * window.stride.height - window.padding.height;
      const std::int64_t left = pixel % result.width * window.stride.width - window.padding.width;
      for (std::int64_t row = top; row < top + window.reach(0); row += window.dilation.height) {
        for (std::int64_t column = left; column < left + window.reach(1); column += window.dilation.width) {
          if (row < 0 || row >= image.height || column < 0 || column >= image.width) {
            std::fill_n(term, channels, Word{0});
          } else if (const Word* tap = plane + row * strides[3] + column * strides[4];
                     strides[2] == 1 && channels > 4) {
            std::memcpy(term, tap, channels * sizeof(Word));
          } else {
            for (std::int64_t channel = 0; channel < channels; ++channel) term[channel] = tap[channel * strides[2]];
          }
          term += channels;
        }
      }
    }
  }
}

/// Calls `use` with each strip, and the range of pixels that it holds.
void for_each_strip(const Convolution& problem,
                    const std::function<void(const Array& strip, std::int64_t start, std::int64_t stop)>& use) {
  constexpr std::int64_t cache_bytes = 2 << 20;
  const int size = itemsize(problem.dtype());
  const std::int64_t pixel_bytes = problem.groups() * std::max(problem.terms(), problem.filters()) * size;
  const std::int64_t room = std::min(std::max(cache_bytes, 256 * pixel_bytes), problem.operand_bytes() / 4);
  const std::int64_t length = std::clamp<std::int64_t>(room / pixel_bytes, 1, problem.pixels());
  const Array scratch = empty({problem.groups(), 1, length, problem.terms()}, {problem.dtype(), problem.device()});
  runtime::note_read(problem.x);
  const auto fill = size == 4 ? unfold<float> : unfold<double>;
  for (std::int64_t start = 0; start < problem.pixels(); start += length) {
    const Array strip = scratch.slice(2, 0, problem.pixels() - start);
    runtime::launch_on_host("conv_unfold", [=] { fill(problem, start, strip); });
    use(strip, start, start + strip.shape(2));
  }
}

/// An array of x's shape that has `pixel_matrices`: x itself if it has.
Array with_joined_pixels(const Array& x) {
  if (pixel_matrices(x).defined()) return x;
  return windows::empty_images(x.shape(), true, x.dtype(), x.device());
}

Array channels_last(const Array& w) { return permute_dims(w, {0, 1, 3, 4, 2}); }

}  // namespace

bool strips_accepts(const Convolution& problem, const DeviceInfo& device) {
  return device.capabilities.host_memory && !device.offline && !is_half(problem.dtype());
}

void run_strips(const Convolution& problem) {
  const Array w = reshape(contiguous(channels_last(problem.w)), {problem.groups(), 1, problem.filters(), -1});
  const Array y = with_joined_pixels(problem.y);
  const Array matrices = pixel_matrices(y);
  const kernel::matrix::Finish whole = problem.finish();
  for_each_strip(problem, [&](const Array& strip, std::int64_t start, std::int64_t stop) {
    const auto pixels = [&](const Array& x) { return x.defined() ? x.slice(2, start, stop) : x; };
    products::multiply(
        {strip,
         w,
         pixels(matrices),
         {.bias = pixels(whole.bias), .activation = whole.activation, .traced = whole.traced.viewed(pixels)}});
  });
  if (&y.view() != &problem.y.view()) copy(y, {problem.y});
}

void run_strips_weights(const Convolution& problem) {
  const Array grad = with_joined_pixels(problem.y);
  if (&grad.view() != &problem.y.view()) copy(problem.y, {grad});
  const Array matrices = matrix_transpose(pixel_matrices(grad));
  const Array sums =
      empty({problem.groups(), 1, problem.filters(), problem.terms()}, {problem.dtype(), problem.device()});
  // Adding to the sums takes a second array of their size, so where they are most of the memory, half go at a time.
  const std::int64_t filters = ceil_div(problem.filters(), 2 * sums.nbytes() > problem.operand_bytes() ? 2 : 1);
  for_each_strip(problem, [&](const Array& strip, std::int64_t start, std::int64_t stop) {
    for (std::int64_t first = 0; first < problem.filters(); first += filters) {
      const Array part = sums.slice(2, first, first + filters);
      products::multiply({matrices.slice(2, first, first + filters).slice(3, start, stop),
                          matrix_transpose(strip),
                          part,
                          {.c = start == 0 ? Array{} : part, .c_is_result = start != 0}});
    }
  });
  const Array w = channels_last(problem.w);
  copy(reshape(sums, w.shape()), {w});
}

}  // namespace warploom::ops::conv
