#include "ops/search/exact/per_query.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/search/exact/bounds.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::search {
namespace {

constexpr int most_slots = 32;
constexpr int most_best_first_slots = 4;

struct PerQuerySpec {
  ScoreSpec score;
  /// Of the list; at least k.
  int slots;
  /// Scored together, so that they share the loads of the query.
  int rows;
  /// For each query; no more than the walk's team.
  int threads;
  auto operator<=>(const PerQuerySpec&) const = default;

  Team team() const { return {threads}; }
  int queries() const { return score.walk.threads / team().size; }
};

/// The best entries so far, in order. Every member of a team holds the same.
class RegisterList {
 public:
  RegisterList(DType key_dtype, int slots)
      : keys_(make_vars(slots, no_entry(key_dtype, int32).key, "best_key")),
        indices_(make_vars(slots, no_entry(key_dtype, int32).index, "best_index")) {}

  Entry at(std::size_t slot) const { return {keys_[slot], indices_[slot]}; }
  Entry last() const { return at(keys_.size() - 1); }

  /// Entries that come `in_order` of their indices lose every tie, so their keys alone decide.
  void insert(const Entry& entry, bool in_order) const {
    const auto beats = [&](const Entry& held) { return in_order ? entry.key < held.key : precedes(entry, held); };
    const auto move_down = [&] {
      for (std::size_t slot = keys_.size(); slot-- > 0;) {
        Entry next = choose(beats(at(slot)), entry, at(slot));
        if (slot > 0) next = choose(beats(at(slot - 1)), at(slot - 1), next);
        keys_[slot] = next.key;
        indices_[slot] = next.index;
      }
    };
    keys_.size() > 2 ? void(when(beats(last()), move_down)) : move_down();
  }

 private:
  static Entry choose(const Expr& condition, const Entry& a, const Entry& b) {
    return {select(condition, a.key, b.key), select(condition, a.index, b.index)};
  }

  Vars keys_, indices_;
};

/// What both kernels start with.
struct Worker {
  explicit Worker(const PerQuerySpec& plan)
      : spec(plan),
        scorer(spec.score),
        keys(output("keys", key_dtype(spec.score.dtype))),
        indices(output("indices", int64)),
        first_index(scalar("first_index", int64)),
        k(scalar("k", int32)) {}

  static Arguments arguments(const Scan& scan) {
    Arguments all;
    Scorer::append(all, scan.queries, scan.base, scan.mask);
    all.insert(all.end(), {scan.best.keys, scan.best.indices, scan.first_index, scan.best.keys.shape(1)});
    return all;
  }

  /// Teams past the last query repeat its work, and store nothing.
  Expr query_at(const Expr& place) const { return min(place, scorer.query_count() - 1); }

  void store(const Expr& place, const RegisterList& list) const {
    when((place < scorer.query_count()) & (spec.team().member() == 0), [&] {
      for (int slot = 0; slot < spec.slots; ++slot) {
        when(slot < k, [&] {
          const Entry entry = list.at(slot);
          keys.store(place * k + slot, entry.key);
          indices.store(place * k + slot, select(entry.index == INT32_MAX, INT64_MAX, first_index + entry.index));
        });
      }
    });
  }

  PerQuerySpec spec;
  Scorer scorer;
  Buffer keys, indices;
  Expr first_index, k;
};

void per_query_kernel(const PerQuerySpec& spec) {
  const Worker worker(spec);
  sm90::await_earlier_kernels();
  const Expr place = group_id() * spec.queries() + spec.team().index();
  const RegisterList list(worker.keys.dtype(), spec.slots);
  for_rounds(0, worker.scorer.row_count(), spec.rows, [&](const Expr& first) {
    Exprs rows;
    for (int r = 0; r < spec.rows; ++r) rows.push_back(first + r);
    for (const Entry& entry : worker.scorer.score_each(worker.query_at(place), rows, spec.threads))
      list.insert(entry, true);
  });
  worker.store(place, list);
}

/// A task is a group's best cell, or the rest of the group. As an Entry, it has its bound as the key.
struct Task {
  Expr code;

