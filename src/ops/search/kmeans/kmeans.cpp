#include "warploom/kmeans.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/require.hpp"
#include "dist/values.hpp"
#include "ops/common/arrays.hpp"
#include "ops/search/kmeans/seeding.hpp"
#include "ops/search/search.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/recording.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/fuse.hpp"
#include "warploom/indexing.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/math.hpp"
#include "warploom/search.hpp"
#include "warploom/views.hpp"

namespace warploom::search {
namespace {

using namespace ops::search;

constexpr std::string_view op = "kmeans";

std::vector<double> on_host(const Array& x) { return x.to("cpu").to_vector<double>(); }

Array sum_of_squared_differences(const Array& a, const Array& b) {
  static const auto total = fuse([](auto x, auto y) { return sum(square(x - y)); }, "kmeans_squares");
  return total(a, b);
}

double finite(double inertia) {
  require(std::isfinite(inertia),
          "{}: the squared distances add up to {}; x and init must be finite, and so must those", op, inertia);
  return inertia;
}

/// The steps of an iteration, on this rank's rows.
class Lloyd {
 public:
  struct Assignment {
    Array labels;
    Array squared_distances;
  };
  struct Update {
    Array centres;
    /// Of the assignment that was averaged.
    double inertia;
    double squared_moves;
    /// The clusters that have no row, and so stayed where they were.
    std::vector<std::int64_t> empty;
  };

  Lloyd(const Array& x, const dist::Group& group) : x_(x), group_(group) {}

  Assignment assign(const Array& centres) const {
    // As in an Index, a float16 copy may take an eighth of the device's memory.
    const DeviceInfo& device = x_.device().info();
    const bool keeps_sketch = device.memory_bytes == 0 || 2 * x_.size() <= device.memory_bytes / 8;
    Search search(x_, 1, Metric::sqeuclidean, {}, centres.dtype(), keeps_sketch ? &sketch_ : nullptr);
    for (Chunk& chunk : split_into_chunks(centres, 0, device)) search.visit(chunk);
    const auto [scores, indices] = search.result();
    return {indices.select(1, 0), scores.select(1, 0)};
  }

  Array inertia(const Assignment& assignment) const {
    return summed_over_ranks(group_, sum(assignment.squared_distances));
  }

  Update iterate(const Array& centres) const {
    const Assignment assignment = assign(centres);
    const Update update = average(centres, assignment);
    if (update.empty.empty()) return update;
    hand_over_farthest(assignment, update.empty);
    return average(centres, assignment);
  }

  double mean_variance(std::int64_t all_rows) const {
    const Array mean = divide(summed_over_ranks(group_, sum(x_, {.axis = 0})), static_cast<double>(all_rows));
    const auto squares = summed_over_ranks(group_, sum_of_squared_differences(x_, mean)).item<double>();
    return squares / static_cast<double>(all_rows * std::max<std::int64_t>(x_.shape(1), 1));
  }

 private:
  Update average(const Array& centres, const Assignment& assignment) const {
    static const auto mean_or_kept = fuse(
        [](auto total, auto count, auto kept) { return where(count > 0, total / cast(count, total.dtype()), kept); },
        "kmeans_means");
    const std::int64_t k = centres.shape(0);
    const Array counts = summed_over_ranks(group_, index_add(zeros({k}, {int64, x_.device()}), assignment.labels, 1));
    const Array totals = summed_over_ranks(group_, index_add(zeros_like(centres), assignment.labels, x_));
    const Array means = mean_or_kept(totals, expand_dims(counts, 1), centres);
    // One wait fetches all that the host needs.
    const std::vector<double> report =
        on_host(concat({inertia(assignment), sum_of_squared_differences(means, centres), counts.astype(x_.dtype())},
                       {.axis = std::nullopt}));
    Update update{means, finite(report[0]), finite(report[1]), {}};
    for (std::int64_t cluster = 0; cluster < k; ++cluster) {
      if (report[2 + cluster] == 0) update.empty.push_back(cluster);
    }
    return update;
  }

