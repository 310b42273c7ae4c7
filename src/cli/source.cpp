#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/problem.hpp"
#include "core/require.hpp"

namespace warploom::cli {
namespace {

Json to_json(const Plan& plan) {
  Json json = {{"choices", Json::array()}, {"launches", Json::array()}};
  for (const auto& [name, value, candidates] : plan.choices) {
    json["choices"].push_back({{"name", name}, {"value", value}, {"candidates", candidates}});
  }
  for (const PlannedLaunch& launch : plan.launches) {
    json["launches"].push_back({{"kernel", launch.kernel},
                                {"workgroups", launch.workgroups},
                                {"workgroup_size", launch.workgroup_size},
                                {"cluster_size", launch.cluster_size},
                                {"shared_bytes", launch.shared_bytes},
                                {"source", launch.source}});
  }
  return json;
}

}  // namespace

void show_source(const CommonOptions& common, const SourceOptions& options) {
  const registry::Op& op = typed_op(options.op);
  registry::Problem problem = read_problem(op, options.problem);
  try {
    problem.device = options.target.empty() ? default_device() : offline_device(options.target);
  } catch (const InvalidArgument& error) {
    throw UsageError(error.what());
  }
  const registry::Specialization kernels = op.specialize(problem);
  if (common.json) return print_json(to_json(kernels.plan()));
  fmt::print("{}", kernels.source());
}

}  // namespace warploom::cli
