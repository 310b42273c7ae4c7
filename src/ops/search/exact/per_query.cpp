#include "ops/search/exact/per_query.hpp"

#include <algorithm>
#include <bit>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/search/exact/bounds.hpp"
#include "ops/search/exact/candidates.hpp"
#include "runtime/choice.hpp"
#include "warploom/matmul.hpp"

namespace warploom::ops::search {
namespace {

constexpr int most_slots = 32;
constexpr int most_best_first_slots = 4;
/// Reranking this many more than k nearly always rules out the rest.
constexpr int spare_rows = 2;
constexpr int most_staged_bytes = 12 << 10;

struct PerQuerySpec {
  ScoreSpec score;
  /// Of the list; at least k.
  int slots;
  /// Scored together, so that they share the loads of the query.
  int rows;
  /// For each query; no more than the walk's team.
  int threads;
  /// Neighbouring groups whose summaries a thread loads at once, where it has a query to itself.
  int groups = 1;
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

/// What each kernel starts with.
struct Worker {
  explicit Worker(const PerQuerySpec& plan)
      : spec(plan),
        scorer(spec.score, true),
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
    const bool in_order = spec.threads == 1 && spec.slots > most_best_first_slots && target().vector_bytes > 0 &&
                          workgroup_size() * spec.slots * (itemsize(keys.dtype()) + 4) <= most_staged_bytes;
    if (in_order) return store_in_order(place - local_id(), list);
    when((place < scorer.query_count()) & (spec.team().member() == 0), [&] {
      for (int slot = 0; slot < spec.slots; ++slot) when(slot < k, [&] { put(place * k + slot, list.at(slot)); });
    });
  }

  /// The workgroup's lists pass through shared memory, so that neighbouring threads store neighbouring entries.
  void store_in_order(const Expr& first_query, const RegisterList& list) const {
    const Memory staged_keys = shared_memory(keys.dtype(), workgroup_size() * spec.slots, {.name = "staged_keys"});
    const Shared<int> staged_indices(workgroup_size() * spec.slots, {.name = "staged_indices"});
    for (int slot = 0; slot < spec.slots; ++slot) {
      when(slot < k, [&] {
        staged_keys.store(local_id() * k + slot, list.at(slot).key);
        staged_indices.store(local_id() * k + slot, list.at(slot).index);
      });
    }
    barrier();
    for (auto i : loop(local_id(), min(scorer.query_count() - first_query, workgroup_size()) * k, workgroup_size()))
      put(first_query * k + i, {staged_keys.load(i), staged_indices.load(i)});
  }

