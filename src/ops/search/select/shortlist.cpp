#include "ops/search/select/shortlist.hpp"

#include <algorithm>
#include <bit>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"

namespace warploom::ops::search {
namespace {

/// For each barrier that can be skipped, PoCL compiles the rest of the kernel twice, so a handful take it minutes.
/// Devices without subgroups, where such compilers are found, get idle barriers instead.
bool skips_barriers() { return target().subgroup_width > 0; }

/// Runs `body` until it returns true.
void repeat_until(const std::function<Expr()>& body) {
  loop_while([] { return constant(true, bool_); }, [&] { break_if(body()); });
}

}  // namespace

void for_rounds(const Expr& first, const Expr& limit, int step, const std::function<void(const Expr&)>& body) {
  if (skips_barriers()) {
    for (auto round : loop(first, limit, step, {.unroll = 1})) body(round);
    return;
  }
  const Var<int> round(first, "round");
  repeat_until([&] {
    body(round);
    round += step;
    return round >= limit;
  });
}

std::int64_t greatest(DType dtype) { return dtype == int32 ? INT32_MAX : INT64_MAX; }

Entry no_entry(DType key_dtype, DType index_dtype) {
  return {constant(greatest(key_dtype), key_dtype), constant(greatest(index_dtype), index_dtype)};
}

Expr precedes(const Entry& a, const Entry& b) { return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index)); }

Entry better_of(const Entry& a, const Entry& b) {
  const Expr first = precedes(a, b);
  return {select(first, a.key, b.key), select(first, a.index, b.index)};
}

void swap_if(const Expr& condition, Entry& a, Entry& b) {
  const Entry second{select(condition, a.key, b.key), select(condition, a.index, b.index)};
  a = {select(condition, b.key, a.key), select(condition, b.index, a.index)};
  b = second;
}

Expr to_ordered(const Expr& x) {
  const DType integer = x.dtype() == float64 ? int64 : int32;
  const Expr bits = bitcast(x, integer);
  return select(bits < 0, -(bits & greatest(integer)), bits);
}

Expr from_ordered(const Expr& key) {
  return bitcast(select(key < 0, -key | ~greatest(key.dtype()), key), key.dtype() == int64 ? float64 : float32);
}

int Shortlist::longest(const DeviceInfo& device) { return device.max_shared_bytes >= (48 << 10) ? 1024 : 256; }

int Shortlist::capacity_for(const DeviceInfo& device, std::int64_t k, int offers) {
  // With no more room than that, a list whose bar stands would be sorted for every entry that passes it.
  const std::int64_t slack = device.max_shared_bytes >= (96 << 10) ? k / 2 : 0;
  return std::max(power_of_two_up_to(k + slack + offers), 512);
}

int Shortlist::sort_iterations(int capacity, int threads) {
  const int levels = std::countr_zero(static_cast<unsigned>(capacity));
  return levels * (levels + 3) / 2 * (2 + static_cast<int>(ceil_div(capacity / 2, threads)));
}

Shortlist::Shortlist(DType key_dtype, DType index_dtype, int capacity, const Expr& k)
    : capacity_(capacity),
      k_(k),
      none_(no_entry(key_dtype, index_dtype)),
      keys_(shared_memory(key_dtype, capacity, {.name = "listed_keys"})),
      indices_(shared_memory(index_dtype, capacity, {.name = "listed_indices"})),
      count_(shared_memory(int32, 1, {.name = "listed"})),
      most_(constant(0, int32), "most_listed"),
      bar_key_(none_.key, "bar_key"),
      bar_index_(none_.index, "bar_index") {
  set_count(0);
}

/// Spreads the network's groups of four over the banks. The slot of a ^ b is the slot of a ^ the slot of b.
Expr Shortlist::slot_of(const Expr& position) { return position ^ ((position >> 2) & 31); }

void Shortlist::put_in_slot(const Expr& slot, const Entry& entry) const {
  keys_.store(slot, entry.key);
  indices_.store(slot, entry.index);
}

void Shortlist::set_count(const Expr& count) const {
  when(local_id() == 0, [&] { count_.store(0, count); });
  most_ = count;
  barrier();
}

Expr Shortlist::count() const {
  barrier();
  const Expr count = assume_uniform(count_.load(0));
  barrier();
  return count;
}

void Shortlist::clear() const {
  bar_key_ = none_.key;
  bar_index_ = none_.index;
  set_count(0);
}

