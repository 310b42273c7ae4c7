#include "ops/search/exact/scan.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/search/exact/bounds.hpp"
#include "ops/search/exact/per_query.hpp"
#include "runtime/choice.hpp"
#include "warploom/copy.hpp"
#include "warploom/kernel/handoff.hpp"

namespace warploom::ops::search {
namespace {

struct ScanSpec {
  ScoreSpec score;
  int capacity;
  /// Summaries that a thread reads at once; 0 where there are none.
  int items;
  /// That a workgroup takes.
  int queries = 1;
  auto operator<=>(const ScanSpec&) const = default;
};

/// What both kernels start with. A workgroup takes a few queries, from `query` on, and one part of the rows or of the
/// groups. Those with the same part run together, and share it in the cache.
struct Worker {
  explicit Worker(const ScanSpec& spec)
      : scorer(spec.score),
        keys(output("keys", key_dtype(spec.score.dtype))),
        indices(output("indices", int64)),
        first_index(scalar("first_index", int64)),
        k(scalar("k", int32)),
        length(scalar("length", int32)),
        part_length(scalar("part_length", int32)),
        crew((scorer.query_count() + (spec.queries - 1)) / spec.queries),
        query(group_id() % crew * spec.queries),
        part(group_id() / crew),
        first(part * part_length),
        last(min(first + part_length, length)) {
    for (int q = 0; q < spec.queries; ++q) lists.emplace_back(keys.dtype(), int32, spec.capacity, k);
  }

  void finish() const {
    const Expr parts = group_count() / crew;
    for (int q = 0; q < std::ssize(lists); ++q) {
      const auto store = [&] { lists[q].store(keys, indices, ((query + q) * parts + part) * k, k, first_index); };
      if (q == 0) {
        store();
      } else {
        when(query + q < scorer.query_count(), store);
      }
    }
  }

