#include "warploom/kernel/scan.hpp"

#include <algorithm>
#include <bit>

#include "core/require.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel {
namespace {

constexpr int run = 4;

}  // namespace

TileScan::TileScan(int team, int items) : team_(team), items_(items) {
  require(team > 0 && items >= run && std::has_single_bit(static_cast<unsigned>(team * items)),
          "TileScan: the team and the items must be powers of two, with 4 items or more; got {} and {}", team, items);
  const int width = target().subgroup_width;
  lanes_ = width > 0 && workgroup_size() % width == 0 ? std::min(team, width) : 1;
}

Expr TileScan::position(int item) const {
  const Expr member = Team{team_}.member();
  const Expr first = lanes_ == 1 ? member * items_ : (member & -lanes_) * items_ + (member & (lanes_ - 1)) * run;
  return first + (item / run * run * lanes_ + item % run);
}

Exprs TileScan::load(const Memory& memory, const Place& place) const {
  const Vars values = make_vars(items_, constant(0, memory.dtype()), "item");
  const auto offset = [&](int item) { return place.start + position(item) * place.stride; };
  when(place.count >= length(), [&] {
    const int width = place.is_aligned ? run : 1;
    for (int item = 0; item < items_; item += width) {
      const Exprs loaded = memory.load_vector(offset(item), width);
      for (int i = 0; i < width; ++i) values[item + i] = loaded[i];
    }
  }).otherwise([&] {
    for (int item = 0; item < items_; ++item) {
      when(position(item) < place.count, [&] { values[item] = memory.load(offset(item)); });
    }
  });
  return read(values);
}

void TileScan::store(const Memory& memory, const Place& place, const Exprs& values) const {
  const auto offset = [&](int item) { return place.start + position(item) * place.stride; };
  const int width = place.is_aligned ? run : 1;
  const auto store_run = [&](int first) {
    for (int item = first; item < first + run; item += width) {
      memory.store_vector(offset(item), std::span(values).subspan(item, width));
    }
  };
  when(place.count >= length(), [&] {
    for (int first = 0; first < items_; first += run) store_run(first);
  }).otherwise([&] {
    for (int first = 0; first < items_; first += run) {
      when(position(first + run - 1) < place.count, [&] { store_run(first); }).otherwise([&] {
        for (int item = first; item < first + run - 1; ++item) {
          when(position(item) < place.count, [&] { memory.store(offset(item), values[item]); });
        }
      });
    }
  });
}

TileScan::Result TileScan::inclusive_scan(const Exprs& values, const Expr& identity, const Combine& combine) const {
  require(std::ssize(values) == items_, "TileScan: each thread has {} values; got {}", items_, values.size());
  Result result;
  for (int item = 0; item < items_; ++item) {
    result.running.push_back(item % run == 0 ? widen(values[item]) : combine(result.running.back(), values[item]));
  }
  const Expr nothing = cast(identity, result.running[0].dtype());
  const auto put_before = [&](const Expr& before, int first, int last) {
    for (int item = first; item < last; ++item) result.running[item] = combine(before, result.running[item]);
  };
  for (int first = 0; first < items_; first += run) {
    const Scan across = team_exclusive_scan(lanes_, result.running[first + run - 1], nothing, combine);
    if (lanes_ > 1) put_before(across.before, first, first + run);
    if (first > 0) put_before(result.total, first, first + run);
    result.total = first > 0 ? combine(result.total, across.total) : across.total;
  }
  if (team_ == lanes_) return result;
  // A subgroup's total enters at its last lane, and so comes before the later subgroups alone.
  const Expr entering = select((local_id() & (lanes_ - 1)) == lanes_ - 1, result.total, nothing);
  const Scan across = team_exclusive_scan(team_, entering, nothing, combine);
  put_before(across.before, 0, items_);
  result.total = across.total;
  return result;
}

}  // namespace warploom::kernel