  static Expr encode(const Expr& group, bool rest, const Expr& cell) {
    return (2 * group + int{rest}) * most_cells + cell;
  }
  Expr group() const { return code / (2 * most_cells); }
  Expr is_rest() const { return (code & most_cells) != 0; }
  Expr cell() const { return code & (most_cells - 1); }
};

/// The task with the best bound among those that follow `last` and pass the bar, or `no_entry`.
Entry next_task(Team team, const Bounds& bounds, const Groups& groups, const Entry& last, const Entry& bar) {
  const Entry none = no_entry(int32, int32);
  const Var bound(none.key, "task_bound");
  const Var code(none.index, "task");
  for (auto group : loop(team.member(), bounds.group_count(), team.size, {.unroll = 4})) {
    const Bounds::Group found = bounds.load(group, group >> groups.lanes);
    for (const bool rest : {false, true}) {
      const Entry task{rest ? found.rest : found.best, Task::encode(group, rest, found.cell)};
      const Expr better = precedes(last, task) & precedes(task, {bound, code}) &
                          precedes({task.key, groups.row(group, constant(0, int32))}, bar);
      bound = select(better, task.key, bound);
      code = select(better, task.index, code);
    }
  }
  const Exprs best = team_reduce(team, {bound, code}, [](const Exprs& a, const Exprs& b) {
    const Entry better = better_of({a[0], a[1]}, {b[0], b[1]});
    return Exprs{better.key, better.index};
  });
  return {best[0], best[1]};
}

void best_first_kernel(const PerQuerySpec& spec) {
  const Worker worker(spec);
  Bounds bounds(spec.score.masked);
  const Groups groups;
  sm90::await_earlier_kernels();
  const Team team = spec.team();
  const auto longer = [](const Expr& a, const Expr& b) { return max(a, b); };

  for (auto first : loop(group_id() * spec.queries(), worker.scorer.query_count(), group_count() * spec.queries())) {
    const Expr place = first + team.index();
    const Expr query = worker.query_at(place);
    bounds.start(query);
    const RegisterList list(worker.keys.dtype(), spec.slots);
    const Var<int> last_bound(unknown_bound, "last_bound");
    const Var<int> last_code(-1, "last_task");
    loop_while(
        [] { return constant(true, bool_); },
        [&] {
          const Entry next =
              next_task(team, bounds, groups, {last_bound, last_code}, as_bound(list.last(), spec.score));
          last_bound = next.key;
          last_code = next.index;
          const Task task{next.index};
          const Expr length = select(task.code == INT32_MAX, 0, 1 << select(task.is_rest(), groups.size, groups.cell));
          // Teams that shuffle must keep in step with each other.
          const Expr longest = team.size == 1 ? length : assume_uniform(workgroup_reduce(length, longer));
          break_if(longest == 0);
          for (auto pass : loop(0, longest, spec.rows, {.unroll = 1})) {
            Exprs rows;
            for (int r = 0; r < spec.rows; ++r) {
              const Expr member = select(task.is_rest(), 0, task.cell() << groups.cell) + pass + r;
              const Expr wanted = (pass + r < length) & (task.is_rest() != ((member >> groups.cell) == task.cell()));
              rows.push_back(select(wanted, groups.row(select(wanted, task.group(), 0), member), INT32_MAX));
            }
            for (const Entry& entry : worker.scorer.score_each(query, rows, spec.threads)) list.insert(entry, false);
          }
        });
    worker.store(place, list);
  }
}

/// Few enough classes of k that they compile a bounded number of kernels.
int slots_for(std::int64_t k) { return static_cast<int>(k == 1 ? 1 : round_up(k, k <= 12 ? 2 : 8)); }

/// Whether a team needs no barrier.
bool meets_by_shuffles(const DeviceInfo& device) { return device.subgroup_width >= 32 || device.vector_bytes == 0; }

/// Whether a team for each query keeps the device busy.
bool has_many_queries(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  return scan.queries.shape(0) >= (device.vector_bytes == 0 ? 32 : 64 * device.compute_units);
}

/// Smaller teams spend less on meeting and on their lists, but read their queries further apart. They shrink towards
/// `fewest` threads for as long as they still fill the device.
int threads_for_each(const Scan& scan, int fewest) {
  const DeviceInfo& device = scan.base.device().info();
  const int team = RowWalk::of(scan.base).team;
  if (team == 1 || !meets_by_shuffles(device)) return team;
  int threads = team;
  while (threads > fewest && scan.queries.shape(0) * threads >= 2048 * device.compute_units) threads /= 2;
  return runtime::choose("knn.team", threads, {1, 2, std::min(team, 4), std::min(team, 8), team});
}

}  // namespace

