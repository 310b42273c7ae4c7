#include "backends/cuda/graph.hpp"

#include "backends/modules/driver.hpp"
#include "core/require.hpp"

namespace warploom::backends::cuda {
namespace {

/// Gives each launch only the predecessors that it needs, so that small independent kernels run side by side.
void add_nodes(const Api& api, Handle stream, std::span<const runtime::RecordedLaunch> launches) {
  std::vector<runtime::Footprint> footprints;
  for (const runtime::RecordedLaunch& launch : launches) footprints.push_back(launch.footprint);
  std::vector<Handle> nodes;
  for (const std::vector<int>& earlier : runtime::find_dependencies(footprints)) {
    std::vector<Handle> predecessors;
    for (const int position : earlier) predecessors.push_back(nodes[position]);
    api.check(api.update_capture_dependencies(stream, predecessors.data(), nullptr, predecessors.size(),
                                              set_capture_dependencies),
              "link a graph's nodes");
    const runtime::RecordedLaunch& launch = launches[nodes.size()];
    static_cast<const modules::ModuleProgram*>(launch.program)->launch(stream, launch.workgroups, launch.arguments);

    int status = 0;
    const Handle* added = nullptr;
    const void* edges = nullptr;
    std::size_t count = 0;
    api.check(api.capture_info(stream, &status, nullptr, nullptr, &added, &edges, &count), "find a graph's node");
    ensure(count == 1, "a launch adds one node");
    nodes.push_back(*added);
  }
  // A capture may end only once the stream comes after every node.
  api.check(api.update_capture_dependencies(stream, nodes.data(), nullptr, nodes.size(), set_capture_dependencies),
            "link a graph's nodes");
}

}  // namespace

// The legacy default stream cannot be captured, so the launches are made again on a stream of the graph's own.
std::function<void()> build_graph(const Api& api, modules::Queue& queue,
                                  std::span<const runtime::RecordedLaunch> launches) {
  if (api.capture_info == nullptr) return {};
  using Owned = std::shared_ptr<void>;
  const modules::Queue::Current current(queue);
  const std::lock_guard lock(queue.whole_context());
  Handle stream = nullptr;
  api.check(api.create_stream(&stream, stream_non_blocking), "create a stream");
  const Owned stream_owner(stream, api.destroy_stream);

  Handle graph = nullptr;
  api.check(api.begin_capture(stream, capture_mode_relaxed), "begin a graph");
  add_nodes(api, stream, launches);
  api.check(api.end_capture(stream, &graph), "end a graph");
  const Owned graph_owner(graph, api.destroy_graph);

  Handle executable = nullptr;
  api.check(api.instantiate_graph(&executable, graph, 0), "instantiate a graph");
  return [&api, &queue, owner = Owned(executable, api.destroy_executable_graph)] {
    const modules::Queue::Turn turn(queue);
    api.check(api.launch_graph(owner.get(), turn.stream()), "launch a graph");
  };
}

}  // namespace warploom::backends::cuda
