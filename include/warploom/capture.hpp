#pragma once

#include <functional>
#include <memory>

namespace warploom {

namespace runtime {
class Recording;
}

/// Recorded launches. Calling it queues them again, on the same arrays, which it keeps alive.
class Graph {
 public:
  explicit Graph(std::shared_ptr<const runtime::Recording> recording) : recording_(std::move(recording)) {}
  void operator()() const;
  int launch_count() const;

 private:
  std::shared_ptr<const runtime::Recording> recording_;
};

/// Calls `calls` once, and records the kernels that it launches on this thread in place of running them. Arrays that it
/// makes get their values when the graph is called, so it cannot read any back. Numbers keep the values that they had.
Graph capture(const std::function<void()>& calls);

}  // namespace warploom
