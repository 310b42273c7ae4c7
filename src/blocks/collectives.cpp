#include "warploom/kernel/collectives.hpp"

#include <algorithm>
#include <bit>

#include "blocks/packed_reduce.hpp"
#include "core/require.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/memory.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::kernel {
namespace {

/// How many values a thread combines between two barriers.
constexpr int fan_in = 4;

bool is_power_of_two(int n) { return std::has_single_bit(static_cast<unsigned>(n)); }

// For non-negative x. A compiler that cannot see the sign would spend instructions on it.
Expr quotient(const Expr& x, int n) {
  if (n == 1) return x;
  return is_power_of_two(n) ? x >> std::countr_zero(static_cast<unsigned>(n)) : x / n;
}
Expr modulo(const Expr& x, int n) { return is_power_of_two(n) ? x & (n - 1) : x % n; }

// Neither shuffles nor shared memory hold a bool.
Expr as_number(const Expr& x) { return x.dtype() == bool_ ? cast(x, int32) : x; }
Expr from_number(const Expr& x, DType dtype) { return dtype == bool_ ? x != 0 : x; }

Expr from_lane(const Expr& x, const Expr& lane) { return from_number(shuffle(as_number(x), lane), x.dtype()); }

Exprs widen_all(Exprs values) {
  for (Expr& value : values) value = widen(value);
  return values;
}

/// Shared memory for `length` tuples like `example`.
class Scratch {
 public:
  Scratch(const Exprs& example, int length) {
    for (const Expr& value : example) {
      dtypes_.push_back(value.dtype());
      memories_.push_back(shared_memory(as_number(value).dtype(), length, {.name = "partial"}));
    }
  }
  Exprs load(const Expr& slot) const {
    Exprs values;
    for (std::size_t i = 0; i < memories_.size(); ++i) {
      values.push_back(from_number(memories_[i].load(slot), dtypes_[i]));
    }
    return values;
  }
  void store(const Expr& slot, const Exprs& values) const {
    for (std::size_t i = 0; i < memories_.size(); ++i) memories_[i].store(slot, as_number(values[i]));
  }

 private:
  std::vector<DType> dtypes_;
  std::vector<Memory> memories_;
};

void check(Team team) {
  require(team.size > 0 && team.stride > 0 && workgroup_size() % (team.size * team.stride) == 0,
          "collective: a team of {} threads that are {} apart must divide the workgroup, which has {}", team.size,
          team.stride, workgroup_size());
}

/// The size of the runs of members that can meet by shuffles.
int members_in_subgroup(Team team) {
  const int width = target().subgroup_width;
  if (width == 0 || workgroup_size() % width != 0 || width % team.stride != 0) return 1;
  const int power_of_two_factor = team.size & -team.size;
  return std::min(power_of_two_factor, width / team.stride);
}

Exprs reduce_by_shuffles(Team team, Exprs values, const CombineAll& combine) {
  if (team.size == 1) return values;
  for (int gap = team.stride; gap < team.size * team.stride; gap *= 2) {
    Exprs others;
    for (const Expr& value : values) others.push_back(from_number(shuffle_xor(as_number(value), gap), value.dtype()));
    values = widen_all(combine(values, others));
  }
  return values;
}

/// Each lane of a butterfly rounds in its own order, so all take the first one's result.
Exprs from_first_member(Team team, Exprs values) {
  if (team.size == 1) return values;
  const Expr lane = local_id() & ((target().subgroup_width - 1) & ~((team.size - 1) * team.stride));
  for (Expr& value : values) value = from_lane(value, lane);
  return values;
}

Expr inclusive_scan_by_shuffles(int size, Expr value, const Combine& combine) {
  const int last_lane = target().subgroup_width - 1;
  for (int gap = 1; gap < size; gap *= 2) {
    const Expr earlier = from_lane(value, (local_id() - gap) & last_lane);
    value = select(modulo(local_id(), size) >= gap, combine(earlier, value), value);
  }
  return value;
}

CombineAll on_each(const Combine& combine) {
  return [&combine](const Exprs& a, const Exprs& b) {
    Exprs results;
    for (std::size_t i = 0; i < a.size(); ++i) results.push_back(combine(a[i], b[i]));
    return results;
  };
}

Expr plus(const Expr& a, const Expr& b) { return a + b; }

template <class T, class Combiner>
T reduce_range(std::span<const T> values, const Combiner& combine) {
  require(!values.empty(), "tree_reduce: needs at least one value");
  if (values.size() == 1) return values[0];
  const T first = reduce_range(values.first(values.size() / 2), combine);
  return combine(first, reduce_range(values.subspan(values.size() / 2), combine));
}

}  // namespace

