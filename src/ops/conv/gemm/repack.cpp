#include "ops/conv/gemm/repack.hpp"

#include <cstdlib>

#include "blocks/matrix/packing.hpp"
#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/conv/gemm/unfolding.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"

namespace warploom::ops::conv {
namespace {

using namespace kernel;

constexpr int threads = 256;

/// A row is the last two axes, and each thread writes a chunk of 16 bytes in each plane.
struct RepackSpec {
  DType dtype;
  bool split;
  DType index_dtype = int32;
  /// The channels of a place, where a chunk may have parts of several places; else 0.
  int few_channels = 0;
  int vector = 1;
  /// Neighbouring threads take this many rows, so that they read 16 bytes together where the source is dense along
  /// them.
  int interleaved = 1;
  /// Neighbouring threads take neighbouring places, along which the source is dense.
  bool places_first = false;
  auto operator<=>(const RepackSpec&) const = default;

  DType packed_dtype() const { return split ? bfloat16 : dtype; }
  int chunk() const { return 16 / itemsize(packed_dtype()); }
};

void repack_kernel(const RepackSpec& spec) {
  set_workgroup_size(threads);
  const DType index = spec.index_dtype;
  const Tensor x("x", input("x", spec.dtype), index);
  const Buffer packed = output("packed", spec.packed_dtype());
  const Divisor chunks("chunks", index), b_length("b_length", index), c_length("c_length", index);
  const Divisor pitch("pitch", index), all_places("all_places", index);
  const Expr rows = scalar("rows", index), lead = scalar("lead", index);
  const Expr places = scalar("places", index), channels = scalar("channels", index);
  sm90::await_earlier_kernels();

  const Expr id = global_id(index);
  const Divisor::Result work = chunks.divide(id / spec.interleaved);
  const Expr row = work.quotient * spec.interleaved + (id & (spec.interleaved - 1));
  when(row < rows, [&] {
    const auto [ab, c] = c_length.divide(row);
    const auto [a, b] = b_length.divide(ab);
    const Expr start = x.offset(0, a) + x.offset(1, b) + x.offset(2, c);
    const Divisor::Result turned = all_places.divide(work.remainder);
    const Expr first = spec.places_first ? turned.remainder * pitch.value() + turned.quotient * spec.chunk()
                                         : work.remainder * spec.chunk();
    const Divisor::Result corner = pitch.divide(first);
    Exprs values;
    for (int i = 0; i < spec.chunk(); i += spec.vector) {
      Expr place = corner.quotient - lead;
      Expr channel = corner.remainder + i;
      if (spec.few_channels != 0) {
        place = place + channel / spec.few_channels;
        channel = channel % spec.few_channels;
      }
      const Expr inside = (place >= 0) & (place < places) & (channel < channels);
      const Expr source = select(inside, start + x.offset(3, place) + x.offset(4, channel), 0);
      for (const Expr& value : x.buffer().load_vector(source, spec.vector)) {
        values.push_back(select(inside, widen(value), 0));
      }
    }

    const int planes = spec.split ? matrix::split_planes : 1;
    for (int plane = 0; plane < planes; ++plane) {
      packed.store_vector((rows * plane + row) * chunks.value() * spec.chunk() + first, values);
      if (plane == planes - 1) break;
      for (Expr& rest : values) rest = rest - unpack_half(pack_halves(rest, rest, bfloat16), 0, bfloat16);
    }
  });
}

}  // namespace

Array repack(const Array& x, const Repacking& repacking) {
  RepackSpec spec{x.dtype(), repacking.split};
  const Array packed = empty({x.shape(0) * (spec.split ? matrix::split_planes : 1), x.shape(1), x.shape(2),
                              repacking.places, repacking.channels},
                             {spec.packed_dtype(), x.device()});
  if (packed.shape() == x.shape() && repacking.lead == 0) return copy(x, {packed});

  spec.index_dtype = index_dtype({x, packed});
  if (repacking.channels % spec.chunk() != 0) {
    spec.few_channels = static_cast<int>(repacking.channels);
  } else {
    spec.vector = vector_along(x, 4, 16 / itemsize(x.dtype()));
  }
  spec.places_first = spec.few_channels == 0 && x.shape(3) >= 8 && x.stride(3) == 1;
  if (!spec.places_first && x.shape(2) > 1 && std::abs(x.stride(2)) < std::abs(x.stride(4))) {
    spec.interleaved = runtime::choose("conv.interleaved", 16 / itemsize(x.dtype()), {2, 4, 8, 16});
  }

  const std::int64_t rows = x.shape(0) * x.shape(1) * x.shape(2);
  const std::int64_t chunks = repacking.places * repacking.channels / spec.chunk();
  Arguments arguments;
  Tensor::append(arguments, x);
  arguments.emplace_back(packed);
  for (const std::int64_t divisor : {chunks, x.shape(1), x.shape(2), repacking.channels, repacking.places}) {
    Divisor::append(arguments, divisor, spec.index_dtype);
  }
  arguments.insert(arguments.end(), {rows, repacking.lead, x.shape(3), x.shape(4)});
  Kernel("conv_repack", repack_kernel)
      .launch(x.device(), spec, ceil_div(round_up(rows, spec.interleaved) * chunks, threads), arguments);
  return packed;
}

}  // namespace warploom::ops::conv
