#pragma once

#include "warploom/array.hpp"

namespace warploom::ops::conv {

struct Repacking {
  /// The lengths of the last two axes in the copy. Their product fills a multiple of 16 bytes.
  std::int64_t places = 0;
  std::int64_t channels = 0;
  /// Places before the first of x.
  std::int64_t lead = 0;
  /// Makes three planes of bfloat16 of each float32, as `matrix::Packing` does.
  bool split = false;
};

/// A row-major copy of x, [a, b, c, place, channel], cut or padded with zeros on its last two axes. The planes of a
/// split one follow each other on the first axis: plane p of a is at p * x.shape(0) + a.
Array repack(const Array& x, const Repacking& repacking);

}  // namespace warploom::ops::conv
