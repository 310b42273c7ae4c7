#include "cli/results.hpp"

#include <algorithm>
#include <filesystem>
#include <list>
#include <set>

#include "cli/output.hpp"
#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "io/formats.hpp"
#include "io/npy.hpp"
#include "warploom/print.hpp"

namespace warploom::cli {

ResultFiles::ResultFiles(std::string op, std::vector<std::string> names, std::vector<std::string> paths, bool is_list)
    : op_(std::move(op)), names_(std::move(names)), paths_(std::move(paths)) {
  std::string listed;
  for (const std::string& name : names_) listed += (listed.empty() ? " (" : ", ") + name;
  const std::size_t results = std::max<std::size_t>(names_.size(), 1);
  require<UsageError>(paths_.empty() || paths_.size() == results || is_list,
                      "{}: give one -o for each result: {}{}, not {}", op_, results, listed.empty() ? "" : listed + ")",
                      paths_.size());
  // A path that cannot be written should not come to light after an hour's work.
  std::set<std::filesystem::path> targets;
  for (const std::string& path : paths_) {
    require<UsageError>(path != "-", "{}: -o takes a file; without it, the values are shown", op_);
    io::warn_if_misnamed(op_, path, io::Format::npy);
    const StagedFile trial(path);
    require<UsageError>(
        targets.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(host::to_path(trial.target()))))
            .second,
        "{}: two results would go to {}", op_, path);
  }
}

void ResultFiles::save(const registry::Results& results) const {
  require<UsageError>(paths_.empty() || paths_.size() == results.size(), "{}: give one -o for each result: {}, not {}",
                      op_, results.size(), paths_.size());
  const Progress progress;
  synchronize();  // what only the device can see is raised before any file is written
  std::list<StagedFile> files;
  for (std::size_t i = 0; i < paths_.size(); ++i) {
    Progress::show("writing " + paths_[i]);
    io::write_npy(files.emplace_back(paths_[i]), results.at(i));
    files.back().finish();
  }
  for (StagedFile& file : files) file.commit();
}

void ResultFiles::deliver(const CommonOptions& common, const registry::Results& results) const {
  save(results);
  Json json = {{"op", op_}, {"device", default_device().str()}, {"results", Json::array()}};
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Array& x = results[i];
    const std::string name = i < names_.size() ? names_[i] : "result";
    const bool saved = !paths_.empty();
    json["results"].push_back({{"name", name},
                               {"dtype", to_string(x.dtype())},
                               {"shape", std::vector(x.shape().begin(), x.shape().end())},
                               {"file", saved ? Json(paths_[i]) : Json()}});
    if (common.json) continue;
    fmt::print("{}: {} {}\n", saved ? paths_[i] : name, x.dtype(), x.shape());
    if (!saved) fmt::print("{}\n", to_string(x));
  }
  if (common.json) print_json(json);
}

}  // namespace warploom::cli
