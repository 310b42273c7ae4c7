#include "backends/vulkan/vulkan.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>
#include <utility>

#include "backends/vulkan/queue.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/recording.hpp"

namespace warploom::backends::vulkan {
namespace {

using runtime::Allocation;
using runtime::BoundArgument;

std::uintptr_t address_of(const Allocation& allocation) { return reinterpret_cast<std::uintptr_t>(allocation.handle); }

/// The most work for one submission. Systems reset a GPU whose submission takes 2 s or more. This is 16 ms of a compute
/// unit with 64 lanes at 1 GHz, or four times that on a discrete GPU, whose units we can count.
double work_limit(const Adapter& adapter) {
  const bool is_discrete = adapter.properties.device_type == physical_device_type_discrete_gpu;
  return (is_discrete ? 4e9 : 1e9) * adapter.info.compute_units;
}

/// Calls `record` on slices of a launch that keep within that limit, as far as whole rounds of workgroups allow.
template <class Record>
void for_each_slice(const Adapter& adapter, const Pipeline& pipeline, std::int64_t workgroups,
                    std::span<const BoundArgument> arguments, const Record& record) {
  const double each =
      pipeline.work.of_workgroup(workgroups, [&](ir::Id parameter) { return arguments[parameter].bits; });
  // Enough to fill the device, so that a kernel whose workgroups all run at once is never divided.
  const std::int64_t round = std::int64_t{adapter.info.compute_units} * 16;
  const double rounds = std::clamp(work_limit(adapter) / (each * static_cast<double>(round)), 1.0, 0x1p31);
  const std::int64_t longest = static_cast<std::int64_t>(rounds) * round;
  for (std::int64_t first = 0; first < workgroups; first += longest) {
    const std::int64_t count = std::min(longest, workgroups - first);
    record(Slice{pipeline, arguments, workgroups, first, count, each * static_cast<double>(count)});
  }
}

/// An order in which launches that do not depend on each other are neighbours, so that they share barriers.
std::vector<int> order_by_depth(std::span<const runtime::RecordedLaunch> launches) {
  std::vector<runtime::Footprint> footprints;
  for (const runtime::RecordedLaunch& launch : launches) footprints.push_back(launch.footprint);
  std::vector<int> depths;
  for (const std::vector<int>& earlier : runtime::find_dependencies(footprints)) {
    int depth = 0;
    for (const int launch : earlier) depth = std::max(depth, depths[launch] + 1);
    depths.push_back(depth);
  }
  std::vector<int> order(launches.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int launch) { return depths[launch]; });
  return order;
}

struct VulkanProgram final : runtime::Program {
  std::shared_ptr<const Pipeline> pipeline;
};

class VulkanDriver final : public runtime::Driver, public runtime::GraphBuilder {
 public:
  explicit VulkanDriver(Adapter adapter) : adapter_(std::move(adapter)) {}

  const DeviceInfo& info() const override { return adapter_.info; }

  Allocation allocate(std::int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    State& opened = state();
    try {
      return {reinterpret_cast<void*>(opened.heap.allocate(bytes)), bytes};
    } catch (const OutOfMemory&) {
      // Released buffers are freed only when the work that uses them has finished.
      opened.queue.wait();
    }
    return {reinterpret_cast<void*>(opened.heap.allocate(bytes)), bytes};
  }

  void release(const Allocation& allocation) noexcept override {
    const std::lock_guard lock(mutex_);
    if (auto emptied = state_->heap.release(address_of(allocation), allocation.bytes)) {
      state_->queue.retire(std::move(emptied));
      state_->queue.collect();
    }
  }

  void upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) override {
    if (source.empty()) return;
    const std::lock_guard lock(mutex_);
    Queue& queue = state().queue;
    const std::uintptr_t address = address_of(to) + offset;
    const Place place = state_->heap.locate(address, std::ssize(source));
    if (place.buffer->mapped != nullptr && (std::ssize(source) > transfer_piece_bytes || queue.is_idle())) {
      queue.wait();
      std::memcpy(place.mapped(), source.data(), source.size());
      return;
    }
    for (std::int64_t done = 0; done < std::ssize(source); done += transfer_piece_bytes) {
      queue.commands().upload(address + done,
                              source.subspan(done, std::min(transfer_piece_bytes, std::ssize(source) - done)));
      queue.submit_if_due();
    }
  }