Expr Team::member() const {
  if (size == 1) return constant(0, int32);
  const Expr position = quotient(local_id(), stride);
  return size * stride == workgroup_size() ? position : modulo(position, size);
}

Expr Team::index() const {
  if (size == workgroup_size()) return constant(0, int32);
  if (size == 1) return local_id();
  if (stride == 1) return quotient(local_id(), size);
  const Expr column = modulo(local_id(), stride);
  return size * stride == workgroup_size() ? column : quotient(local_id(), size * stride) * stride + column;
}

void reduce_packed(Team team, const Exprs& values, const CombineAll& combine,
                   const std::function<void(const Exprs&)>& use) {
  check(team);
  if (team.size == 1) return use(widen_all(values));
  Scratch from(widen_all(values), workgroup_size());
  from.store(local_id(), widen_all(values));
  for (int parts = team.size, threads = workgroup_size(); parts > 1;) {
    barrier();
    // Until the last level, at least a vector of neighbouring threads read neighbouring slots.
    const int count = parts <= 16 ? parts : std::min(16, parts / 8);
    parts /= count;
    threads /= count;
    const int run = parts * team.stride;
    const Scratch to = parts > 1 ? Scratch(widen_all(values), threads) : from;
    when(local_id() < threads, [&] {
      Expr first = run == threads ? local_id() : quotient(local_id(), run) * (run * count);
      if (run > 1 && run < threads) first = first + modulo(local_id(), run);
      std::vector<Exprs> loaded;
      for (int i = 0; i < count; ++i) loaded.push_back(from.load(first + i * run));
      const Exprs combined = widen_all(tree_reduce(loaded, combine));
      parts > 1 ? to.store(local_id(), combined) : use(combined);
    });
    from = to;
  }
  barrier();
}

Exprs team_reduce(Team team, const Exprs& values, const CombineAll& combine) {
  check(team);
  if (target().vector_bytes == 0 && team.size > 1 && is_power_of_two(team.size)) {
    const Scratch results(widen_all(values), workgroup_size() / team.size);
    reduce_packed(team, values, combine, [&](const Exprs& result) { results.store(local_id(), result); });
    return results.load(team.index());
  }
  const Team near{members_in_subgroup(team), team.stride};
  const Exprs partial = reduce_by_shuffles(near, widen_all(values), combine);
  int parts = team.size / near.size;
  if (parts == 1) return from_first_member(near, partial);

  // The scratch is laid out like the workgroup, with one slot for each run of `near.size` members.
  const Scratch scratch(partial, workgroup_size() / near.size);
  const Expr member = team.member();
  Expr first_slot = team.stride == 1 ? constant(0, int32) : modulo(local_id(), team.stride);
  if (team.size * team.stride < workgroup_size()) {
    first_slot = first_slot + quotient(local_id(), team.size * team.stride) * (parts * team.stride);
  }
  const auto slot = [&](const Expr& part) { return first_slot + part * team.stride; };
  const Expr own_slot = near.size == 1 ? local_id() : slot(member);
  const auto combine_slots = [&](const Expr& first, int count, int step) {
    std::vector<Exprs> loaded;
    for (int i = 0; i < count; ++i) loaded.push_back(scratch.load(first + i * step * team.stride));
    return widen_all(tree_reduce(loaded, combine));
  };

  if (near.size == 1) {
    scratch.store(own_slot, partial);
  } else {
    when(modulo(member, near.size) == 0, [&] { scratch.store(slot(quotient(member, near.size)), partial); });
  }
  barrier();

  // Both ways end their reads with a barrier, so that a loop's next turn may store at once.
  if (parts > 4 && near.size % parts == 0) {
    const Exprs part = scratch.load(slot(modulo(member, parts)));
    barrier();
    const Team across{parts, team.stride};
    return from_first_member(across, reduce_by_shuffles(across, part, combine));
  }
  while (parts > 4) {
    const int count = std::clamp(parts & -parts, 2, fan_in);
    const int step = (parts + count - 1) / count;
    when(member < parts / count, [&] { scratch.store(own_slot, combine_slots(own_slot, count, step)); });
    barrier();
    parts = step;
  }
  const Exprs result = combine_slots(first_slot, parts, 1);
  barrier();
  return result;
}