  /// Relabels the rows of all ranks that lie farthest from their centres, one for each of these clusters.
  void hand_over_farthest(const Assignment& assignment, const std::vector<std::int64_t>& clusters) const {
    const std::int64_t count = std::ssize(clusters), offered = std::min(count, x_.shape(0));
    const auto [distances, rows] = topk(assignment.squared_distances, offered);
    const std::vector<double> offers = on_host(group_.all_gather(pad(distances, {0, count - offered})));
    std::vector<std::int64_t> order(offers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t offer) { return offers[offer]; });
    // Each rank's offers descend, so those that are taken are its first.
    std::vector<std::int64_t> labels;
    for (std::int64_t i = 0; i < count && offers[order[i]] > 0; ++i) {
      if (order[i] / count == group_.rank()) labels.push_back(clusters[i]);
    }
    put(assignment.labels, rows.slice(0, 0, std::ssize(labels)), Array(labels, x_.device()));
  }

  Array x_;
  dist::Group group_;
  mutable KeptQueries sketch_;
};

/// Returns what the ranks must agree on.
std::string check(const Array& x, std::int64_t k, const KmeansOptions& options) {
  runtime::refuse_while_recording("run kmeans, which decides on the host when to stop");
  require_vectors(op, "x", x, false);
  require_dimension(op, "x", x, x.shape(1));
  const DType dtype = score_dtype(x.dtype(), x.dtype());
  ops::require_arithmetic(op, ops::common_device(op, {x, options.centres}), dtype);
  require(options.iterations >= 0, "{}: iterations must not be negative; got {}", op, options.iterations);
  require(options.tolerance >= 0, "{}: tolerance must be 0 or more; got {}", op, options.tolerance);
  require(options.init == "k-means++" || options.init == "random",
          "{}: init must be 'k-means++', 'random' or an array; got '{}'", op, options.init);
  if (options.centres.defined()) {
    const Shape shape{k, x.shape(1)};
    require(options.centres.shape() == shape && !is_complex(options.centres.dtype()),
            "{}: the first centres must be real, with the shape {}; got {} {}", op, shape, options.centres.dtype(),
            options.centres.shape());
  }
  return fmt::format("rows of {} {}\nk = {}\ninit = {}\niterations = {}\ntolerance = {}\nseed = {}\n{}", x.shape(1),
                     dtype, k, options.init, options.iterations, options.tolerance, options.seed,
                     dist::describe_values(options.group, "first centres", options.centres));
}

}  // namespace

Clusters kmeans(const Array& x, std::int64_t k, const KmeansOptions& options) {
  const runtime::OpEntry entry("search.kmeans");
  const dist::Group& group = options.group;
  group.require_agreement(op, [&] { return check(x, k, options); });
  const std::vector<std::int64_t> counts = dist::all_gather_list(group, std::vector{x.shape(0)});
  const std::int64_t all_rows = std::reduce(counts.begin(), counts.end());
  require(k >= 1 && k <= all_rows, "{}: k must be from 1 to the number of rows, {}; got {}", op, all_rows, k);

  const Array rows = ops::contiguous(x.astype(score_dtype(x.dtype(), x.dtype())));
  Array centres = options.centres.defined()  ? copy(options.centres.astype(rows.dtype()))
                  : options.init == "random" ? random_centres(rows, k, options.seed, group)
                                             : spread_centres(rows, k, options.seed, group);
  const Lloyd lloyd(rows, group);
  const bool may_stop_early = options.iterations > 1 && options.tolerance > 0;
  const double small_move = may_stop_early ? options.tolerance * lloyd.mean_variance(all_rows) : 0;
  for (int done = 0; done < options.iterations; ++done) {
    const Lloyd::Update update = lloyd.iterate(centres);
    centres = update.centres;
    if (options.progress) options.progress(done + 1, update.inertia);
    if (update.squared_moves <= small_move) break;
  }
  const Lloyd::Assignment last = lloyd.assign(centres);
  // A first centre that is not finite attracts no row, and so leaves no trace in the inertia.
  if (options.iterations == 0) finite(sum_of_squared_differences(centres, centres).item<double>());
  return {centres, last.labels, finite(lloyd.inertia(last).item<double>())};
}

}  // namespace warploom::search
