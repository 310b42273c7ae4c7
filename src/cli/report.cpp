#include "cli/report.hpp"

#include <set>
#include <utility>

#include "core/files.hpp"
#include "warploom/error.hpp"
#include "warploom/tune.hpp"

namespace warploom::cli {
namespace {

constexpr int format_version = 1;

/// Checks the op once more, to see what it runs.
void add_kernels(Json& row, const registry::Op& op, const registry::Problem& problem) {
  Json kernels = Json::array();
  const Plan plan = observe_plan([&] {
    try {
      check(op, problem);
    } catch (const CompileError& error) {
      kernels.push_back({{"log", error.log()}, {"source", error.source()}});
    } catch (const Error&) {
      // The row has it already.
    }
  });
  std::set<std::string> seen;
  for (const PlannedLaunch& launch : plan.launches) {
    // The inputs and the reference are made on cpu, whose listings do not start with a comment.
    const bool is_printed = launch.source.starts_with("//") || launch.source.starts_with(';');
    if (!is_printed || !seen.insert(launch.source).second) continue;
    kernels.push_back({{"kernel", launch.kernel}, {"workgroups", launch.workgroups}, {"source", launch.source}});
  }
  row["kernels"] = kernels;
}

}  // namespace

Report::Report(std::string path)
    : path_(std::move(path)),
      json_{{"format", format_version}, {"warploom", WARPLOOM_VERSION},
            {"build", WARPLOOM_BUILD},  {"device", describe_devices({default_device()}, {})["devices"][0]},
            {"rates", nullptr},         {"running", nullptr},
            {"ops", Json::array()}} {
  save();
}

void Report::set(const std::string& key, Json value) {
  json_[key] = std::move(value);
  save();
}

void Report::begin(const registry::Op& op, const registry::Problem& problem) {
  op_ = &op;
  problem_ = problem;
  set("running", {{"op", op.name()}, {"dtype", to_string(problem.dtype.value_or(float32))}});
}

void Report::end(Json row) {
  row["dtype"] = json_["running"]["dtype"];
  if (!row.contains("skipped") && !row.value("passed", false)) add_kernels(row, *op_, problem_);
  json_["ops"].push_back(std::move(row));
  set("running", nullptr);
}

void Report::save() const { replace_file(path_, json_text(json_), false); }

}  // namespace warploom::cli