  void download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) override {
    const std::lock_guard lock(mutex_);
    if (destination.empty()) return state().queue.wait();
    const std::uintptr_t address = address_of(from) + offset;
    const Place place = state().heap.locate(address, std::ssize(destination));
    if (!place.buffer->is_cached) return download_in_pieces(address, destination);
    state_->queue.wait();
    std::memcpy(destination.data(), place.mapped(), destination.size());
  }

  std::string source(const ir::Kernel& kernel) const override {
    return print::spirv_assembly(kernel, info(), adapter_.features);
  }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    std::unique_lock lock(mutex_);
    const OpenDevice& device = state().device;
    lock.unlock();
    auto program = std::make_unique<VulkanProgram>();
    program->pipeline = retired_after_use(std::make_shared<Pipeline>(device, kernel));
    return program;
  }

  void launch(runtime::Program& program, std::int64_t workgroups, std::span<const BoundArgument> arguments) override {
    const std::lock_guard lock(mutex_);
    Queue& queue = state_->queue;
    for_each_slice(adapter_, pipeline_of(program), workgroups, arguments, [&](const Slice& slice) {
      if (is_full(queue.commands(), slice)) queue.submit();
      queue.commands().dispatch(slice);
      queue.submit_if_due();
    });
  }

  std::function<void()> build_graph(std::span<const runtime::RecordedLaunch> launches) override {
    auto parts = std::make_shared<std::deque<Commands>>();
    std::unique_lock lock(mutex_);
    for (const int number : order_by_depth(launches)) {
      const runtime::RecordedLaunch& launch = launches[number];
      for_each_slice(adapter_, pipeline_of(*launch.program), launch.workgroups, launch.arguments,
                     [&](const Slice& slice) {
                       if (parts->empty() || is_full(parts->back(), slice)) {
                         parts->emplace_back(state_->device, state_->heap).begin(command_buffer_usage_simultaneous_use);
                       }
                       parts->back().dispatch(slice);
                     });
    }
    for (Commands& part : *parts) part.end();
    lock.unlock();
    return [this, recorded = retired_after_use(std::move(parts))] {
      const std::lock_guard replay_lock(mutex_);
      for (const Commands& part : *recorded) state_->queue.submit(part.handle());
    };
  }

  void synchronize() override {
    const std::lock_guard lock(mutex_);
    if (state_) state_->queue.wait();
  }

  std::function<bool()> fence() override {
    const std::lock_guard lock(mutex_);
    return [this, batch = state().queue.submit()] {
      const std::lock_guard inner_lock(mutex_);
      return state_->queue.has_finished(batch);
    };
  }

 private:
  struct State {
    explicit State(const Adapter& adapter) : device(adapter), heap(device), queue(device, heap) {}
    OpenDevice device;
    Heap heap;
    Queue queue;
    /// Of two pieces.
    std::optional<Buffer> downloads;
  };

  State& state() { return state_ ? *state_ : state_.emplace(adapter_); }

  static const Pipeline& pipeline_of(const runtime::Program& program) {
    return *static_cast<const VulkanProgram&>(program).pipeline;
  }

  bool is_full(const Commands& commands, const Slice& next) const {
    return commands.load().work > 0 && commands.load().work + next.work > work_limit(adapter_);
  }

  /// A pointer whose last copy hands the object to the queue, since queued work may still be using it.
  template <class T>
  std::shared_ptr<const T> retired_after_use(std::shared_ptr<T> object) {
    const T* const address = object.get();
    return {address, [this, object = std::move(object)](const T*) mutable {
              const std::lock_guard lock(mutex_);
              state_->queue.retire(std::move(object));
            }};
  }

  /// The device copies each piece while the host takes the one before.
  void download_in_pieces(std::uintptr_t address, std::span<std::byte> destination) {
    Queue& queue = state_->queue;
    if (!state_->downloads) state_->downloads.emplace(state_->device, Buffer::Use::downloads, 2 * transfer_piece_bytes);
    const auto place = [&](std::int64_t at) { return Place{&*state_->downloads, at % (2 * transfer_piece_bytes)}; };
    const auto length = [&](std::int64_t at) { return std::min(transfer_piece_bytes, std::ssize(destination) - at); };
    const auto start = [&](std::int64_t at) {
      if (length(at) > 0) queue.commands().download(address + at, place(at), length(at));
      return queue.submit();
    };
    std::uint64_t batch = start(0);
    for (std::int64_t at = 0; at < std::ssize(destination); at += transfer_piece_bytes) {
      queue.wait_for(std::exchange(batch, start(at + transfer_piece_bytes)));
      std::memcpy(&destination[at], place(at).mapped(), length(at));
    }
  }

  Adapter adapter_;
  std::mutex mutex_;
  std::optional<State> state_;
};

}  // namespace

runtime::Drivers discover() {
  runtime::Drivers drivers;
  for (Adapter& adapter : find_adapters()) drivers.push_back(std::make_unique<VulkanDriver>(std::move(adapter)));
  return drivers;
}

}  // namespace warploom::backends::vulkan
