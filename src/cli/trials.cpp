// The commands check, bench, tune and cache.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <optional>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/problem.hpp"
#include "cli/report.hpp"
#include "core/require.hpp"
#include "warploom/tune.hpp"
#include "warploom/warm.hpp"

namespace warploom::cli {
namespace {

using registry::Op;
using registry::Problem;

const std::vector<std::string> main_ops = {"add",  "gelu",   "sum",        "argmax",  "softmax",  "matmul",
                                           "gemv", "conv2d", "max_pool2d", "fft.fft", "fft.rfft", "search.knn"};

/// With `main_ops`, one of every family.
const std::vector<std::string> other_families = {"random.normal", "concat",     "cumulative_sum",
                                                 "sort",          "layer_norm", "linalg.solve",
                                                 "attention",     "optim.Adam", "ode.solve"};
/// These have kernels of their own for 16 bits, most of them on matrix units.
const std::vector<std::string> half_ops = {"add", "softmax", "matmul", "conv2d", "attention", "search.knn"};

struct Trial {
  const Op* op;
  Problem problem;
};

/// One op's outcome, for people and for programs.
struct Row {
  std::string text;
  Json json;
  bool failed = false;
};

std::vector<const Op*> chosen_ops(const TrialOptions& options, bool all_by_default, bool functions_only) {
  std::vector<const Op*> ops;
  for (const std::string& name : options.ops) ops.push_back(&typed_op(name));
  if (!ops.empty()) return ops;
  require<UsageError>(options.problem.shapes.empty() && options.problem.parameters.empty(),
                      "name the ops that --shape and -p are for");
  for (const std::string& name : options.all || all_by_default ? registry::names() : main_ops) {
    const Op* op = registry::find(name);
    if (op != nullptr && (op->definition().is_function || !functions_only)) ops.push_back(op);
  }
  return ops;
}

std::vector<Trial> trials_of(const std::vector<const Op*>& ops, const TrialOptions& options) {
  std::vector<Trial> trials;
  for (const Op* op : ops) trials.push_back({op, read_problem(*op, options.problem)});
  return trials;
}

/// An op that fails does not stop the rest. One that cannot take the dtype is passed over, unless it was asked for.
void try_each(const CommonOptions& common, const TrialOptions& options, const std::vector<Trial>& trials, Json report,
              const std::function<Row(const Op&, const Problem&)>& attempt,
              const std::function<void(const Json& row)>& record = {}) {
  report["device"] = default_device().str();
  report["ops"] = Json::array();
  int failures = 0;
  std::size_t skips = 0;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const auto& [op, problem] = trials[i];
    const std::string& name = op->name();
    Row row;
    try {
      const Progress progress;
      Progress::show(fmt::format("{} ({} of {})", name, i + 1, trials.size()));
      row = attempt(*op, problem);
    } catch (const Error& error) {
      const bool is_refusal = dynamic_cast<const Unsupported*>(&error) != nullptr ||
                              (dynamic_cast<const InvalidArgument*>(&error) != nullptr && problem.dtype);
      const bool skipped = is_refusal && options.ops.empty();
      skips += skipped ? 1 : 0;
      row = {fmt::format("{:<7} {}", skipped ? "skipped" : "FAILED", error.what()),
             {{skipped ? "skipped" : "failure", error.what()}},
             !skipped};
    }
    failures += row.failed ? 1 : 0;
    row.json["op"] = name;
    report["ops"].push_back(row.json);
    if (record) record(row.json);
    if (!common.json) fmt::print("{}\n", row.text);
    std::fflush(stdout);
  }
  if (common.json) print_json(report);
  require<Error>(failures == 0, "{} of {} ops failed on {}", failures, trials.size(), default_device());
  require<Error>(skips < trials.size(), "no op could run on {}", default_device());
}

std::string duration(double seconds) {
  return seconds < 1e-3 ? fmt::format("{:7.1f} us", seconds * 1e6) : fmt::format("{:7.2f} ms", seconds * 1e3);
}

void print_device(const CommonOptions& common) {
  if (!common.json) fmt::print("{}: {}\n", default_device(), default_device().info().name);
}

Row check_row(const Op& op, const Problem& problem) {
  const CheckResult result = check(op, problem);
  return {
      fmt::format("{:<7} error {:7.1e} of {:7.1e}  {}", result.passed() ? "ok" : "FAILED", result.error,
                  result.tolerance, result.call),
      {{"call", result.call}, {"passed", result.passed()}, {"error", result.error}, {"tolerance", result.tolerance}},
      !result.passed()};
}

Json to_json(const DeviceRates& rates) {
  return {{"bytes_per_second", rates.bytes_per_second}, {"operations_per_second", rates.operations_per_second}};
}

Row bench_row(const BenchResult& result, const DeviceRates& rates) {
  const double bytes_per_second = static_cast<double>(result.bytes) / result.seconds;
  const double operations_per_second = result.operations / result.seconds;
  const double of_copy = bytes_per_second / rates.bytes_per_second;
  const double of_arithmetic = operations_per_second / rates.operations_per_second;
  // The greater share names what limits the op.
  const std::string rate =
      of_arithmetic > of_copy
          ? fmt::format("{:9.1f} GFLOP/s {:4.0f}% of arithmetic", operations_per_second / 1e9, 100 * of_arithmetic)
          : fmt::format("{:9.1f} GB/s    {:4.0f}% of copy      ", bytes_per_second / 1e9, 100 * of_copy);
  return {fmt::format("{} {}  {}", duration(result.seconds), rate, result.call),
          {{"call", result.call},
           {"seconds", result.seconds},
           {"bytes", result.bytes},
           {"operations", result.operations},
           {"share_of_copy", of_copy},
           {"share_of_arithmetic", of_arithmetic}}};
}

Row tune_row(const TuneResult& result) {
  Json choices = Json::object();
  std::string text = fmt::format("{} -> {}  {:4.2f}x  {}\n    {} other plans tried:", duration(result.default_seconds),
                                 duration(result.tuned_seconds), result.default_seconds / result.tuned_seconds,
                                 result.call, result.plans_tried);
  for (const auto& [name, value] : result.choices) {
    choices[name] = value;
    text += fmt::format(" {}={}", name, value);
  }
  if (result.choices.empty()) text += " the default stays";
  for (const std::string& reason : result.dropped) text += "\n    dropped " + reason.substr(0, reason.find('\n'));
  return {text,
          {{"call", result.call},
           {"default_seconds", result.default_seconds},
           {"tuned_seconds", result.tuned_seconds},
           {"choices", choices},
           {"plans_tried", result.plans_tried},
           {"dropped", result.dropped}}};
}

bool is_among(const std::vector<std::string>& names, const Op& op) { return std::ranges::count(names, op.name()) > 0; }

void check_and_report(const CommonOptions& common, const TrialOptions& options, std::vector<Trial> trials) {
  if (options.ops.empty() && options.problem.dtype.empty()) {
    for (const DType dtype : {float16, bfloat16}) {
      for (const std::string& name : half_ops) trials.push_back({&registry::get(name), {.dtype = dtype}});
    }
  }
  Report report(options.report);
  std::optional<DeviceRates> rates;
  const auto attempt = [&](const Op& op, const Problem& problem) {
    report.begin(op, problem);
    Row row = check_row(op, problem);
    if (row.failed || (options.ops.empty() && !is_among(main_ops, op) && !is_among(other_families, op))) return row;
    if (!rates) report.set("rates", to_json(rates.emplace(measure_rates())));
    const Row timed = bench_row(bench(op, problem), *rates);
    row.text += "\n     " + timed.text;
    row.json["timing"] = timed.json;
    return row;
  };
  try_each(common, options, trials, {}, attempt, [&](const Json& row) { report.end(row); });
}

}  // namespace

