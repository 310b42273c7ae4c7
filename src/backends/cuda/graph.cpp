#include "backends/cuda/graph.hpp"

#include "backends/modules/driver.hpp"

namespace warploom::backends::cuda {

// The legacy default stream cannot be captured, so the launches are made again on a stream of the graph's own.
std::function<void()> build_graph(const Api& api, modules::Queue& queue,
                                  std::span<const runtime::RecordedLaunch> launches) {
  using Owned = std::shared_ptr<void>;
  const modules::Queue::Current current(queue);
  Handle stream = nullptr;
  api.check(api.create_stream(&stream, stream_non_blocking), "create a stream");
  const Owned stream_owner(stream, api.destroy_stream);

  Handle graph = nullptr;
  api.check(api.begin_capture(stream, capture_mode_relaxed), "begin a graph");
  for (const runtime::RecordedLaunch& launch : launches) {
    static_cast<const modules::ModuleProgram*>(launch.program)->launch(stream, launch.workgroups, launch.arguments);
  }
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
