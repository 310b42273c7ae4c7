#include "runtime/recording.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"
#include "warploom/capture.hpp"

namespace warploom {
namespace runtime {
namespace {

thread_local Recording* current_recording = nullptr;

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

std::shared_ptr<const Recording> Recording::make(const std::function<void()>& calls) {
  const auto recording = std::make_shared<Recording>();
  const PausedRecording outer;
  current_recording = recording.get();
  calls();
  current_recording = nullptr;
  recording->build_steps();
  return recording;
}

void Recording::add_launch(Context& context, const std::shared_ptr<const CompiledKernel>& kernel,
                           std::int64_t workgroups, std::vector<BoundArgument> bound,
                           const kernel::Arguments& arguments) {
  keep(kernel);
  keep(std::make_shared<kernel::Arguments>(arguments));
  Footprint footprint{.is_unknown = kernel->follows_pointers};
  for (std::size_t i = 0; i < bound.size(); ++i) {
    const BoundArgument& argument = bound[i];
    if (argument.allocation == nullptr) continue;
    // A kernel does not declare which way it uses a tensor map.
    const bool is_written = kernel->slots[i].is_written || argument.descriptor != nullptr;
    const auto base = reinterpret_cast<std::uintptr_t>(argument.allocation->handle);
    footprint.ranges.push_back({base + argument.begin, base + argument.end, is_written});
    if (is_written) written_.push_back(argument.allocation);
  }
  events_.emplace_back(
      DeviceLaunch{&context, {kernel->program.get(), workgroups, std::move(bound), std::move(footprint)}});
  ++launch_count_;
}

void Recording::add_host_launch(const std::function<void()>& work) {
  events_.emplace_back(work);
  has_host_launch_ = true;
  ++launch_count_;
}

void Recording::add_upload(const Array& destination, std::span<const std::byte> bytes) {
  events_.emplace_back(Upload{destination, {bytes.begin(), bytes.end()}});
}

void Recording::add_fault(Device device, std::string_view message) { faults_.emplace_back(device, message); }

void Recording::keep(const Array& array) {
  if (array.defined()) keep(array.view().storage);
}

void Recording::build_steps() {
  std::sort(written_.begin(), written_.end(), std::less<>());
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
      // Host code does not say what it writes.
      const Allocation* memory = &copy->destination.view().storage->allocation();
      if (!has_host_launch_ && !std::binary_search(written_.begin(), written_.end(), memory, std::less<>())) continue;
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
  if (runtime::Recording* outer = runtime::Recording::current()) return outer->add_host_launch(*this);
  recording_->replay();
}

int Graph::launch_count() const { return recording_->launch_count(); }

Graph capture(const std::function<void()>& calls) { return Graph(runtime::Recording::make(calls)); }

}  // namespace warploom
