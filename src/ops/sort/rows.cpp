#include "ops/sort/rows.hpp"

#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/sort.hpp"

namespace warploom::ops::sorting {
namespace {

using namespace kernel;

struct RankSpec {
  DType dtype, result_dtype, index_dtype;
  bool gives_positions, descending;
  auto operator<=>(const RankSpec&) const = default;
};

/// A thread counts the elements of its row that go before its own.
void rank_kernel(const RankSpec& spec) {
  const Buffer x = input("x", spec.dtype);
  const Buffer out = output("out", spec.result_dtype);
  const Expr size = scalar("size", spec.index_dtype);
  const Divisor length("length", spec.index_dtype);
  const auto key_of = [&](const Expr& value) {
    const Expr key = sort_key(value, spec.gives_positions ? Zeros::equal : Zeros::distinct);
    return spec.descending ? ~key : key;
  };
  const Expr own = global_id(spec.index_dtype);
  when(own < size, [&] {
    const Expr position = length.divide(own).remainder, first = own - position;
    const Expr value = x[own], key = key_of(value);
    const Var<int> rank(0, "rank");
    for (auto other : loop(0, length.value(), 1, {.unroll = 4})) {
      const Expr other_key = key_of(x[first + other]);
      rank += cast((other_key < key) | ((other_key == key) & (other < position)), int32);
    }
    out.store(first + rank, spec.gives_positions ? position : value);
  });
}

void sort_by_counting(const Sorting& sorting) {
  const Array& x = sorting.x;
  const RankSpec spec{x.dtype(), sorting.result.dtype(), index_dtype({x}), sorting.gives_positions, sorting.descending};
  Arguments arguments{x, sorting.result, x.size()};
  Divisor::append(arguments, x.shape(1), spec.index_dtype);
  Kernel("sort_ranks", rank_kernel).launch(x.device(), spec, ceil_div(x.size(), 256), arguments);
}

constexpr runtime::Variant<Sorting> variants[] = {
    {"host", [](const Sorting&, const DeviceInfo& device) { return device.capabilities.host_memory; }, sort_on_host,
     [](const Sorting& sorting, const DeviceInfo& device) {
       return device.vector_bytes == 0 && sorting.x.shape(1) > 4;
     }},
    {"counting", [](const Sorting& sorting, const DeviceInfo&) { return sorting.x.shape(1) <= 256; }, sort_by_counting,
     [](const Sorting& sorting, const DeviceInfo&) { return sorting.x.shape(1) <= 80; }},
    {"tiles", [](const Sorting& sorting, const DeviceInfo&) { return sorting.x.shape(1) <= longest_tile(sorting); },
     sort_in_tiles},
    {"passes", [](const Sorting&, const DeviceInfo&) { return true; }, sort_in_passes}};

}  // namespace

void sort_rows(const Sorting& sorting) { runtime::dispatch("sort", sorting.x.device(), variants, sorting); }

}  // namespace warploom::ops::sorting
