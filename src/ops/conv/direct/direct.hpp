#pragma once

#include <functional>

#include "ops/conv/convolution.hpp"
#include "ops/conv/direct/patch.hpp"
#include "warploom/kernel/collectives.hpp"

// What the `direct` and `rolling` kernels share. In both, each thread multiplies out the windows of its own patches.
namespace warploom::ops::conv {

struct DirectSpec {
  /// Its padding is an argument.
  Window window;
  windows::PatchShape patch;
  /// A patch's channels are neighbouring groups of one channel each; else they are filters of one group.
  bool across_groups;
  windows::ImagesSpec x, w, y;
  DType index_dtype;
  bool has_bias = false;
  int threads = 0;
  /// For the weight gradient: threads that lie side by side along the channels.
  int lanes = 1;
  /// Of a group, where they are unrolled.
  int channels = 0;
  auto operator<=>(const DirectSpec&) const = default;

  /// The threads that sum for the same weights.
  kernel::Team team() const { return {threads / lanes, lanes}; }
};

struct DirectInput {
  /// Declares the parameters that `append` fills.
  explicit DirectInput(const DirectSpec& spec);
  static void append(kernel::Arguments& arguments, const Convolution& problem, DType index_dtype);

  /// The first tap of the result at `corner`, in this channel of its group.
  windows::Corner origin(const windows::Corner& corner, const Expr& channel) const;

  const DirectSpec& spec;
  windows::Images images;
  Expr top_padding, left_padding, channels;
  kernel::Divisor filters;
};

/// w as [channel, filter of any group, tap's row, tap's column].
Array direct_filters(const Convolution& problem, bool channels_last);

/// Adds up each of `sums` over the team and, where its filters `exist`, stores the total at its `place` in `parts`,
/// which is [part, filter of any group, channel, tap]. The whole workgroup calls this.
void store_part(const DirectSpec& spec, const windows::Images& parts, const kernel::Exprs& sums, const Expr& exists,
                const std::function<windows::Corner(const Expr& which)>& place);
void add_up_parts(const Array& parts, const Array& w);

}  // namespace warploom::ops::conv