bool per_query_accepts(const Scan& scan) {
  const std::int64_t iterations = scan.base.device().info().max_loop_iterations;
  return scan.best.keys.shape(1) <= most_slots &&
         (iterations == 0 || 2 * scan.base.shape(0) * (scan.base.shape(1) + 2) <= iterations);
}

bool per_query_suits(const Scan& scan, bool filters) {
  const std::int64_t rows = scan.base.shape(0), dimension = scan.base.shape(1), k = scan.best.keys.shape(1);
  if (!has_many_queries(scan)) return false;
  if (!filters) return rows <= 4096;
  // Measured on two cores of an EPYC: BLAS wins from a few hundred rows, unless they are short.
  if (scan.base.device().info().vector_bytes == 0)
    return rows * std::max<std::int64_t>(dimension - 16, 1) <= 256 * std::min<std::int64_t>(k, 8) * dimension;
  // In instructions for each query. The filter's cost hardly depends on the number of rows, while those are few.
  const std::int64_t direct = rows * (3 * dimension + 16 + 4 * k);
  return direct <= (k <= most_best_first_slots ? (k + 1) * (3000 + 50 * dimension) : 80'000);
}

void scan_per_query(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  const bool on_host = device.vector_bytes == 0;
  const ScoreSpec score = score_spec(scan, on_host ? 256 : 128);
  // On an H100, threads are fastest alone up to 128 float32 columns, and whole teams beyond.
  const int threads = threads_for_each(scan, score.walk.team <= 16 ? 1 : score.walk.team);
  const int rows = runtime::choose("knn.rows", on_host ? 16 : 8, {1, 2, 4, 8});
  const PerQuerySpec spec{score, slots_for(scan.best.keys.shape(1)), rows, threads};
  Kernel("knn_per_query", per_query_kernel)
      .launch(scan.base.device(), spec, ceil_div(scan.queries.shape(0), spec.queries()), Worker::arguments(scan));
}

bool best_first_accepts(const Scan& scan, const Summaries& summaries) {
  const DeviceInfo& device = scan.base.device().info();
  return scan.best.keys.shape(1) <= most_best_first_slots && summaries.words.shape(2) <= 1024 &&
         meets_by_shuffles(device) && device.max_loop_iterations == 0;
}

bool best_first_suits(const Scan& scan, const Summaries& summaries) {
  // Each task reads all the bounds again.
  return has_many_queries(scan) && summaries.words.shape(2) <= 16 * std::max(RowWalk::of(scan.base).team, 16);
}

void scan_best_first(const Scan& scan, const Summaries& summaries) {
  const DeviceInfo& device = scan.base.device().info();
  const ScoreSpec score = score_spec(scan, device.vector_bytes == 0 ? 64 : device.subgroup_width);
  const int rows = runtime::choose("knn.rows", std::min(summaries.grouping.cell, 4), {1, 2, 4, 8});
  // On an H100, 8 threads beat 16 by a tenth for the nearest row; 4 are slower, and so are fewer for longer rows.
  const auto k = static_cast<int>(scan.best.keys.shape(1));
  const PerQuerySpec spec{score, k, rows,
                          threads_for_each(scan, k == 1 && score.walk.team <= 16 ? 8 : score.walk.team)};
  Arguments arguments = Worker::arguments(scan);
  Bounds::append(arguments, summaries);
  Groups::append(arguments, summaries.grouping);
  const std::int64_t workgroups =
      std::min<std::int64_t>(ceil_div(scan.queries.shape(0), spec.queries()), 128 * device.compute_units);
  Kernel("knn_best_first", best_first_kernel).launch(scan.base.device(), spec, workgroups, arguments);
}

}  // namespace warploom::ops::search
