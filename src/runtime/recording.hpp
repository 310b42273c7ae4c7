#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "runtime/dependencies.hpp"
#include "runtime/driver.hpp"

namespace warploom::runtime {

struct CompiledKernel;
class Storage;
class Warming;

struct RecordedLaunch {
  Program* program = nullptr;
  std::int64_t workgroups = 0;
  std::vector<BoundArgument> arguments;
  /// Meaningful on devices with `pointers`.
  Footprint footprint;
};

/// What a Driver also is if it can queue many launches for the price of one.
class GraphBuilder {
 public:
  /// Empty if it turns out that it cannot.
  virtual std::function<void()> build_graph(std::span<const RecordedLaunch> launches) = 0;

 protected:
  ~GraphBuilder() = default;
};

/// What lies behind a Graph.
class Recording {
 public:
  /// The one that this thread is making, or null.
  static Recording* current();
  /// With `warming`, launches are only compiled, and nothing can be replayed.
  static std::shared_ptr<const Recording> make(const std::function<void()>& calls, Warming* warming = nullptr);
  Warming* warming() const { return warming_; }

  /// Memory for a new array, which may be that of an earlier one that the function has let go of.
  std::shared_ptr<Storage> allocate(Context& context, std::int64_t bytes);

  void add_launch(Context& context, const std::shared_ptr<const CompiledKernel>& kernel, std::int64_t workgroups,
                  std::vector<BoundArgument> bound, const kernel::Arguments& arguments);
  void add_host_launch(const std::function<void()>& work);
  /// For an upload that has been done. It is repeated only if a launch changes that memory.
  void add_upload(const Array& destination, std::span<const std::byte> bytes);
  void add_fault(Device device, std::string_view message);
  /// For memory allocated while recording, which holds nothing until the first replay.
  void add_allocation(const std::shared_ptr<Storage>& storage);
  /// Each replay then counts as that use of the memory (runtime/access.hpp).
  void add_use(const std::shared_ptr<Storage>& storage, bool writes);
  /// For another graph that is called while recording.
  void add_graph(const std::shared_ptr<const Recording>& graph);
  /// Whether a launch recorded so far writes this memory.
  bool writes(const Storage& storage) const;
  /// For what launches reach without taking it as an argument, such as an array whose address is in a table.
  void keep(std::shared_ptr<const void> object) { kept_.push_back(std::move(object)); }
  void keep(const Array& array);

  void replay() const;
  int launch_count() const { return launch_count_; }

 private:
  struct DeviceLaunch {
    Context* context;
    RecordedLaunch launch;
  };
  struct Upload {
    Array destination;
    std::vector<std::byte> bytes;
  };
  /// Memory that arrays take in turn. The latest is in `allocated_`.
  struct Block {
    Context* context;
    std::shared_ptr<Storage> owner;
    std::weak_ptr<Storage> tenant;
  };
  using Step = std::function<void()>;

  void build_steps();

  Warming* warming_ = nullptr;
  std::multimap<std::int64_t, Block> blocks_;
  std::vector<std::variant<DeviceLaunch, Upload, Step>> events_;
  std::vector<const Allocation*> written_;
  std::set<std::shared_ptr<Storage>> allocated_;
  /// Memory from outside whose use must be checked or reported, and whether it is written.
  std::map<std::shared_ptr<Storage>, bool> used_;
  bool has_host_launch_ = false;
  int launch_count_ = 0;
  std::vector<std::pair<Device, std::string>> faults_;
  // Before `steps_`, so that a graph goes before its kernels do.
  std::vector<std::shared_ptr<const void>> kept_;
  std::vector<Step> steps_;
};

/// While it lives, this thread's launches run at once: for filling a cache, which must be right with or without a
/// replay.
class PausedRecording {
 public:
  PausedRecording();
  ~PausedRecording();
  PausedRecording(const PausedRecording&) = delete;
  PausedRecording& operator=(const PausedRecording&) = delete;

 private:
  Recording* paused_;
};

/// Throws Unsupported while this thread is recording. `action` completes "a captured function cannot ...".
void refuse_while_recording(std::string_view action);

}  // namespace warploom::runtime
