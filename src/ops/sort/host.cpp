// On cpu a radix sort's scattered accesses would be interpreted one by one, so Highway's vectorised quicksort orders
// the keys. A position in the low bits makes each key distinct, and so the sort stable.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>

#include "ops/sort/rows.hpp"
#include "runtime/choice.hpp"
#include "warploom/fuse.hpp"
#include "warploom/kernel/sort.hpp"

namespace warploom::ops::sorting {
namespace {

using namespace kernel;

#ifdef WARPLOOM_NO_VQSORT
/// For the WebAssembly build, which has only Highway's headers.
struct Sorter {
  template <class Key>
  void operator()(Key* keys, std::size_t count, hwy::SortAscending /*order*/) const {
    std::sort(keys, keys + count, [](const Key& a, const Key& b) { return a < b; });
  }
};
#else
using Sorter = hwy::Sorter;
#endif

template <class Key>
void sort_keys(const Array& keys) {
  const Sorter sorter;
  auto* const data = static_cast<Key*>(keys.data_ptr());
  const std::int64_t length = keys.shape(1);
  for (std::int64_t first = 0; first < keys.size(); first += length) sorter(data + first, length, hwy::SortAscending());
}

void pack(std::int64_t key, std::int64_t position, std::int64_t& entry) { entry = key * (1LL << 32) + position; }
void pack(std::int64_t key, std::int64_t position, hwy::uint128_t& entry) {
  entry.hi = static_cast<std::uint64_t>(key) ^ (1ULL << 63);
  entry.lo = static_cast<std::uint64_t>(position);
}
std::int64_t position_in(std::int64_t entry) { return entry & 0xffffffff; }
std::int64_t position_in(const hwy::uint128_t& entry) { return static_cast<std::int64_t>(entry.lo); }

/// Replaces the int64 keys of each row by the positions that sort them.
template <class Entry>
void sort_positions(const Array& keys) {
  const Sorter sorter;
  const std::int64_t length = keys.shape(1);
  std::vector<Entry> entries(length);
  for (std::int64_t first = 0; first < keys.size(); first += length) {
    std::int64_t* const row = static_cast<std::int64_t*>(keys.data_ptr()) + first;
    for (std::int64_t i = 0; i < length; ++i) pack(row[i], i, entries[i]);
    sorter(entries.data(), entries.size(), hwy::SortAscending());
    for (std::int64_t i = 0; i < length; ++i) row[i] = position_in(entries[i]);
  }
}

/// Those that stand for positions are widened, so that the positions can take their place.
template <Zeros Order>
void write_keys(const Array& keys, const Array& x, int flip) {
  static const auto* const encode = new auto(fuse(
      [](const Expr& value, const Expr& bits) {
        const Expr key = sort_key(value, Order) ^ cast(bits, sort_key_dtype(value.dtype()));
        return Order == Zeros::equal ? cast(key, int64) : key;
      },
      "sort_keys"));
  encode->into({keys}, x, flip);
}

}  // namespace

void sort_on_host(const Sorting& sorting) {
  const Array &x = sorting.x, &result = sorting.result;
  const int flip = sorting.descending ? -1 : 0;
  const bool is_wide = sort_key_dtype(x.dtype()) == int64;
  if (sorting.gives_positions) {
    const Array keys = result.dtype() == int64 ? result : empty_like(x, {int64});
    write_keys<Zeros::equal>(keys, x, flip);
    const auto sort = is_wide || x.shape(1) >> 32 != 0 ? sort_positions<hwy::uint128_t> : sort_positions<std::int64_t>;
    runtime::launch_on_host("vqsort", [sort, keys] { sort(keys); });
    if (result.dtype() != int64) result.assign(keys);
    return;
  }
  static const auto* const to_values = new auto(fuse(
      [](const Expr& key, const Expr& bits, const Expr& like) {
        return cast(value_of_key(key ^ cast(bits, key.dtype()), like.dtype()), like.dtype());
      },
      "sorted_values"));
  const Array keys = empty_like(x, {sort_key_dtype(x.dtype())});
  write_keys<Zeros::distinct>(keys, x, flip);
  const auto sort = is_wide ? sort_keys<std::int64_t> : sort_keys<std::int32_t>;
  runtime::launch_on_host("vqsort", [sort, keys] { sort(keys); });
  to_values->into({result}, keys, flip, x.slice(0, 0, 1).slice(1, 0, 1));
}

}  // namespace warploom::ops::sorting
