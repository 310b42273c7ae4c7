#include "backends/webgpu/queue.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "core/require.hpp"
#include "core/shape.hpp"

namespace warploom::backends::webgpu {
namespace {

constexpr int launches_per_batch = 32;
/// A batch that binds this much is worth a submission of its own, if the device is running out of work.
constexpr std::uint64_t large_batch_bytes = 16 << 20;
/// Each holds command buffers and descriptors, so the host may not run further ahead.
constexpr std::uint64_t most_batches_in_flight = 32;
/// NVIDIA's Vulkan driver wakes a waiting thread up to a millisecond late, so a wait begins by spinning, as CUDA's
/// does.
constexpr std::chrono::milliseconds longest_spin{100};
constexpr std::size_t most_bind_groups = 1024;
constexpr std::size_t uniform_buffer_bytes = 64 << 10;
/// Transfers are staged in pieces, since running out of staging memory loses the device.
constexpr std::int64_t transfer_piece_bytes = 16 << 20;

std::string& text_at(void* address) { return *static_cast<std::string*>(address); }

void note_error(const WGPUDevice*, Code, WGPUStringView message, void* error, void*) {
  // Later errors only follow from the first.
  if (text_at(error).empty()) text_at(error) = to_string(message) + " ";
}

void note_loss(const WGPUDevice*, Code, WGPUStringView message, void* loss, void*) {
  text_at(loss) = to_string(message) + " ";
}

void note_device(Code, WGPUDevice made, WGPUStringView message, void* device, void* error) {
  *static_cast<WGPUDevice*>(device) = made;
  if (made == nullptr) text_at(error) = to_string(message);
}

}  // namespace

Queue::Queue(WGPUAdapter adapter, const WGPULimits& limits, std::span<const Code> features, bool is_gpu)
    : spins_(is_gpu && !in_browser),
      uniform_alignment_(limits.minUniformBufferOffsetAlignment),
      longest_grid_axis_(limits.maxComputeWorkgroupsPerDimension) {
  const WGPUDeviceDescriptor descriptor{
      .requiredFeatureCount = features.size(),
      .requiredFeatures = features.data(),
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_loss, .userdata1 = &loss_},
      .uncapturedErrorCallbackInfo = {.callback = note_error, .userdata1 = &error_}};
  // wgpu-native answers before it returns.
  WGPUDevice device = nullptr;
  api().adapter_request_device(
      adapter, &descriptor,
      {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_device, .userdata1 = &device, .userdata2 = &error_});
  require<DeviceError>(device != nullptr, "webgpu: the adapter gave no device: {}", error_);
  device_.reset(device);
  queue_.reset(api().device_get_queue(device));
  uniform_buffer_ = create_buffer(uniform_buffer_bytes, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
}

std::string Queue::take_error() {
  require<DeviceError>(loss_.empty(), "webgpu: the device was lost, and its arrays with it: {}", loss_);
  return std::exchange(error_, {});
}

void Queue::check(std::string_view doing) {
  const std::string error = take_error();
  require<DeviceError>(error.empty(), "webgpu: {} failed: {}", doing, error);
}

OwnedBuffer Queue::create_buffer(std::int64_t bytes, Flags usage) {
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = static_cast<std::uint64_t>(bytes)};
  for (bool has_waited = false;; has_waited = true) {
    OwnedBuffer buffer(api().create_buffer(device(), &descriptor));
    const std::string error = take_error();
    if (error.empty()) return buffer;
    // wgpu files this under validation errors, so only its text tells.
    require<DeviceError>(error.find("Not enough memory") != std::string::npos, "webgpu: allocating failed: {}", error);
    require<OutOfMemory>(!has_waited, "webgpu: the device has no room for {} more bytes", bytes);
    // Released buffers are freed only once the work that used them is known to be done.
    wait();
  }
}

void Queue::release_buffer(WGPUBuffer buffer) {
  // A bind group would keep its memory, and take a later buffer at its address for it.
  bind_groups_.clear();
  api().buffer_release(buffer);
}

void Queue::write(WGPUBuffer buffer, std::int64_t offset, std::span<const std::byte> source) {
  // A write takes effect before the batch being gathered.
  if (std::find(buffers_in_use_.begin(), buffers_in_use_.end(), buffer) != buffers_in_use_.end()) submit();
  for (std::size_t done = 0; done < source.size(); done += transfer_piece_bytes) {
    const std::size_t bytes = std::min<std::size_t>(source.size() - done, transfer_piece_bytes);
    api().queue_write_buffer(queue_.get(), buffer, offset + done, source.data() + done, bytes);
    check("an upload");
    bytes_written_ += static_cast<std::int64_t>(bytes);
    // A browser bounds its own staging memory, and an upload there cannot wait.
    if (bytes_written_ >= 4 * transfer_piece_bytes && !in_browser) wait();
  }
}

