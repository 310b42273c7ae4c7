#include "warploom/capture.hpp"

#include "module.hpp"
#include "warploom/warm.hpp"

namespace warploom::python {
namespace {

struct CapturedFunction {
  Graph graph;
  nb::object result;
};

}  // namespace

void bind_capture(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<CapturedFunction>(module, "Graph", "Recorded launches, and the arrays that they work on.")
      .def_prop_ro("launch_count", [](const CapturedFunction& self) { return self.graph.launch_count(); })
      .def(
          "__call__",
          [](const CapturedFunction& self) {
            {
              const ReleasedGil released;
              self.graph();
            }
            return self.result;
          },
          "Queues the launches again, and returns what the function returned: the same arrays, with new values.");
  module.def(
      "capture",
      [](const nb::callable& function) {
        nb::object result;
        Graph graph = capture([&] { result = function(); });
        return CapturedFunction{std::move(graph), result};
      },
      "fn"_a, "Calls `fn()` once, and records its launches in place of running them.");
  module.def(
      "warm",
      [](const nb::callable& function) {
        warm([&] {
          const AcquiredGil acquired;
          function();
        });
      },
      "fn"_a, Waits(),
      "Calls `fn()` once, and compiles on all cores the kernels that it would launch, without running them.");
  module.def(
      "export_cache",
      [](nb::handle path) { return without_gil([name = to_path(path)] { return export_cache(name); }); }, "path"_a,
      "Writes the disk cache's kernels and tuned plans to one file, and returns how many entries that is.");
  module.def(
      "import_cache",
      [](nb::handle path) { return without_gil([name = to_path(path)] { return import_cache(name); }); }, "path"_a,
      "Adds an exported cache's entries to the disk cache, and returns how many were new.");
}

}  // namespace warploom::python
