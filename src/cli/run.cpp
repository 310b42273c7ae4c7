#include "cli/arguments.hpp"
#include "cli/commands.hpp"
#include "cli/knn.hpp"
#include "cli/output.hpp"
#include "cli/results.hpp"
#include "cli/spelling.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "runtime/signature.hpp"
#include "warploom/io.hpp"

namespace warploom::cli {
namespace {

bool names_file(const std::string& text) {
  const std::string word = lower_case(trimmed(text));
  return !parse_number<double>(word) && word != "true" && word != "false";
}

registry::Results load_and_run(const registry::Op& op, const TypedArguments& arguments) {
  const registry::Call call = arguments.to_call(names_file, [](const std::string& path) {
    Progress::show("reading " + path);
    return load(path);
  });
  Progress::show(fmt::format("running {} on {}", op.name(), default_device()));
  return op(call);
}

registry::Results compute(const registry::Op& op, const TypedArguments& arguments) {
  const Progress progress;
  registry::Results results = op.name() == "search.knn" ? stream_knn(arguments) : load_and_run(op, arguments);
  synchronize();
  return results;
}

}  // namespace

void run_op(const CommonOptions& common, const RunOptions& options) {
  const registry::Op& op = typed_op(options.op);
  TypedArguments arguments(op);
  for (const std::string& assignment : options.parameters) arguments.set(respelled(op, assignment));
  arguments.set_arrays(options.inputs);
  const ResultFiles files(op.name(), op.result_names(), options.outputs, registry::gives_list(op));
  files.deliver(common, compute(op, arguments));
}

}  // namespace warploom::cli
