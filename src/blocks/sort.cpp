#include "warploom/kernel/sort.hpp"

#include <algorithm>
#include <limits>

#include "blocks/math/floats.hpp"
#include "core/require.hpp"
#include "warploom/kernel/collectives.hpp"

namespace warploom::kernel {
namespace {

/// A word holds two counts of 16 bits: those of a digit, and of the digit that is greater by this number.
constexpr int counter_words = (1 << TileSorter::digit_bits) / 2;

std::int64_t greatest_key(DType dtype) {
  return dtype == int32 ? std::numeric_limits<std::int32_t>::max() : std::numeric_limits<std::int64_t>::max();
}

bool fills_its_key(DType dtype) { return is_unsigned(dtype) && itemsize(dtype) >= 4; }

}  // namespace

DType sort_key_dtype(DType dtype) { return itemsize(dtype) == 8 ? int64 : int32; }

Expr sort_key(const Expr& value, Zeros zeros) {
  require(!is_complex(value.dtype()), "sort_key: complex numbers have no order; got {}", value.dtype());
  const DType dtype = sort_key_dtype(value.dtype());
  const std::int64_t greatest = greatest_key(dtype);
  if (fills_its_key(value.dtype())) return bitcast(value, dtype) ^ ~greatest;
  if (!is_floating(value.dtype())) return cast(value, dtype);
  const Expr bits = bitcast(widen(value), dtype);
  const Expr of_negative = zeros == Zeros::equal ? -(bits & greatest) : bits ^ greatest;
  return select(math::is_nan(widen(value)), greatest, select(bits < 0, of_negative, bits));
}

Expr value_of_key(const Expr& key, DType dtype) {
  const std::int64_t greatest = greatest_key(key.dtype());
  if (fills_its_key(dtype)) return bitcast(key ^ ~greatest, dtype);
  if (!is_floating(dtype)) return dtype == bool_ ? key != 0 : key;
  return bitcast(select(key < 0, key ^ greatest, key), compute_dtype(dtype));
}

TileSorter::TileSorter(int items) : items_(items) {
  require(items > 0 && items < (1 << 15) / workgroup_size(), "TileSorter: a tile has under 2^15 elements; got {} x {}",
          workgroup_size(), items);
  memory_ = shared_memory(int32, std::max(items, counter_words) * workgroup_size(), {.name = "tile"});
}

Exprs TileSorter::positions(Arrangement arrangement) const {
  Exprs result;
  for (int item = 0; item < items_; ++item) {
    result.push_back(arrangement == Arrangement::blocked ? local_id() * items_ + item
                                                         : local_id() + item * workgroup_size());
  }
  return result;
}

Exprs TileSorter::ranks(const Exprs& keys, const Expr& shift) const {
  const auto counter = [](const Expr& word) { return word * workgroup_size() + local_id(); };
  for (int word = 0; word < counter_words; ++word) memory_.store(counter(word), 0);
  Exprs counters, halves, earlier;
  for (const Expr& key : keys) {
    const Expr digit = cast(key >> shift, int32);
    counters.push_back(counter(digit & (counter_words - 1)));
    halves.push_back((digit << 1) & 16);
    earlier.push_back(memory_.load(counters.back()));
    memory_.store(counters.back(), earlier.back() + (constant(1, int32) << halves.back()));
  }
  barrier();

  Exprs counts = memory_.load_vector(local_id() * counter_words, counter_words);
  const Scan scan = workgroup_exclusive_sum(tree_reduce(counts, std::plus<>()));
  Expr before = scan.before + (scan.total << 16);
  for (Expr& count : counts) {
    const Expr after = before + count;
    count = before;
    before = after;
  }
  memory_.store_vector(local_id() * counter_words, counts);
  barrier();

  Exprs places;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    places.push_back(((memory_.load(counters[i]) + earlier[i]) >> halves[i]) & 0xffff);
  }
  barrier();
  return places;
}

Exprs TileSorter::exchange(const Exprs& values, const Exprs& places, Arrangement arrangement) const {
  require(std::ssize(values) == items_ && std::ssize(places) == items_,
          "TileSorter: each thread has {} values and places; got {} and {}", items_, values.size(), places.size());
  const auto move_word = [&](int shift) {
    for (int i = 0; i < items_; ++i) memory_.store(places[i], cast(values[i] >> shift, int32));
    barrier();
    Exprs words = positions(arrangement);
    for (Expr& word : words) word = memory_.load(word);
    barrier();
    return words;
  };
  Exprs moved = move_word(0);
  if (values[0].dtype() != int64) return moved;
  const Exprs high = move_word(32);
  for (int i = 0; i < items_; ++i) moved[i] = (cast(high[i], int64) << 32) | cast(bitcast(moved[i], uint32), int64);
  return moved;
}

}  // namespace warploom::kernel
