// The command `index`, which keeps a search.Index in a file.
#include <filesystem>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "cli/results.hpp"
#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "warploom/io.hpp"
#include "warploom/search.hpp"

namespace warploom::cli {
namespace {

using search::Index;

/// No array for a file that was left out.
Array read(const std::string& path, Device device) {
  if (path.empty()) return {};
  Progress::show("reading " + path);
  return load(path, device);
}

Index open(const std::string& path, Device device) {
  Progress::show("reading " + path);
  return Index::load(path, {device});
}

bool is_the_index(const IndexRequest& request, const std::string& path) {
  std::error_code absent;
  return std::filesystem::equivalent(host::to_path(request.index), host::to_path(path), absent);
}

/// Only searches compute anything, so the rest work on cpu, where the rows need not fit on a device.
Index changed(const IndexRequest& request) {
  const Device host("cpu");
  if (request.action == "build") {
    for (const std::string& path : {request.input, request.ids}) {
      require<UsageError>(!is_the_index(request, path), "index build: the index would replace its own {}, {}",
                          path == request.input ? "rows" : "ids", path);
    }
    return Index(read(request.input, host), {.metric = request.metric, .ids = read(request.ids, host)});
  }
  Index index = open(request.index, host);
  if (request.action == "add") index.add(read(request.input, host), {read(request.ids, host)});
  if (request.action == "remove") index.remove(read(request.input, host));
  return index;
}

Index changed_and_saved(const IndexRequest& request) {
  const Progress progress;
  Index index = changed(request);
  if (request.action == "info") return index;
  Progress::show("writing " + request.index);
  index.save(request.index);
  return index;
}

registry::Results found(const IndexRequest& request) {
  const Progress progress;
  const Device device = default_device();
  const Array queries = read(request.input, device), mask = read(request.mask, device);
  const Index index = open(request.index, device);
  Progress::show(fmt::format("searching {} rows on {}", index.size(), device));
  if (request.radius) {
    const auto [offsets, scores, ids] = index.range_search(queries, *request.radius, {mask});
    return {offsets, scores, ids};
  }
  const auto [scores, ids] = index.search(queries, request.k, {mask, request.pad});
  return {scores, ids};
}

}  // namespace

void use_index(const CommonOptions& common, const IndexRequest& request) {
  if (request.action == "search") {
    for (const std::string& path : request.outputs)
      require<UsageError>(!is_the_index(request, path), "index search: a result would replace the index, {}", path);
    const ResultFiles files("index search",
                            request.radius ? std::vector<std::string>{"offsets", "scores", "ids"}
                                           : std::vector<std::string>{"scores", "ids"},
                            request.outputs);
    return files.deliver(common, found(request));
  }
  const Index index = changed_and_saved(request);
  if (common.json) {
    return print_json({{"file", request.index},
                       {"rows", index.size()},
                       {"dimension", index.dimension()},
                       {"dtype", to_string(index.dtype())},
                       {"metric", index.metric()},
                       {"added", index.added()}});
  }
  fmt::print("{}: {} rows of {} {}, by {}\n", request.index, index.size(), index.dimension(), index.dtype(),
             index.metric());
}

}  // namespace warploom::cli