  Scorer scorer;
  Buffer keys, indices;
  Expr first_index, k, length, part_length;
  /// The workgroups for each part.
  Expr crew;
  Expr query, part, first, last;
  std::vector<Shortlist> lists;
};

/// Workgroups on each of a GPU's compute units. They all run at once, which leaves the fewest lists to sort and merge:
/// on an H100, 4 of 256 threads beat 8 for one query, and 2 faster than 3 or 6 for four.
int resident_scans(const ScanSpec& spec) { return (spec.queries == 1 ? 1024 : 512) / spec.score.walk.threads; }

/// Takes its part in leaps that wrap around, so that a sorted base raises the bar as soon as a shuffled one.
void scan_all_kernel(const ScanSpec& spec) {
  const Worker worker(spec);
  set_resident_workgroups(resident_scans(spec));
  const Expr leap = scalar("leap", int32);
  sm90::await_earlier_kernels();
  const Var<int> offset(0, "offset");
  for_rounds(0, worker.part_length, spec.score.walk.rows_per_pass(), [&](const Expr& /*done*/) {
    const Expr row = worker.first + offset;
    worker.scorer.offer(worker.lists, worker.query, [&](const Expr& slot) { return row + slot; });
    offset = (offset + leap) % worker.part_length;
  });
  worker.finish();
}

/// For a long scan: compute units read at different speeds, so each workgroup draws a ticket for its next pass. Here
/// the parts are single passes, and the tickets leap through the whole base.
void scan_by_tickets_kernel(const ScanSpec& spec) {
  const Worker worker(spec);
  set_resident_workgroups(resident_scans(spec));
  const Expr leap = scalar("leap", int64);
  const Buffer drawn = output("drawn", int32);
  sm90::await_earlier_kernels();
  const Expr passes = (worker.length + worker.part_length - 1) / worker.part_length;
  const auto place_of = [&](const Expr& ticket) {
    return select(ticket < passes, cast(ticket * leap % passes, int32), -1);
  };
  const Counter tickets{drawn, group_id() % worker.crew};
  for_each_ticket(tickets, worker.part, group_count() / worker.crew, place_of, [&](const Expr& place) {
    const Expr row = place * worker.part_length;
    worker.scorer.offer(worker.lists, worker.query, [&](const Expr& slot) { return row + slot; });
  });
  worker.finish();
}

/// Writes every key, for a k that no list can hold. A workgroup takes one pass of rows.
void score_all_kernel(const ScanSpec& spec) {
  const Scorer scorer(spec.score);
  const Buffer keys = output("keys", key_dtype(spec.score.dtype));
  sm90::await_earlier_kernels();
  const Expr crew = (scorer.query_count() + (spec.queries - 1)) / spec.queries;
  const Expr query = group_id() % crew * spec.queries;
  const Expr first = group_id() / crew * spec.score.walk.rows_per_pass();
  scorer.score(
      query, spec.queries, [&](const Expr& slot) { return first + slot; }, [](int) {},
      [&](int q, const Entry& entry) {
        when(query + q < scorer.query_count(),
             [&] { keys.store((query + q) * scorer.row_count() + entry.index, entry.key); });
      });
}

/// First the best cells of the k most promising groups are scored, which sets a bar near the final one. Then come all
/// other cells and groups whose bounds pass that bar.
void scan_survivors_kernel(const ScanSpec& spec) {
  const Worker worker(spec);
  set_resident_workgroups(1024 / workgroup_size());
  Bounds bounds(spec.score.masked);
  const Groups groups;
  sm90::await_earlier_kernels();
  bounds.start(worker.query);

  const Shortlist& list = worker.lists[0];
  const DType keys_dtype = worker.keys.dtype();
  const int offers = spec.items * workgroup_size();
  struct Summary {
    Expr present, group, estimate, best, rest, task;
  };
  const auto load_summary = [&](const Expr& group) {
    const Expr inside = min(group, worker.last - 1);
    const Bounds::Group found = bounds.load(inside, inside >> groups.lanes);
    return Summary{group < worker.last, group, found.estimate, found.best, found.rest, group * most_cells + found.cell};
  };
  const auto load_summaries = [&](const Expr& first) {
    std::vector<Summary> summaries;
    for (int i = 0; i < spec.items; ++i) summaries.push_back(load_summary(first + local_id() + i * workgroup_size()));
    return summaries;
  };
  const auto promise = [&](const Summary& summary) { return Entry{cast(summary.estimate, keys_dtype), summary.group}; };

  const Entry none = no_entry(keys_dtype, int32);
  const Var key(none.key, "sample_key");
  const Var index(none.index, "sample_group");
  for (auto group : loop(worker.first + local_id(), worker.last, workgroup_size(), {.unroll = 8})) {
    const Entry best = better_of({key, index}, promise(load_summary(group)));
    key = best.key;
    index = best.index;
  }
  list.aim({key, index});
  for_rounds(worker.first, worker.last, offers, [&](const Expr& first) {
    const std::vector<Summary> summaries = load_summaries(first);
    list.make_room(offers);
    for (const Summary& summary : summaries) list.offer(summary.present, promise(summary));
  });
  list.sort();
  const Entry last_seed = list.bar();

  // A task names a group and its best cell. The first queue asks for that cell, and the second for the rest of the
  // group.
  const Shared<int> queues(2 * offers, {.name = "queues"});
  const Shared<int> queued(2, {.name = "queued"});
  for (auto i : loop(local_id(), list.size(), workgroup_size(), {.unroll = 1})) {
    queues[i] = load_summary(list.at(i).index).task;
  }
  when(local_id() < 2, [&] { queued[local_id()] = select(local_id() == 0, list.size(), 0); });
  list.clear();

  const Vars done = make_vars(2, constant(0, int32), "done");
  for_rounds(worker.first - offers, worker.last, offers, [&](const Expr& first) {
    const Expr seeding = first < worker.first;
    when(!seeding, [&] {
      const Entry bar = as_bound(list.bar(), spec.score);
      for (const Summary& summary : load_summaries(first)) {
        const auto enqueue = [&](int queue, const Expr& bound, const Expr& condition) {
          when(summary.present & condition & precedes({bound, groups.row(summary.group, constant(0, int32))}, bar),
               [&] { queues[queue * offers + queued.atomic(Atomic::add, queue, 1) - done[queue]] = summary.task; });
        };
        enqueue(0, summary.best, precedes(last_seed, promise(summary)));
        enqueue(1, summary.rest, true);
      }
    });
    barrier();
    const Expr cells = assume_uniform(queued.load(0)) - done[0];
    const Expr rests = assume_uniform(queued.load(1)) - done[1];
    done[0] += cells;
    done[1] += rests;

    const Expr cell_rows = cells << groups.cell;
    const Expr rows = cell_rows + (rests << groups.size);
    for_rounds(0, rows, spec.score.walk.rows_per_pass(), [&](const Expr& pass) {
      worker.scorer.offer(worker.lists, worker.query, [&](const Expr& slot) {
        const Expr position = select(pass + slot < rows, pass + slot, 0);
        const Expr in_cell = position < cell_rows;
        const Expr task =
            queues[select(in_cell, position >> groups.cell, offers + ((position - cell_rows) >> groups.size))];
        const Expr best_cell = task & (most_cells - 1);
        const Expr member = select(in_cell, (best_cell << groups.cell) + Groups::low_bits(position, groups.cell),
                                   Groups::low_bits(position - cell_rows, groups.size));
        const Expr wanted = (pass + slot < rows) & (in_cell | ((member >> groups.cell) != best_cell));
        return select(wanted, groups.row(task / most_cells, member), INT32_MAX);
      });
    });
    list.sort_if(seeding);
    barrier();
  });
  worker.finish();
}

/// A query's work is a chain of short steps, so where queries are many, narrow workgroups keep more of them under way.
/// Where they are few, and each has many rows to score, wide ones do. Measured on an H100.
int threads_for(const Scan& scan, int most) {
  const DeviceInfo& device = scan.base.device().info();
  if (!device.capabilities.warp_mma) return 256;
  const std::int64_t k = scan.best.keys.shape(1);
  int threads = 256;
  while (threads > 32 && threads >= 4 * k && scan.queries.shape(0) * threads >= 1536 * device.compute_units)
    threads /= 2;
  while (threads < most && threads < 8 * k && scan.queries.shape(0) * threads <= 512 * device.compute_units)
    threads *= 2;
  const auto or_more = [&](int least) { return 4 * least >= k ? least : 256; };
  return runtime::choose("knn.threads", threads,
                         {or_more(32), or_more(64), or_more(128), 256, std::min(512, most), most});
}

/// The most rows that a workgroup may have to score, on a device that cuts long loops short.
std::int64_t most_rows(const Scan& scan, const ScanSpec& spec) {
  const std::int64_t iterations = scan.base.device().info().max_loop_iterations;
  if (iterations == 0) return 1 << 30;
  const RowWalk& walk = spec.score.walk;
  const std::int64_t dimension = scan.base.shape(1);
  const std::int64_t per_pass = dimension / (walk.team * walk.vector) + (scan.metric == Metric::dot ? 0 : dimension) +
                                Shortlist::sort_iterations(spec.capacity, walk.threads) + 8;
  return std::max<std::int64_t>(iterations * 3 / 4 / per_pass, 1) * walk.rows_per_pass();
}

/// Launches a kernel with `parts` workgroups for each query, and merges their lists.
void run_parts(const Kernel<ScanSpec>& kernel, const ScanSpec& spec, const Scan& scan, std::int64_t length,
               std::int64_t part_length, std::int64_t parts, const Arguments& more) {
  const Device device = scan.base.device();
  const std::int64_t queries = scan.queries.shape(0), k = scan.best.keys.shape(1);
  const bool finishes = parts == 1;
  const Ranking out = finishes ? scan.best : scan.best.like({queries, parts, k});
  Arguments arguments;
  Scorer::append(arguments, scan.queries, scan.base, scan.mask);
  arguments.insert(arguments.end(), {out.keys, out.indices, scan.first_index, k, length, part_length});
  arguments.insert(arguments.end(), more.begin(), more.end());
  kernel.launch(device, spec, ceil_div(queries, spec.queries) * parts, arguments);
  if (!finishes) merge_runs(out, scan.best);
}

int queries_together(const Scan& scan) {
  const std::int64_t queries = scan.queries.shape(0);
  return queries > 1 && scans_several_queries(scan) ? runtime::choose("knn.queries", queries == 2 ? 2 : 4, {1, 2, 4})
                                                    : 1;
}

void score_and_select(const Scan& scan) {
  const Device device = scan.base.device();
  const std::int64_t rows = scan.base.shape(0);
  const ScanSpec spec{score_spec(scan, 256), 0, 0, queries_together(scan)};
  const DType dtype = scan.best.keys.dtype();
  const std::int64_t batch = std::max<std::int64_t>(scratch_budget(device.info()) / itemsize(dtype) / rows, 1);
  for (std::int64_t first = 0; first < scan.queries.shape(0); first += batch) {
    const Scan part = scan.batch(first, batch);
    const std::int64_t queries = part.queries.shape(0);
    const Array keys = empty({queries, rows}, {dtype, device});
    if (scan.mask.defined()) fill(keys, greatest(dtype));
    Arguments arguments;
    Scorer::append(arguments, part.queries, part.base, part.mask);
    arguments.emplace_back(keys);
    Kernel("knn_score", score_all_kernel)
        .launch(device, spec, ceil_div(queries, spec.queries) * ceil_div(rows, spec.score.walk.rows_per_pass()),
                arguments);
    select_values(keys, false, part.best, scan.first_index);
  }
}

}  // namespace

ScoreSpec score_spec(const Scan& scan, int threads) {
  RowWalk walk = RowWalk::of(scan.base);
  walk.threads = threads;
  return {ranking_of(scan.metric), scan.queries.dtype(), walk, scan.mask.defined()};
}

Scan Scan::batch(std::int64_t first, std::int64_t count) const {
  if (first == 0 && count >= queries.shape(0)) return *this;
  const Array own_mask = mask.defined() && mask.shape(0) > 1 ? mask.slice(0, first, first + count) : mask;
  return {metric, queries.slice(0, first, first + count), base, own_mask, first_index, best.rows(first, count)};
}

bool scans_several_queries(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  return device.subgroup_width >= 32 && device.max_shared_bytes >= (32 << 10) && device.max_loop_iterations == 0 &&
         masking_of(scan.mask) != Masking::by_pair;
}

void scan_all(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  const std::int64_t queries = scan.queries.shape(0), rows = scan.base.shape(0), k = scan.best.keys.shape(1);
  if (k > Shortlist::longest(device)) return score_and_select(scan);
  const ScoreSpec score = score_spec(scan, threads_for(scan, 256));
  const int pass = score.walk.rows_per_pass();
  const ScanSpec spec{score, Shortlist::capacity_for(device, k, pass), 0, k <= 256 ? queries_together(scan) : 1};

  const int usual = device.is_gpu ? resident_scans(spec) : 2;
  const int per_unit = runtime::choose("knn.workgroups", usual, {usual, 2, 3, 4, 6, 8});
  const std::int64_t parts =
      std::max<std::int64_t>(std::int64_t{device.compute_units} * per_unit / ceil_div(queries, spec.queries), 1);
  std::int64_t part_length = round_up(std::max(ceil_div(rows, parts), 2 * k), pass);
  // Keys for all rows are then the smaller, and quicker to select from.
  if (k > 256 && part_length <= 3 * k && rows > 8 * k) return score_and_select(scan);
  part_length = std::min({part_length, most_rows(scan, spec), round_up(rows, pass)});
  if (part_length >= 16 * pass && parts >= device.compute_units && scans_several_queries(scan) &&
      runtime::choose("knn.tickets", 1, {0, 1}) != 0) {
    const Array drawn = fill(empty({queries}, {int32, scan.base.device()}), 0);
    return run_parts(Kernel("knn_scan_by_tickets", scan_by_tickets_kernel), spec, scan, rows, pass, parts,
                     {leap_through(ceil_div(rows, pass)), drawn});
  }
  const std::int64_t batch = std::max<std::int64_t>(scratch_budget(device) / (16 * k * ceil_div(rows, part_length)), 1);
  for (std::int64_t first = 0; first < queries; first += batch) {
    run_parts(Kernel("knn_scan", scan_all_kernel), spec, scan.batch(first, batch), rows, part_length,
              ceil_div(rows, part_length), {leap_through(part_length / pass) * pass});
  }
}

void scan_survivors(const Scan& scan, const Summaries& summaries) {
  if (best_first_accepts(scan, summaries) &&
      runtime::choose("knn.best_first", best_first_suits(scan, summaries), {0, 1}) != 0) {
    return scan_best_first(scan, summaries);
  }
  const DeviceInfo& device = scan.base.device().info();
  const std::int64_t queries = scan.queries.shape(0), groups = summaries.words.shape(2), k = scan.best.keys.shape(1);
  const int threads = threads_for(scan, std::min(device.max_workgroup_size, 1024));
  const int items = Shortlist::longest(device) / std::max(threads, 256);
  const ScanSpec spec{score_spec(scan, threads), Shortlist::capacity_for(device, k, items * threads), items};
  const Grouping& grouping = summaries.grouping;

  // Each part scores k cells at the least, so there are only as many as would otherwise stand idle.
  const std::int64_t parts = std::max<std::int64_t>(std::max(512 / threads, 1) * device.compute_units / queries, 1);
  const std::int64_t part_length = std::min(std::max(ceil_div(groups, parts), 16 * k),
                                            std::max<std::int64_t>(most_rows(scan, spec) / grouping.group, 1));
  const std::int64_t batch =
      std::max<std::int64_t>(scratch_budget(device) / (16 * k * ceil_div(groups, part_length)), 1);
  for (std::int64_t first = 0; first < queries; first += batch) {
    Arguments arguments;
    Bounds::append(arguments, batch < queries ? summaries.batch(first, batch) : summaries);
    Groups::append(arguments, grouping);
    run_parts(Kernel("knn_scan_survivors", scan_survivors_kernel), spec, scan.batch(first, batch), groups, part_length,
              ceil_div(groups, part_length), arguments);
  }
}

}  // namespace warploom::ops::search
