#include <algorithm>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/reduce/reducers.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/indexing.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/reduce.hpp"

namespace warploom::added {
namespace {

using namespace kernel;

constexpr int threads = 256, items = 64;
/// Up to this many bins are counted in shared memory first, where threads seldom wait for each other.
constexpr int shared_bins = 2048;

struct CountSpec {
  DType dtype, bin_dtype;
  bool counts_in_shared;
  auto operator<=>(const CountSpec&) const = default;
};

void count_kernel(const CountSpec& spec) {
  set_workgroup_size(threads);
  const Buffer x = input("x", spec.dtype, {.streaming = true}), counts = output("counts", int32);
  const Expr size = scalar("size", int32), bins = scalar("bins", spec.bin_dtype);
  const auto count_into = [&](const Memory& histogram) {
    const Expr first = group_id() * (threads * items);
    for (auto i : loop(first + local_id(), min(first + threads * items, size), threads, {.unroll = 8})) {
      histogram.atomic(Atomic::add, cast(x[i], spec.bin_dtype), 1);
    }
  };
  if (!spec.counts_in_shared) return count_into(counts);
  const Shared<int> histogram(shared_bins, {.name = "histogram"});
  for (auto bin : loop(local_id(), bins, threads)) histogram.store(bin, 0);
  barrier();
  count_into(histogram);
  barrier();
  for (auto bin : loop(local_id(), bins, threads)) {
    const Expr count = histogram[bin];
    when(count != 0, [&] { counts.atomic(Atomic::add, bin, count); });
  }
}

std::int64_t bins_needed(const Array& x) {
  if (x.size() == 0) return 0;
  if (x.device().info().offline) return 1;
  const std::vector<std::int64_t> ends = stack({min(x), max(x)}).to_vector<std::int64_t>();
  require(ends[0] >= 0 || is_unsigned(x.dtype()), "bincount: x must not be negative; it holds {}", ends[0]);
  require(ends[1] >> 58 == 0, "bincount: x holds {}, and no array has that many bins",
          static_cast<std::uint64_t>(ends[1]));
  return ends[1] + 1;
}

}  // namespace

Array bincount(const Array& x, const BincountOptions& options) {
  const Array& weights = options.weights;
  const runtime::OpEntry entry("bincount", x, weights, options.minlength);
  if (entry) return entry.result();
  const Device device = ops::common_device("bincount", {x, weights});
  require(x.ndim() == 1 && !is_inexact(x.dtype()), "bincount: x must be integers along one axis; got {} {}", x.dtype(),
          x.shape());
  require(options.minlength >= 0, "bincount: minlength must not be negative; got {}", options.minlength);
  const Array indices = x.dtype() == bool_ ? x.astype(uint8) : x;
  const std::int64_t bins = std::max(bins_needed(indices), options.minlength);
  if (weights.defined()) {
    require(weights.shape() == x.shape(), "bincount: the weights are {}, but x is {}", weights.shape(), x.shape());
    const DType dtype = ops::reduce::reducer(ops::reduce::Kind::sum).result_dtype(weights.dtype());
    const Array sums = zeros({bins}, {dtype, device});
    return index_add(sums, indices, weights, {.out = sums});
  }
  Array total = zeros({bins}, {int64, device});
  // Atomics count in 32 bits.
  constexpr std::int64_t batch = 1 << 30;
  for (std::int64_t first = 0; first < x.size(); first += batch) {
    const Array part = ops::contiguous(indices.slice(0, first, first + batch)), counts = zeros({bins}, {int32, device});
    Kernel("bincount", count_kernel)
        .launch(device, {part.dtype(), ops::index_dtype({counts}), bins <= shared_bins},
                ceil_div(part.size(), std::int64_t{threads} * items), {part, counts, part.size(), bins});
    total += counts;
  }
  return total;
}

}  // namespace warploom::added
