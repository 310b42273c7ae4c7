#include <algorithm>
#include <filesystem>
#include <list>
#include <set>

#include "cli/arguments.hpp"
#include "cli/commands.hpp"
#include "cli/knn.hpp"
#include "cli/output.hpp"
#include "cli/spelling.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "io/formats.hpp"
#include "io/npy.hpp"
#include "runtime/signature.hpp"
#include "warploom/io.hpp"
#include "warploom/print.hpp"

namespace warploom::cli {
namespace {

bool names_file(const std::string& text) {
  const std::string word = lower_case(trimmed(text));
  return !parse_number<double>(word) && word != "true" && word != "false";
}

void check_outputs(const registry::Op& op, const std::vector<std::string>& outputs) {
  std::string names;
  for (const std::string& name : op.result_names()) names += (names.empty() ? " (" : ", ") + name;
  const std::size_t results = std::max<std::size_t>(op.result_names().size(), 1);
  require<UsageError>(outputs.empty() || outputs.size() == results || registry::gives_list(op),
                      "{}: give one -o for each result: {}{}, not {}", op.name(), results,
                      names.empty() ? "" : names + ")", outputs.size());
  // A path that cannot be written should not come to light after an hour's work.
  std::set<std::filesystem::path> targets;
  for (const std::string& path : outputs) {
    require<UsageError>(path != "-", "{}: -o takes a file; without it, the values are shown", op.name());
    io::warn_if_misnamed(op.name(), path, io::Format::npy);
    const StagedFile trial(path);
    require<UsageError>(
        targets.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(trial.target()))).second,
        "{}: two results would go to {}", op.name(), path);
  }
}

/// None is replaced until all are on the disk.
void save_all(const std::vector<std::string>& paths, const registry::Results& results) {
  std::list<StagedFile> files;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    Progress::show("writing " + paths[i]);
    io::write_npy(files.emplace_back(paths[i]), results.at(i));
    files.back().finish();
  }
  for (StagedFile& file : files) file.commit();
}

registry::Results load_and_run(const registry::Op& op, const TypedArguments& arguments) {
  const registry::Call call = arguments.to_call(names_file, [](const std::string& path) {
    Progress::show("reading " + path);
    return load(path);
  });
  Progress::show(fmt::format("running {} on {}", op.name(), default_device()));
  return op(call);
}

registry::Results compute(const registry::Op& op, const RunOptions& options) {
  TypedArguments arguments(op);
  for (const std::string& assignment : options.parameters) arguments.set(respelled(op, assignment));
  arguments.set_arrays(options.inputs);
  check_outputs(op, options.outputs);

  const Progress progress;
  const registry::Results results = op.name() == "search.knn" ? stream_knn(arguments) : load_and_run(op, arguments);
  require<UsageError>(options.outputs.empty() || options.outputs.size() == results.size(),
                      "{}: give one -o for each result: {}, not {}", op.name(), results.size(), options.outputs.size());
  synchronize();  // what only the device can see is raised before any file is written
  save_all(options.outputs, results);
  return results;
}

}  // namespace

void run_op(const CommonOptions& common, const RunOptions& options) {
  const registry::Op& op = typed_op(options.op);
  const registry::Results results = compute(op, options);

  Json json = {{"op", op.name()}, {"device", default_device().str()}, {"results", Json::array()}};
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Array& x = results[i];
    const std::string name = i < op.result_names().size() ? op.result_names()[i] : "result";
    const bool saved = !options.outputs.empty();
    json["results"].push_back({{"name", name},
                               {"dtype", to_string(x.dtype())},
                               {"shape", std::vector(x.shape().begin(), x.shape().end())},
                               {"file", saved ? Json(options.outputs[i]) : Json()}});
    if (common.json) continue;
    fmt::print("{}: {} {}\n", saved ? options.outputs[i] : name, x.dtype(), x.shape());
    if (!saved) fmt::print("{}\n", to_string(x));
  }
  if (common.json) print_json(json);
}

}  // namespace warploom::cli