  void put(const Expr& place, const Entry& entry) const {
    keys.store(place, entry.key);
    indices.store(place, select(entry.index == INT32_MAX, INT64_MAX, first_index + entry.index));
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

/// The greatest count in the workgroup, if its threads shuffle and so must keep in step.
Expr in_step(const PerQuerySpec& spec, const Expr& count) {
  if (spec.score.walk.team == 1) return count;
  return assume_uniform(workgroup_reduce(count, [](const Expr& a, const Expr& b) { return max(a, b); }));
}

/// Whether this candidate, or one that follows it, may beat the bar.
Expr passes(const Expr& candidate, const Expr& bound, const Entry& bar) {
  return (candidate != Candidates::none) & precedes({bound, constant(0, int32)}, bar);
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

/// The same for a thread that has a query to itself, and reads the bounds only once for several tasks.
Entry next_task(const Candidates& tasks, const PerQuerySpec& spec, const Bounds& bounds, const Groups& groups,
                const Entry& bar) {
  const Expr next = tasks.take(1, [&] {
    for (auto first : loop(0, bounds.group_count(), spec.groups, {.unroll = 2})) {
      Exprs found;
      for (const Bounds::Group& group : bounds.load(first, first >> groups.lanes, spec.groups)) {
        for (const Expr& bound : {group.best, group.rest}) {
          const Expr task = Candidates::make(bound, 2 * first + static_cast<int>(found.size()));
          found.push_back(spec.score.masked ? select(bound == masked_bound, Candidates::none, task) : task);
        }
      }
      tasks.offer(found);
    }
  })[0];
  const Expr number = Candidates::number_of(next), group = min(number >> 1, bounds.group_count() - 1);
  const Expr cell = bounds.load(group, group >> groups.lanes).cell;
  return {next, select(passes(next, Candidates::key_of(next), bar), number * most_cells + cell, INT32_MAX)};
}

void best_first_kernel(const PerQuerySpec& spec) {
  const Worker worker(spec);
  Bounds bounds(spec.score.masked);
  const Groups groups;
  sm90::await_earlier_kernels();
  const Team team = spec.team();

  for (auto first : loop(group_id() * spec.queries(), worker.scorer.query_count(), group_count() * spec.queries())) {
    const Expr place = first + team.index();
    const Expr query = worker.query_at(place);
    bounds.start(query);
    const RegisterList list(worker.keys.dtype(), spec.slots);
    const Candidates tasks(spec.slots == 1 ? 4 : 8);
    const Var<int> last_bound(unknown_bound, "last_bound");
    const Var<int> last_code(-1, "last_task");
    loop_while(
        [] { return constant(true, bool_); },
        [&] {
          const Entry bar = as_bound(list.last(), spec.score);
          const Entry next = team.size == 1 ? next_task(tasks, spec, bounds, groups, bar)
                                            : next_task(team, bounds, groups, {last_bound, last_code}, bar);
          last_bound = next.key;
          last_code = next.index;
          const Task task{next.index};
          const Expr length = select(task.code == INT32_MAX, 0, 1 << select(task.is_rest(), groups.size, groups.cell));
          const Expr longest = in_step(spec, length);
          break_if(longest == 0);
          for (auto pass : loop(0, longest, spec.rows, {.unroll = 1})) {
            Exprs rows;
            for (int r = 0; r < spec.rows; ++r) {
              const Expr member = select(task.is_rest(), 0, task.cell() << groups.cell) + pass + r;
              const Expr wanted = (pass + r < length) & (task.is_rest() != ((member >> groups.cell) == task.cell()));
              rows.push_back(select(wanted, groups.row(select(wanted, task.group(), 0), member), INT32_MAX));
            }
            const std::vector<Entry> entries = team.size == 1 ? worker.scorer.score_in_turns(query, rows)
                                                              : worker.scorer.score_each(query, rows, team.size);
            for (const Entry& entry : entries) list.insert(entry, false);
          }
        });
    worker.store(place, list);
  }
}

/// A thread for each query. The products are [rows, queries], so that neighbouring threads read neighbouring ones.
void rerank_kernel(const PerQuerySpec& spec) {
  const Worker worker(spec);
  if (spec.slots <= 10) set_resident_workgroups(512 / workgroup_size());
  const Scorer& scorer = worker.scorer;
  const Metric metric = spec.score.metric;
  const Buffer products = input("products", float32);
  const Expr pitch = scalar("pitch", int32);
  const Buffer all_terms = input("terms", float32);
  const Buffer measures = input("measures", float32);
  const Expr stretches = scalar("stretches", int32);
  const Buffer weights = metric == Metric::dot ? Buffer() : input("weights", float32);
  sm90::await_earlier_kernels();

  const Expr query = worker.query_at(global_id());
  const Exprs terms = all_terms.load_vector(query * int{Term::count}, Term::count);
  const Var length(0.0f, "length");
  const Var loss(0.0f, "loss");
  for (auto stretch : loop(0, stretches, 1, {.unroll = 4})) {
    const Exprs measure = measures.load_vector(2 * stretch, 2);
    length = max(length, measure[0]);
    loss = max(loss, measure[1]);
  }
  const ErrorBound error(terms, length, loss);

  const auto candidate = [&](const Expr& row, const Expr& weight) {
    Expr value = products.load(min(row, scorer.row_count() - 1) * pitch + query);
    if (metric != Metric::dot) value = is_distance(metric) ? fma(terms[Term::scale], weight, value) : value * weight;
    // As in the filter, the maximum drops NaN.
    const Expr key = -to_ordered(max(value, Summaries::absent));
    return select(scorer.is_wanted(query, row), Candidates::make(key, row), Candidates::none);
  };
  const unsigned wanted = std::max(spec.slots + spare_rows, spec.rows);
  const int queued = std::clamp(static_cast<int>(std::bit_ceil(wanted + 1)), 8, most_slots);
  const Candidates candidates(queued);
  const auto read_products = [&] {
    for (auto first : loop(0, scorer.row_count(), queued, {.unroll = 1})) {
      Exprs found;
      for (int i = 0; i < queued; i += 4) {
        const Exprs four = metric == Metric::dot ? Exprs(4) : weights.load_vector(first + i, 4);
        for (int j = 0; j < 4; ++j) found.push_back(candidate(first + (i + j), four[j]));
      }
      candidates.offer(found);
    }
  };

  const RegisterList list(worker.keys.dtype(), spec.slots);
  const Var goes_on(constant(true, bool_), "goes_on");
  loop_while([] { return constant(true, bool_); },
             [&] {
               Exprs rows = candidates.take(spec.rows, read_products);
               for (Expr& row : rows)
                 row = select(goes_on & (row != Candidates::none), Candidates::number_of(row), INT32_MAX);
               for (const Entry& entry : scorer.score_in_turns(query, rows)) list.insert(entry, false);
               const Expr next = candidates.next();
               goes_on = goes_on & passes(next, error.of(Candidates::key_of(next)), as_bound(list.last(), spec.score));
               break_if(in_step(spec, cast(goes_on, int32)) == 0);
             });
  worker.store(global_id(), list);
}

/// Few enough classes of k that they compile a bounded number of kernels.
int slots_for(std::int64_t k) { return static_cast<int>(k == 1 ? 1 : round_up(k, k <= 12 ? 2 : k <= 24 ? 4 : 8)); }

/// Whether a team needs no barrier.
bool meets_by_shuffles(const DeviceInfo& device) { return device.subgroup_width >= 32 || device.vector_bytes == 0; }

/// Whether a team for each query keeps the device busy.
bool has_many_queries(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  return scan.queries.shape(0) >= (device.vector_bytes == 0 ? 32 : 64 * device.compute_units);
}

/// Smaller teams spend less on meeting and on their lists, but read their queries further apart. They shrink towards
/// `fewest` threads for as long as they still fill the device.
int threads_for_each(const Scan& scan, int fewest, bool alone = false) {
  const DeviceInfo& device = scan.base.device().info();
  const int team = RowWalk::of(scan.base).team;
  if (team == 1 || !meets_by_shuffles(device)) return team;
  int threads = alone ? 1 : team;
  while (threads > fewest && scan.queries.shape(0) * threads >= 2048 * device.compute_units) threads /= 2;
  return runtime::choose("knn.team", threads, {1, 2, std::min(team, 4), std::min(team, 8), team});
}

/// What the plans cost a GPU, in instructions for each query.
struct Costs {
  explicit Costs(const Scan& scan) {
    const std::int64_t rows = scan.base.shape(0), dimension = scan.base.shape(1), k = scan.best.keys.shape(1);
    // Of reading or sketching a query once.
    const std::int64_t pass = 3000 + 50 * dimension;
    direct = rows * (3 * dimension + 16 + 4 * k);
    // It hardly depends on the number of rows, while those are few.
    filtered = k <= most_best_first_slots ? (k + 1) * pass : 80'000;
    reranked = (k + 12) * pass / 10 + 60 * rows;
  }

  std::int64_t direct, filtered, reranked;
};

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
  const Costs costs(scan);
  return costs.direct <= costs.filtered;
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

bool rerank_accepts(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  return scan.best.keys.shape(1) <= most_slots && scan.base.shape(0) <= Candidates::most && meets_by_shuffles(device) &&
         device.max_loop_iterations == 0;
}

bool rerank_suits(const Scan& scan, bool filters) {
  const DeviceInfo& device = scan.base.device().info();
  const std::int64_t dimension = scan.base.shape(1);
  // On one core of an EPYC it takes 0.6 to 0.7 of the other plans' time, for 256 to 1,024 rows of 128.
  if (device.vector_bytes == 0)
    return scan.queries.shape(0) >= 1024 && dimension >= 64 && scan.base.size() >= 1 << 14 &&
           scan.base.shape(0) >= 8 * scan.best.keys.shape(1);
  // The nearest row alone is found sooner without the products in memory.
  if (!device.is_gpu || scan.queries.shape(0) < 128 * device.compute_units || scan.best.keys.shape(1) == 1)
    return false;
  const Costs costs(scan);
  return costs.reranked < costs.direct && (!filters || costs.reranked < costs.filtered);
}

void rerank(const Scan& scan, const Sketch& sketch, const QuerySketch& kept) {
  const Device device = scan.base.device();
  const DeviceInfo& info = device.info();
  const std::int64_t rows = scan.base.shape(0), queries = scan.queries.shape(0);
  const int slots = slots_for(scan.best.keys.shape(1)), wanted = slots + spare_rows;
  // Each round reads the queries again, and more than 12 rows in one would not fit in the registers. For a
  // small k, long rows are up to a tenth faster in sixes.
  const int most = info.is_gpu && slots <= 12 && scan.base.shape(1) >= 64 ? 6 : 12;
  const auto together = static_cast<int>(ceil_div(wanted, ceil_div(wanted, most)));
  const PerQuerySpec spec{score_spec(scan, info.vector_bytes == 0 ? 256 : info.subgroup_width), slots,
                          runtime::choose("knn.rows", together, {together, 4, 6, 12}), 1};
  // With a thread for each query, it takes a large batch to fill a GPU.
  const std::int64_t budget = std::min(4 * scratch_budget(info), info.max_buffer_bytes / 2);
  const std::int64_t batches = ceil_div(queries * (4 * rows + 2 * scan.base.shape(1)), budget);
  const std::int64_t batch = round_up(ceil_div(queries, batches), 32);
  for (std::int64_t first = 0; first < queries; first += batch) {
    const Scan part = scan.batch(first, batch);
    const std::int64_t count = part.queries.shape(0);
    const QuerySketch sketched =
        kept.rows.defined() ? kept.batch(first, batch) : sketch_queries(part.queries, sketch, scan.metric);
    const Array products = empty({rows, round_up(count, 32)}, {float32, device}).slice(1, 0, count);
    gemm(sketch.rows, sketched.rows.T(), {.out_dtype = float32, .out = products});
    Arguments arguments = Worker::arguments(part);
    arguments.insert(arguments.end(),
                     {products, row_stride(products), sketched.terms, sketch.measures, sketch.measures.shape(0)});
    if (sketch.weights.defined()) arguments.emplace_back(sketch.weights);
    Kernel("knn_rerank", rerank_kernel).launch(device, spec, ceil_div(count, spec.queries()), arguments);
  }
}

bool best_first_accepts(const Scan& scan, const Summaries& summaries) {
  const DeviceInfo& device = scan.base.device().info();
  return scan.best.keys.shape(1) <= most_best_first_slots && 2 * summaries.words.shape(2) <= Candidates::most &&
         meets_by_shuffles(device) && device.max_loop_iterations == 0;
}

bool best_first_suits(const Scan& scan, const Summaries& summaries) {
  // Each task reads all the bounds again.
  return has_many_queries(scan) && summaries.words.shape(2) <= 16 * std::max(RowWalk::of(scan.base).team, 16);
}

void scan_best_first(const Scan& scan, const Summaries& summaries) {
  const DeviceInfo& device = scan.base.device().info();
  const ScoreSpec score = score_spec(scan, device.vector_bytes == 0 ? 64 : device.subgroup_width);
  const auto k = static_cast<int>(scan.best.keys.shape(1));
  // A thread that has a query to itself spends the least on the bounds, but it takes many queries to fill the device.
  const bool alone =
      score.walk.team <= 16 && scan.queries.shape(0) >= 512 * device.compute_units && summaries.words.shape(2) <= 64;
  // There a large team's threads wait long while it scores a whole group, so it takes more rows at a time.
  const int together = std::min(summaries.grouping.cell * (alone && score.walk.team > 4 ? 2 : 1), 4);
  const int rows = runtime::choose("knn.rows", together, {1, 2, 4, 8});
  // On an H100, 8 threads beat 16 by a tenth for the nearest row; 4 are slower, and so are fewer for longer rows.
  const int threads = threads_for_each(scan, k == 1 && score.walk.team <= 16 ? 8 : score.walk.team, alone);
  const PerQuerySpec spec{score, k, rows, threads, threads == 1 ? std::min(summaries.grouping.lanes, 4) : 1};
  Arguments arguments = Worker::arguments(scan);
  Bounds::append(arguments, summaries);
  Groups::append(arguments, summaries.grouping);
  const std::int64_t workgroups =
      std::min<std::int64_t>(ceil_div(scan.queries.shape(0), spec.queries()), 128 * device.compute_units);
  Kernel("knn_best_first", best_first_kernel).launch(scan.base.device(), spec, workgroups, arguments);
}

}  // namespace warploom::ops::search
