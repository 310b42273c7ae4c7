#include "ops/search/select/network.hpp"

#include <algorithm>
#include <bit>

#include "blocks/sm90/instructions.hpp"
#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/select/select.hpp"
#include "ops/search/select/sorting_network.hpp"
#include "ops/search/select/values.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::search {
namespace {

using List = std::vector<Entry>;

constexpr int threads = 128;

void order(Entry& a, Entry& b) { swap_if(precedes(b, a), a, b); }

struct NetworkSpec {
  ValuesSpec values;
  /// A power of two, of at least k.
  int list;
  auto operator<=>(const NetworkSpec&) const = default;

  /// The values that a thread loads at once.
  int items() const { return std::max(list, 8); }
};

/// A team of neighbours in a subgroup takes a row. Each member keeps a list for its part, and then they merge them.
void network_kernel(const NetworkSpec& spec) {
  set_workgroup_size(threads);
  const ValueRows x(spec.values);
  const Buffer values = output("values", spec.values.dtype);
  const Buffer indices = output("indices", int64);
  const Expr rows = scalar("rows", int32);
  const Expr k = scalar("k", int32);
  const Expr log_team = scalar("log_team", int32);
  sm90::await_earlier_kernels();

  const Expr team = constant(1, int32) << log_team;
  const Expr member = local_id() & (team - 1);
  const Expr row = global_id() >> log_team;
  const Entry none = no_entry(key_dtype(spec.values.dtype), int32);
  const Vars keys = make_vars(spec.list, none.key, "key");
  const Vars positions = make_vars(spec.list, none.index, "position");
  const auto own = [&] {
    List list;
    for (int i = 0; i < spec.list; ++i) list.push_back({keys[i], positions[i]});
    return list;
  };
  const auto take_in = [&](const List& other) {
    const List list = better_half(own(), other, order);
    for (int i = 0; i < spec.list; ++i) {
      keys[i] = list[i].key;
      positions[i] = list[i].index;
    }
  };

  const int vector = spec.values.vector;
  for (auto round : loop(0, x.length(), team * spec.items(), {.unroll = 1})) {
    List loaded;
    for (int i = 0; i < spec.items(); i += vector) {
      const Expr first = round + member * vector + team * i;
      const Expr inside = first < x.length();
      const Exprs run = x.keys(min(row, rows - 1), first, vector);
      for (int j = 0; j < vector; ++j) {
        loaded.push_back({select(inside, run[j], none.key), first + j});
      }
    }
    for (auto first = loaded.begin(); first != loaded.end(); first += spec.list) {
      take_in(sorted_by_network(List(first, first + spec.list), order));
    }
  }
  if (target().subgroup_width > 0) {
    for (auto level : loop(0, log_team, 1, {.unroll = 1})) {
      const Expr partner = (local_id() & (target().subgroup_width - 1)) ^ (constant(1, int32) << level);
      List other;
      for (const Entry& entry : own()) other.push_back({shuffle(entry.key, partner), shuffle(entry.index, partner)});
      take_in(other);
    }
  }

  // Keys do not tell the zeros or the NaNs apart, so the values are read again.
  for (auto rank : loop(member, select(row < rows, k, 0), team, {.unroll = 1})) {
    Expr position = positions[0];
    for (int i = 1; i < spec.list; ++i) position = select(rank == i, positions[i], position);
    values.store(row * k + rank, x.value(row, position));
    indices.store(row * k + rank, position);
  }
}

int list_for(std::int64_t k) { return power_of_two_up_to(k); }

/// Merging costs a member as much as a round, so teams grow past a sector's width only to fill the device.
int team_for(const Array& x, std::int64_t k) {
  const DeviceInfo& device = x.device().info();
  const bool columns = x.shape(0) > 1 && std::abs(x.stride(0)) < std::abs(x.stride(1));
  const std::int64_t wanted = std::max<std::int64_t>(device.compute_units * (columns ? 1024 : 4096) / x.shape(0),
                                                     columns ? 1 : 8 / ValuesSpec::of(x, true).vector);
  const std::int64_t most = std::min<std::int64_t>(x.shape(1) / std::max(2 * list_for(k), 16), device.subgroup_width);
  return power_of_two_below(std::min(wanted, most));
}

}  // namespace

bool network_accepts(const Array& x, std::int64_t k) { return k <= 32 && x.shape(1) <= (1 << 17); }

bool network_suits(const Array& x, std::int64_t k) {
  const DeviceInfo& device = x.device().info();
  // Software drivers take seconds to compile the longer networks.
  if (!device.is_gpu && device.vector_bytes > 0 && k > 8) return false;
  const std::int64_t team = team_for(x, k), each = x.shape(1) / team;
  const bool fills_device = x.shape(0) * team >= device.compute_units * (device.is_gpu ? 512 : threads);
  return each <= 32 || (fills_device && x.shape(1) <= (team == 1 ? 256 : 2048));
}

void topk_by_network(const Array& x, bool largest, const Array& values, const Array& indices) {
  const std::int64_t k = values.shape(1);
  const int most = std::max(x.device().info().subgroup_width, 1);
  const int team =
      runtime::choose("topk.team", team_for(x, k),
                      {1, std::min(2, most), std::min(4, most), std::min(8, most), std::min(16, most), most});
  constexpr std::int64_t batch = 1 << 24;
  for (std::int64_t first = 0; first < x.shape(0); first += batch) {
    const auto part = [&](const Array& whole) {
      return x.shape(0) > batch ? whole.slice(0, first, first + batch) : whole;
    };
    const Array rows = part(x);
    Arguments arguments;
    ValueRows::append(arguments, rows);
    arguments.insert(arguments.end(),
                     {part(values), part(indices), rows.shape(0), k, std::countr_zero(static_cast<unsigned>(team))});
    Kernel("topk_network", network_kernel)
        .launch(x.device(), {ValuesSpec::of(rows, largest), list_for(k)}, ceil_div(rows.shape(0) * team, threads),
                arguments);
  }
}

}  // namespace warploom::ops::search