void check_device(const CommonOptions& common, const TrialOptions& options) {
  const std::vector<Trial> trials = trials_of(chosen_ops(options, true, false), options);
  print_device(common);
  if (!options.report.empty()) return check_and_report(common, options, trials);
  try_each(common, options, trials, {}, check_row);
}

void bench_device(const CommonOptions& common, const TrialOptions& options) {
  const std::vector<const Op*> ops = chosen_ops(options, false, true);
  print_device(common);
  const DeviceRates rates = measure_rates();
  if (!common.json) {
    fmt::print("copy: {:.1f} GB/s; float32 arithmetic: {:.1f} GFLOP/s\n", rates.bytes_per_second / 1e9,
               rates.operations_per_second / 1e9);
  }
  try_each(common, options, trials_of(ops, options), to_json(rates), [&](const Op& op, const Problem& problem) {
    registry::Problem offline = problem;
    offline.device = offline_device("cuda");
    require<Unsupported>(!op.can_specialize(offline) || !op.specialize(offline).plan().launches.empty(),
                         "{}: it launches no kernel", op.name());
    return bench_row(bench(op, problem), rates);
  });
}

void tune_device(const CommonOptions& common, const TrialOptions& options) {
  const std::vector<const Op*> ops = chosen_ops(options, false, true);
  require<UsageError>(options.dry_run || !cache_info().directory.empty(),
                      "tune: the cache is off; set WARPLOOM_CACHE_DIR, or add --dry-run");
  print_device(common);
  try_each(common, options, trials_of(ops, options), {}, [&](const Op& op, const Problem& problem) {
    const auto progress = [&](std::string_view plan) {
      constexpr std::size_t fits_a_line = 50;
      Progress::show(fmt::format("{}: {}", op.name(), plan.substr(plan.rfind(' ') + 1, fits_a_line)));
    };
    return tune_row(tune(op, problem, {options.seconds, !options.dry_run, progress}));
  });
}

void manage_cache(const CommonOptions& common, const CacheOptions& options) {
  const bool takes_file = options.action == "export" || options.action == "import";
  require<UsageError>(takes_file != options.file.empty() &&
                          (options.action == "clear" || ((takes_file || options.action == "info") && !options.tuning)),
                      "cache: say info, clear or clear --tuning, or export FILE or import FILE");
  if (options.action == "export") export_cache(options.file);
  if (options.action == "import") import_cache(options.file);
  if (options.action == "clear") clear_kernel_cache();
  if (options.tuning) clear_tuning();
  const CacheInfo info = cache_info();
  if (common.json) {
    return print_json({{"directory", info.directory},
                       {"kernels", info.kernels},
                       {"kernel_bytes", info.kernel_bytes},
                       {"tuning_files", info.tuning_files}});
  }
  if (info.directory.empty()) return fmt::print("The cache is off.\n");
  fmt::print("{}\n  {} compiled kernels, {:.1f} MiB\n  {} tuned devices\n", info.directory, info.kernels,
             static_cast<double>(info.kernel_bytes) / (1 << 20), info.tuning_files.size());
  for (const std::string& path : info.tuning_files) fmt::print("    {}\n", path);
}

}  // namespace warploom::cli
