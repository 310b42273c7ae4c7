#include "blocks/sm90/instructions.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/select/network.hpp"
#include "ops/search/select/select.hpp"
#include "runtime/choice.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/search.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

using namespace kernel;
using namespace ops::search;

struct GatherSpec {
  DType dtype;
  DType index_dtype;
  auto operator<=>(const GatherSpec&) const = default;
};

/// Keys do not tell the zeros or the NaNs apart, so the values are read again.
void gather_kernel(const GatherSpec& spec) {
  const Buffer x = input("x", spec.dtype);
  const Buffer chosen = input("chosen", spec.index_dtype);
  const Buffer values = output("values", spec.dtype);
  const Buffer indices = output("indices", int64);
  const Expr row_stride = scalar("row_stride", spec.index_dtype);
  const Expr stride = scalar("stride", spec.index_dtype);
  const Expr k = scalar("k", spec.index_dtype);
  const Expr count = scalar("count", spec.index_dtype);
  sm90::await_earlier_kernels();
  const Expr position = global_id(spec.index_dtype);
  when(position < count, [&] {
    const Expr index = chosen[position];
    values.store(position, x[position / k * row_stride + index * stride]);
    indices.store(position, index);
  });
}

struct Selection {
  /// [rows, length].
  Array x;
  std::int64_t k;
  bool largest;
  Array values, indices;
};

void select_and_gather(const Selection& selection) {
  const auto& [x, k, largest, values, indices] = selection;
  const std::int64_t rows = x.shape(0);
  const DType index_dtype = ops::index_dtype({x, indices});
  const auto best = Ranking::allocate({rows, k}, key_dtype(x.dtype()), index_dtype, x.device());
  select_values(x, largest, best);
  Kernel("topk_gather", gather_kernel)
      .launch(x.device(), {x.dtype(), index_dtype}, ceil_div(values.size(), 256),
              {x, best.indices, values, indices, rows == 1 ? 0 : x.stride(0), x.shape(1) == 1 ? 0 : x.stride(1), k,
               values.size()});
}

constexpr runtime::Variant<Selection> variants[] = {
    {"network", [](const Selection& selection, const DeviceInfo&) { return network_accepts(selection.x, selection.k); },
     [](const Selection& selection) {
       const auto& [x, k, largest, values, indices] = selection;
       topk_by_network(x, largest, reshape(values, {-1, k}), reshape(indices, {-1, k}));
     },
     [](const Selection& selection, const DeviceInfo&) { return network_suits(selection.x, selection.k); }},
    {"lists", [](const Selection&, const DeviceInfo&) { return true; }, select_and_gather}};

}  // namespace

Topk topk(const Array& x, std::int64_t k, const TopkOptions& options) {
  const runtime::OpEntry entry("topk", x, k, options.axis, options.largest);
  if (entry) return {entry.result(0), entry.result(1)};
  require(x.ndim() > 0, "topk: x must have an axis; got the shape {}", x.shape());
  const int axis = normalize_axis("topk", options.axis, x.ndim());
  const std::int64_t length = x.shape(axis);
  require(k >= 0 && k <= length, "topk: k must be from 0 to the axis's length, {}; got {}", length, k);
  require(!is_complex(x.dtype()), "topk: complex numbers have no order; got {}", x.dtype());
  const Device device = x.device();
  ops::require_arithmetic("topk", device, x.dtype());

  const Array moved = moveaxis(x, axis, -1);
  Shape shape = moved.shape();
  shape[shape.size() - 1] = k;
  const Array values = empty(shape, {x.dtype(), device});
  const Array indices = empty(shape, {int64, device});
  if (values.size() > 0) {
    runtime::dispatch("topk", device, variants,
                      Selection{reshape(moved, {-1, length}), k, options.largest, values, indices});
  }
  return {moveaxis(values, -1, axis), moveaxis(indices, -1, axis)};
}

}  // namespace warploom
