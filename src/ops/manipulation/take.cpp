#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/layout.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

// Elements move as raw words, so every dtype of one size shares a kernel, and contiguous rows move 16 bytes at a time.
namespace warploom {
namespace {

using namespace kernel;

struct TakeSpec {
  DType word = uint32;
  /// Neighbouring words that one thread moves.
  int words = 1;
  DType indices = int32;
  DType index_dtype = int32;
  int rank_class = 1;
  int threads = 256;
  auto operator<=>(const TakeSpec&) const = default;
};

void take_kernel(const TakeSpec& spec) {
  set_workgroup_size(spec.threads);
  const Buffer x = input("x", spec.word);
  const Buffer indices = input("indices", spec.indices);
  const Buffer out = output("out", spec.word);
  const Buffer fault = output("fault", int32);
  const Expr size = scalar("size", spec.index_dtype);
  const Expr length = scalar("length", spec.index_dtype);
  const Expr stride = scalar("stride", spec.index_dtype);
  const ops::Indexer indexer("out", spec.rank_class, 2, spec.index_dtype);

  const Expr position = global_id(spec.index_dtype);
  when(position < size, [&] {
    const Exprs offsets = indexer.offsets(position);
    const bool fits_int32 = spec.indices != int64 && spec.indices != uint32;
    const Expr given = cast(indices[offsets[1]], fits_int32 ? spec.index_dtype : int64);
    const Expr index = select(given < 0, given + length, given);
    when((index >= 0) & (index < length), [&] {
      const Expr source = offsets[0] + cast(index, spec.index_dtype) * stride;
      out.store_vector(position * spec.words, x.load_vector(source, spec.words));
    }).otherwise([&] {
      out.store_vector(position * spec.words, Exprs(spec.words, constant(0, spec.word)));
      fault.store(0, 1);
    });
  });
}

struct Walk {
  /// Over the result, in runs of `run_bytes`: x's strides in bytes, and those of the indices.
  ops::Layout layout;
  int run_bytes;
};

Walk plan_walk(const Array& x, const Array& indices, int axis, const Shape& shape, std::int64_t stride_bytes) {
  const int element = itemsize(x.dtype());
  ops::Layout layout = {shape, {Strides::filled(shape.size(), 0), Strides::filled(shape.size(), 0)}};
  for (int i = 0; i < x.ndim(); ++i) {
    if (i != axis && x.shape(i) > 1) layout.strides[0][i < axis ? i : i + indices.ndim() - 1] = x.stride(i) * element;
  }
  for (int i = 0; i < indices.ndim(); ++i) layout.strides[1][axis + i] = indices.stride(i);
  layout.merge_axes();

  const int last = layout.shape.size() - 1;
  if (layout.strides[0][last] != element || layout.strides[1][last] != 0) return {layout, element};
  std::int64_t misalignment = runtime::alignment(x) | stride_bytes | layout.shape[last] * element;
  for (int i = 0; i < last; ++i) misalignment |= layout.strides[0][i];
  misalignment |= std::max(x.device().info().vector_bytes, 4);
  const int run_bytes = std::max(element, static_cast<int>(misalignment & -misalignment));
  layout.shape[last] /= run_bytes / element;
  layout.strides[0][last] = run_bytes;
  return {layout, run_bytes};
}

void gather(const Array& x, const Array& indices, int axis, const Array& out) {
  const Device device = x.device();
  const std::int64_t stride_bytes = x.shape(axis) > 1 ? x.stride(axis) * itemsize(x.dtype()) : 0;
  auto [layout, run_bytes] = plan_walk(x, indices, axis, out.shape(), stride_bytes);
  const DType word = run_bytes >= 4 ? uint32 : run_bytes == 2 ? int16 : uint8;
  for (std::int64_t& stride : layout.strides[0]) stride /= itemsize(word);

  constexpr std::int64_t int32_reach = (std::int64_t{1} << 31) - (1 << 24);
  const bool small = std::max(x.view().end - x.view().begin, out.nbytes()) / itemsize(word) < int32_reach;
  const TakeSpec spec = {
      .word = word,
      .words = run_bytes / itemsize(word),
      .indices = indices.dtype(),
      .index_dtype = small ? ops::index_dtype({x, indices}) : int64,
      .rank_class = layout.rank_class(),
      .threads = std::min(device.info().vector_bytes == 0 ? 1024 : 256, device.info().max_workgroup_size)};
  const std::int64_t size = out.nbytes() / run_bytes;
  const Array fault = runtime::fault_flag(device, "take: an index was out of range for its axis");
  Arguments arguments = {x, indices, out, fault, size, x.shape(axis), stride_bytes / itemsize(word)};
  ops::Indexer::append(arguments, layout, spec.rank_class, spec.index_dtype);
  Kernel("take", take_kernel).launch(device, spec, ceil_div(size, spec.threads), arguments);
}

}  // namespace

Array take(const Array& x, const Array& indices, const TakeOptions& options) {
  const runtime::OpEntry entry("take", x, indices, options.axis, options.out);
  if (entry) return entry.result();
  const Device device = ops::common_device("take", {x, indices});
  require(is_integer(indices.dtype()), "take: the indices must be integers, not {}", indices.dtype());
  const int axis = options.axis ? normalize_axis("take", *options.axis, x.ndim()) : 0;
  Array source = options.axis ? x : reshape(x, {x.size()});
  require(source.ndim() - 1 + indices.ndim() <= max_ndim,
          "take: x is {} and the indices are {}; the result may have only {} axes", x.shape(), indices.shape(),
          max_ndim);
  require(source.shape(axis) > 0 || indices.size() == 0, "take: x is {}, and nothing can be taken from an empty axis",
          x.shape());
  Shape shape = source.shape();
  shape.erase(axis);
  for (int i = 0; i < indices.ndim(); ++i) shape.insert(axis + i, indices.shape(i));

  const ops::Output result("take", options.out, shape, x.dtype(), device, {source, indices},
                           ops::Output::Layout::row_major);
  // A borrowed complex array may be aligned only as its parts are.
  if (runtime::alignment(source) < itemsize(source.dtype())) source = copy(source);
  if (result.array().size() > 0) gather(source, indices, axis, result.array());
  return result.finish();
}

}  // namespace warploom