void Shortlist::aim(const Entry& sample) const {
  // A few samples for each of the k set almost as high a bar, and are sooner sorted.
  Entry best = sample;
  Expr others = constant(0, int32);
  for (int gap = 1; gap < target().subgroup_width && workgroup_size() >= 64 * gap; gap *= 2) {
    const Expr joins = workgroup_size() / (2 * gap) >= 3 * k_;
    const Entry joined = better_of(best, {shuffle_xor(best.key, gap), shuffle_xor(best.index, gap)});
    best = {select(joins, joined.key, best.key), select(joins, joined.index, best.index)};
    others = select(joins, 2 * gap - 1, others);
  }
  offer((local_id() & others) == 0, best);
  sort();
  // The kth sample must pass when it is offered again.
  bar_index_ = bar_index_ + cast(bar_index_ != none_.index, none_.index.dtype());
  set_count(0);
}

void Shortlist::make_room(int offers) const {
  if (skips_barriers()) {
    when(most_ > capacity_ - offers, [&] {
      most_ = count();
      when(most_ > capacity_ - offers, [&] { sort_counted(most_, true); });
    });
  } else {
    const Expr listed = count();
    sort_counted(listed, listed > capacity_ - offers);
  }
  most_ += offers;
}

void Shortlist::offer(const Expr& condition, const Entry& entry) const {
  when(condition & precedes(entry, bar()), [&] { put(count_.atomic(Atomic::add, 0, 1), entry); });
}

void Shortlist::sort_if(const Expr& condition) const {
  if (!skips_barriers()) return sort_counted(count(), condition);
  when(condition, [&] { sort_counted(count(), true); });
}

// A thread for each entry, which counts those that precede it. That takes more work than the network, but fewer steps.
void Shortlist::sort_by_counting(const Expr& listed) const {
  const Entry own = at(local_id() & (capacity_ - 1));
  const Var<int> rank(0, "rank");
  for (auto position : loop(0, select(local_id() < listed, listed, 0), 1, {.unroll = 4})) {
    rank += cast(precedes(at(position), own), int32);
  }
  barrier();
  when(local_id() < listed, [&] { put(rank, own); });
  barrier();
}

// Batcher's bitonic network, on the least power of two that holds the entries. A thread takes four of them, `gap`
// apart, through two of its steps.
void Shortlist::sort_by_network(const Expr& listed, const Expr& condition) const {
  const auto bit_width = [](const Expr& x) { return 32 - cast(count_leading_zeros(cast(x, uint32)), int32); };
  const Expr length = select(condition, constant(1, int32) << bit_width(max(listed, 4) - 1), 0);
  for (auto position : loop(listed + local_id(), length, workgroup_size(), {.unroll = 1})) put(position, none_);
  barrier();
  const Var<int> run(2, "run");
  const Var<int> step(1, "step");
  repeat_until([&] {
    const Expr gap = max(step >> 1, 1);
    const Expr gaps[] = {constant(0, int32), gap, 2 * gap, 3 * gap};
    for (auto quad : loop(local_id(), length >> 2, workgroup_size(), {.unroll = 1})) {
      const Expr first = quad + 3 * (quad & -gap);
      std::vector<Entry> entries;
      for (const Expr& offset : gaps) entries.push_back(in_slot(slot_of(first) ^ slot_of(offset)));
      const auto disordered = [&](int i, int j) {
        return precedes(entries[j], entries[i]) == (((first + gaps[i & 2]) & run) == 0);
      };
      for (const int i : {0, 1}) swap_if((step > 1) & disordered(i, i + 2), entries[i], entries[i + 2]);
      for (const int i : {0, 2}) swap_if(disordered(i, i + 1), entries[i], entries[i + 1]);
      for (int i = 0; i < 4; ++i) put_in_slot(slot_of(first) ^ slot_of(gaps[i]), entries[i]);
    }
    barrier();
    const Expr merged = step <= 2;
    step = select(merged, run, step >> 2);
    run = select(merged, 2 * run, run);
    return run > length;
  });
}

void Shortlist::sort_counted(const Expr& listed, const Expr& condition) const {
  if (skips_barriers()) {
    when(listed <= std::min(workgroup_size(), 128), [&] { sort_by_counting(listed); }).otherwise([&] {
      sort_by_network(listed, condition);
    });
  } else {
    sort_by_network(listed, condition);
  }
  when(condition & (listed >= k_), [&] {
    const Entry kth = at(k_ - 1);
    bar_key_ = kth.key;
    bar_index_ = kth.index;
  });
  set_count(select(condition, min(listed, k_), listed));
}

void Shortlist::store(const Buffer& keys, const Buffer& indices, const Expr& start, const Expr& width,
                      const Expr& first_index) const {
  sort();
  const Entry none = no_entry(keys.dtype(), indices.dtype());
  for (auto position : loop(local_id(), width, workgroup_size(), {.unroll = 1})) {
    const Expr place = start + cast(position, start.dtype());
    when(position < size(), [&] {
      const Entry entry = at(position);
      keys.store(place, entry.key);
      indices.store(place, cast(entry.index, indices.dtype()) + first_index);
    }).otherwise([&] {
      keys.store(place, none.key);
      indices.store(place, none.index);
    });
  }
}

}  // namespace warploom::ops::search