Expr team_reduce(Team team, const Expr& value, const Combine& combine) {
  return team_reduce_each(team, {value}, combine)[0];
}

Exprs team_reduce_each(Team team, const Exprs& values, const Combine& combine) {
  return team_reduce(team, values, on_each(combine));
}

Expr team_sum(Team team, const Expr& value) { return team_reduce(team, value, plus); }

Exprs workgroup_reduce(const Exprs& values, const CombineAll& combine) {
  return team_reduce({workgroup_size()}, values, combine);
}

Expr workgroup_reduce(const Expr& value, const Combine& combine) {
  return team_reduce({workgroup_size()}, value, combine);
}

Expr workgroup_sum(const Expr& value) { return workgroup_reduce(value, plus); }

Scan team_exclusive_scan(int size, const Expr& value, const Expr& identity, const Combine& combine) {
  const Team team{size};
  check(team);
  const int near = members_in_subgroup(team);
  const int parts = size / near;
  Expr total = widen(value);
  const Expr nothing = cast(identity, total.dtype());
  Expr before = nothing;
  if (near > 1) {
    const int last_lane = target().subgroup_width - 1;
    const Expr inclusive = inclusive_scan_by_shuffles(near, total, combine);
    before = select(modulo(local_id(), near) > 0, from_lane(inclusive, (local_id() - 1) & last_lane), nothing);
    total = from_lane(inclusive, (local_id() & last_lane) | (near - 1));
  }
  if (parts == 1) return {before, total};

  const Scratch scratch({total}, workgroup_size() / near);
  const Expr slot = quotient(local_id(), near);
  const Expr part = quotient(team.member(), near);
  const auto publish = [&] {
    when(modulo(local_id(), near) == 0, [&] { scratch.store(slot, {total}); });
    barrier();
  };
  publish();
  Expr earlier_parts;
  if (near % parts == 0) {
    const Expr loaded = scratch.load(slot - part + modulo(local_id(), parts))[0];
    const Expr inclusive = inclusive_scan_by_shuffles(parts, loaded, combine);
    const Expr first_lane = local_id() & (target().subgroup_width - near);
    earlier_parts = from_lane(inclusive, first_lane + max(part - 1, 0));
    total = from_lane(inclusive, first_lane + (parts - 1));
  } else {
    for (int gap = 1; gap < parts; gap *= 2) {
      const Expr earlier = scratch.load(max(slot - gap, 0))[0];
      barrier();
      total = select(part >= gap, combine(earlier, total), total);
      publish();
    }
    earlier_parts = scratch.load(max(slot - 1, 0))[0];
    total = scratch.load(slot - part + (parts - 1))[0];
  }
  barrier();
  return {select(part > 0, combine(earlier_parts, before), before), total};
}

Scan workgroup_exclusive_scan(const Expr& value, const Expr& identity, const Combine& combine) {
  return team_exclusive_scan(workgroup_size(), value, identity, combine);
}

Scan workgroup_exclusive_sum(const Expr& value) { return workgroup_exclusive_scan(value, 0, plus); }

Expr tree_reduce(const Exprs& values, const Combine& combine) { return reduce_range<Expr>(values, combine); }

Exprs tree_reduce(const std::vector<Exprs>& values, const CombineAll& combine) {
  return reduce_range<Exprs>(values, combine);
}

}  // namespace warploom::kernel
