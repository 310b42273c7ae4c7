#include "runtime/recording.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "runtime/access.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"
#include "warploom/capture.hpp"

namespace warploom {
namespace runtime {
namespace {

thread_local Recording* current_recording = nullptr;

/// Smaller arrays keep their own memory: sharing it would order launches that are short enough to run side by side.
constexpr std::int64_t least_reused_bytes = 128 << 10;

std::function<void()> join_launches(Context& context, std::vector<RecordedLaunch> launches) {
  if (auto* builder = dynamic_cast<GraphBuilder*>(&context.driver())) {
    if (std::function<void()> graph = builder->build_graph(launches)) {
      return [&context, maker = &context.driver(), graph = std::move(graph)] {
        // A forked child has another driver, which refuses all work and says why.
        &context.driver() == maker ? graph() : context.driver().synchronize();
      };
    }
  }
  return [&context, launches = std::move(launches)] {
    Driver& driver = context.driver();
    for (const RecordedLaunch& launch : launches) driver.launch(*launch.program, launch.workgroups, launch.arguments);
  };
}

}  // namespace

Recording* Recording::current() { return current_recording; }

std::shared_ptr<const Recording> Recording::make(const std::function<void()>& calls, Warming* warming) {
  const auto recording = std::make_shared<Recording>();
  recording->warming_ = warming;
  const PausedRecording outer;
  current_recording = recording.get();
  calls();
  current_recording = nullptr;
  if (warming == nullptr) recording->build_steps();
  return recording;
}

std::shared_ptr<Storage> Recording::allocate(Context& context, std::int64_t bytes) {
  if (bytes < least_reused_bytes) return std::make_shared<Storage>(context, bytes);
  auto block = std::find_if(blocks_.lower_bound(bytes), blocks_.upper_bound(2 * bytes), [&](const auto& sized) {
    return sized.second.context == &context && sized.second.tenant.use_count() <= 1;
  });
  if (block == blocks_.upper_bound(2 * bytes)) {
    const auto owner = std::make_shared<Storage>(context, bytes);
    block = blocks_.emplace(owner->allocation().bytes, Block{&context, owner});
  }
  auto tenant = std::make_shared<Storage>(block->second.owner);
  block->second.tenant = tenant;
  return tenant;
}

void Recording::add_launch(Context& context, const std::shared_ptr<const CompiledKernel>& kernel,
                           std::int64_t workgroups, std::vector<BoundArgument> bound,
                           const kernel::Arguments& arguments) {
  if (warming_ != nullptr) return;
  keep(kernel);
  for (const kernel::Argument& argument : arguments) {
    if (argument.descriptor != nullptr) keep(argument.descriptor);
    if (argument.array.defined() && !allocated_.contains(argument.array.view().storage)) keep(argument.array);
  }
  Footprint footprint{.is_unknown = kernel->follows_pointers};
  for (std::size_t i = 0; i < bound.size(); ++i) {
    const BoundArgument& argument = bound[i];
    if (argument.allocation == nullptr) continue;
    // A kernel does not declare which way it uses a tensor map.
    const bool is_written = kernel->slots[i].is_written || argument.descriptor != nullptr;
    const auto base = reinterpret_cast<std::uintptr_t>(argument.allocation->handle);
    const auto address = [&](std::int64_t offset) { return static_cast<std::uintptr_t>(base + offset); };
    footprint.ranges.push_back({address(argument.begin), address(argument.end), is_written});
    if (is_written) written_.push_back(argument.allocation);
  }
  events_.emplace_back(
      DeviceLaunch{&context, {kernel->program.get(), workgroups, std::move(bound), std::move(footprint)}});
  ++launch_count_;
}

void Recording::add_host_launch(const std::function<void()>& work) {
  if (warming_ != nullptr) return;
  events_.emplace_back(work);
  has_host_launch_ = true;
  ++launch_count_;
}

void Recording::add_upload(const Array& destination, std::span<const std::byte> bytes) {
  events_.emplace_back(Upload{destination, {bytes.begin(), bytes.end()}});
}

void Recording::add_fault(Device device, std::string_view message) { faults_.emplace_back(device, message); }

void Recording::add_allocation(const std::shared_ptr<Storage>& storage) { allocated_.insert(storage); }

void Recording::add_use(const std::shared_ptr<Storage>& storage, bool writes) {
  if (writes) written_.push_back(&storage->allocation());
  if (allocated_.contains(storage)) {
    // What was uploaded to it is no longer what the function gives.
    if (writes && storage->unwritten_bytes == 0) storage->unwritten_bytes = 1;
  } else if (storage->before_use || !writes) {
    used_[storage] |= writes;
  }
}

void Recording::add_graph(const std::shared_ptr<const Recording>& graph) {
  allocated_.insert(graph->allocated_.begin(), graph->allocated_.end());
  written_.insert(written_.end(), graph->written_.begin(), graph->written_.end());
  add_host_launch([graph] { graph->replay(); });
}

bool Recording::writes(const Storage& storage) const {
  return std::ranges::find(written_, &storage.allocation()) != written_.end();
}

void Recording::keep(const Array& array) {
  if (array.defined()) keep(array.view().storage);
}

void Recording::build_steps() {
  std::sort(written_.begin(), written_.end(), std::less<>());
  // Host code does not say what it writes.
  const auto may_write = [&](const Storage& storage) {
    return has_host_launch_ || std::ranges::binary_search(written_, &storage.allocation(), std::less<>());
  };
  for (const std::shared_ptr<Storage>& storage : allocated_) {
    if (!may_write(*storage)) storage->unwritten_bytes = 0;
  }
  Context* context = nullptr;
  std::vector<RecordedLaunch> run;
  const auto end_run = [&] {
    if (!run.empty()) steps_.push_back(join_launches(*context, std::exchange(run, {})));
  };
  for (auto& event : std::exchange(events_, {})) {
    if (auto* launch = std::get_if<DeviceLaunch>(&event)) {
      if (launch->context != context) end_run();
      context = launch->context;
      run.push_back(std::move(launch->launch));
    } else if (auto* copy = std::get_if<Upload>(&event)) {
      if (!may_write(*copy->destination.view().storage)) continue;
      end_run();
      steps_.emplace_back([again = std::move(*copy)] { upload(again.destination, again.bytes); });
    } else {
      end_run();
      steps_.push_back(std::get<Step>(std::move(event)));
    }
  }
  end_run();
}

void Recording::replay() const {
  for (const auto& [storage, is_written] : used_) note_use(*storage, is_written);
  for (const std::shared_ptr<Storage>& storage : allocated_)
    storage->unwritten_bytes.store(0, std::memory_order_relaxed);
  for (const Step& step : steps_) step();
  for (const auto& [device, message] : faults_) fault_flag(device, message);
}

PausedRecording::PausedRecording() : paused_(std::exchange(current_recording, nullptr)) {}
PausedRecording::~PausedRecording() { current_recording = paused_; }

void refuse_while_recording(std::string_view action) {
  require<Unsupported>(current_recording == nullptr,
                       "capture: a captured function cannot {}; do that before or after the capture", action);
}

}  // namespace runtime

void Graph::operator()() const {
  if (runtime::Recording* outer = runtime::Recording::current()) return outer->add_graph(recording_);
  recording_->replay();
}

int Graph::launch_count() const { return recording_->launch_count(); }

Graph capture(const std::function<void()>& calls) { return Graph(runtime::Recording::make(calls)); }

}  // namespace warploom