void Queue::read(WGPUBuffer buffer, std::int64_t offset, std::span<std::byte> destination) {
  // Held here, so that a read that fails leaves no mapped buffer for the next.
  OwnedBuffer held = std::move(readback_buffer_);
  if (!held) held = create_buffer(transfer_piece_bytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
  WGPUBuffer readback = held.get();
  while (!destination.empty()) {
    const std::int64_t skipped = offset % 4;
    const std::int64_t bytes = std::min<std::int64_t>(std::ssize(destination), transfer_piece_bytes - skipped);
    const std::int64_t copied = round_up(skipped + bytes, 4);
    end_pass();
    api().copy_buffer_to_buffer(encoder(), buffer, offset - skipped, readback, 0, copied);
    submit();

    const auto note_mapping = [](Code status, WGPUStringView message, void* error, void*) {
      if (status != WGPUMapAsyncStatus_Success) text_at(error) = to_string(message) + " ";
    };
    api().buffer_map_async(readback, WGPUMapMode_Read, 0, copied,
                           {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = note_mapping, .userdata1 = &error_});
    wait();
    const auto* mapped = static_cast<const std::byte*>(api().buffer_get_const_mapped_range(readback, 0, copied));
    std::memcpy(destination.data(), mapped + skipped, bytes);
    api().buffer_unmap(readback);
    offset += bytes;
    destination = destination.subspan(bytes);
  }
  readback_buffer_ = std::move(held);
}

WGPUCommandEncoder Queue::encoder() {
  if (!encoder_) encoder_.reset(api().create_encoder(device(), nullptr));
  return encoder_.get();
}

void Queue::end_pass() {
  if (pass_) api().pass_end(pass_.get());
  pass_.reset();
}

WGPUBindGroup Queue::bind_group(const Pipeline& pipeline, std::span<const WGPUBindGroupEntry> entries) {
  key_.assign(1, pipeline.serial);
  for (const WGPUBindGroupEntry& entry : entries) {
    key_.insert(key_.end(), {reinterpret_cast<std::uintptr_t>(entry.buffer), entry.offset, entry.size});
  }
  if (const auto found = bind_groups_.find(key_); found != bind_groups_.end()) return found->second.get();

  const WGPUBindGroupDescriptor descriptor{
      .layout = pipeline.bindings.get(), .entryCount = entries.size(), .entries = entries.data()};
  Owned<WGPUBindGroup, &Api::bind_group_release> group(api().create_bind_group(device(), &descriptor));
  check("binding a kernel's arguments");
  if (bind_groups_.size() == most_bind_groups) bind_groups_.clear();
  return bind_groups_.emplace(key_, std::move(group)).first->second.get();
}

void Queue::dispatch(const Pipeline& pipeline, std::span<WGPUBindGroupEntry> entries,
                     std::span<const std::byte> uniforms, std::int64_t workgroups) {
  check("launching");
  if (uniforms_.size() + uniforms.size() > uniform_buffer_bytes) submit();
  entries[0] = {.buffer = uniform_buffer_.get(), .size = uniforms.size()};
  WGPUBindGroup group = bind_group(pipeline, entries);

  const auto uniform_offset = static_cast<std::uint32_t>(uniforms_.size());
  uniforms_.insert(uniforms_.end(), uniforms.begin(), uniforms.end());
  uniforms_.resize(round_up(std::ssize(uniforms_), uniform_alignment_));
  for (const WGPUBindGroupEntry& entry : entries.subspan(1)) {
    buffers_in_use_.push_back(entry.buffer);
    bytes_bound_ += entry.size;
  }

  if (!pass_) pass_.reset(api().begin_compute_pass(encoder(), nullptr));
  api().set_pipeline(pass_.get(), pipeline.handle.get());
  api().set_bind_group(pass_.get(), 0, group, 1, &uniform_offset);
  // A long grid is folded into even rows, which leaves fewer idle workgroups than there are rows.
  const std::int64_t rows = ceil_div(workgroups, longest_grid_axis_);
  api().dispatch_workgroups(pass_.get(), ceil_div(workgroups, rows), rows, 1);

  const bool is_large = bytes_bound_ >= large_batch_bytes;
  if (++launches_ == launches_per_batch || (is_large && (submitted_ < 2 || has_finished(submitted_ - 1)))) submit();
}

void Queue::send() {
  end_pass();
  const Owned<WGPUCommandBuffer, &Api::command_buffer_release> commands(api().encoder_finish(encoder(), nullptr));
  if (!uniforms_.empty()) {
    api().queue_write_buffer(queue_.get(), uniform_buffer_.get(), 0, uniforms_.data(), uniforms_.size());
  }
  encoder_.reset();
  uniforms_.clear();
  buffers_in_use_.clear();
  launches_ = 0;
  bytes_bound_ = 0;
  bytes_written_ = 0;
  // Submitting faulty commands, or to a lost device, would abort the process.
  check("recording launches");

  WGPUCommandBuffer handle = commands.get();
  const std::uint64_t index = api().queue_submit_for_index(queue_.get(), 1, &handle);
  ++submitted_;
  const auto count = [](Code, void* finished, void*) { ++*static_cast<std::uint64_t*>(finished); };
  api().queue_on_submitted_work_done(
      queue_.get(), {.mode = WGPUCallbackMode_AllowSpontaneous, .callback = count, .userdata1 = &finished_});
  if (submitted_ - finished_ > most_batches_in_flight) {
    const std::uint64_t older = index - most_batches_in_flight / 2;
    api().poll(device(), true, &older);
  }
}

std::uint64_t Queue::submit() {
  if (encoder_ || bytes_written_ > 0) send();
  return submitted_;
}

bool Queue::has_finished(std::uint64_t submission) {
  if (finished_ < submission && loss_.empty()) api().poll(device(), false, nullptr);
  return finished_ >= submission || !loss_.empty();
}

void Queue::wait() {
  check("waiting");
  const std::uint64_t last = submit();
  const auto patience_ends = std::chrono::steady_clock::now() + longest_spin;
  while (spins_ && !has_finished(last) && std::chrono::steady_clock::now() < patience_ends) std::this_thread::yield();
  api().poll(device(), true, nullptr);
  check("waiting");
}

}  // namespace warploom::backends::webgpu
