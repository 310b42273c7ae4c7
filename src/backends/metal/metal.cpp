#include "backends/metal/metal.hpp"

#include <cstring>
#include <limits>
#include <mutex>
#include <set>

#include "backends/metal/pipeline.hpp"
#include "backends/metal/queue.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "print/metal.hpp"

namespace warploom::backends::metal {
namespace {

using runtime::Allocation;
using runtime::BoundArgument;

constexpr std::size_t buffer_slots = 31;
/// The most that setBytes takes.
constexpr std::size_t most_argument_bytes = 4096;
/// On macOS a copy between buffers moves whole words.
constexpr std::int64_t word = 4;
/// A larger upload waits for the queue, where a smaller one joins it as a copy.
constexpr std::int64_t largest_queued_upload = 1 << 20;

/// Metal does not tell it, so this is about the least that such a chip has.
int core_count(std::string_view chip) {
  return chip.ends_with("Ultra") ? 48 : chip.ends_with("Max") ? 24 : chip.ends_with("Pro") ? 14 : 8;
}

DeviceInfo describe(Id device, Id process) {
  DeviceInfo info = print::describe_metal({});
  info.name = text_of(api().name(device));
  // Metal and its compiler are part of the system. This text has its build number.
  info.driver = "Metal, macOS " + text_of(api().system_version(process));
  info.memory_bytes = static_cast<std::int64_t>(api().working_set_bytes(device));
  info.max_buffer_bytes = static_cast<std::int64_t>(api().max_buffer_bytes(device));
  info.max_shared_bytes = static_cast<int>(api().max_shared_bytes(device));
  info.compute_units = core_count(info.name);
  return info;
}

struct MetalProgram final : runtime::Program {
  /// A number's bytes in the struct of arguments. Hand-written source takes each number in a slot of its own instead.
  struct Field {
    std::size_t offset;
    std::size_t bytes;
  };

  explicit MetalProgram(const ir::Kernel& kernel) : threads(kernel.workgroup_size) {
    const std::size_t count = kernel.parameters.size();
    require<Unsupported>(!kernel.hand_written || count <= buffer_slots,
                         "{}: Metal takes up to {} arrays and numbers; got {}", kernel.name, buffer_slots, count);
    // The struct starts with a zero.
    std::int64_t end = sizeof(std::uint32_t);
    for (const ir::Parameter& parameter : kernel.parameters) {
      const std::size_t bytes = parameter.memory == ir::none ? itemsize(parameter.dtype) : 0;
      if (bytes > 0) end = round_up(end, static_cast<std::int64_t>(bytes));
      fields.push_back({static_cast<std::size_t>(end), bytes});
      end += static_cast<std::int64_t>(bytes);
    }
    struct_bytes = kernel.hand_written ? 0 : round_up(end, sizeof(std::int64_t));
    require<Unsupported>(struct_bytes <= most_argument_bytes, "{}: Metal takes up to {} bytes of numbers; got {}",
                         kernel.name, most_argument_bytes, struct_bytes);
  }

  Owned pipeline;
  UInteger threads;
  std::vector<Field> fields;
  std::size_t struct_bytes = 0;
};

class MetalDriver final : public runtime::Driver {
 public:
  MetalDriver(Id device, Id process)
      : device_(api().retain(device)), info_(describe(device, process)), queue_(device) {}

  const DeviceInfo& info() const override { return info_; }

  Allocation allocate(std::int64_t bytes) override {
    require<OutOfMemory>(bytes <= info_.max_buffer_bytes, "Metal allows {} bytes in one buffer",
                         info_.max_buffer_bytes);
    const Turn turn(mutex_);
    // Metal would give more, and the machine would start to swap. Queued work may hold buffers that were released.
    const auto fits = [&] {
      return static_cast<std::int64_t>(api().allocated_bytes(device_.get())) + bytes <= info_.memory_bytes;
    };
    if (!fits()) queue_.wait();
    require<OutOfMemory>(fits(), "macOS recommends no more for the GPU");
    return {*own_buffers_.insert(new_buffer(bytes).release()).first, bytes};
  }

  void release(const Allocation& allocation) noexcept override {
    const Turn turn(mutex_);
    own_buffers_.erase(allocation.handle);
    api().release(allocation.handle);
  }

  void upload(const Allocation& to, std::int64_t offset, std::span<const std::byte> source) override {
    if (source.empty()) return;
    const Turn turn(mutex_);
    const std::int64_t bytes = std::ssize(source);
    const bool is_whole_words = offset % word == 0 && bytes % word == 0;
    if (is_private(to)) {
      require<Unsupported>(is_whole_words, "a private Metal buffer can be written from the host only in whole words");
    } else if (!is_whole_words || bytes > largest_queued_upload || queue_.is_idle()) {
      queue_.wait();
      std::memcpy(contents(to.handle) + offset, source.data(), bytes);
      return;
    }
    const Owned staging = new_buffer(bytes);
    std::memcpy(contents(staging.get()), source.data(), bytes);
    api().copy(queue_.blit_encoder(), staging.get(), 0, to.handle, offset, bytes);
    end_command(bytes, is_borrowed(to));
  }

  void download(const Allocation& from, std::int64_t offset, std::span<std::byte> destination) override {
    if (destination.empty()) return synchronize();
    const Turn turn(mutex_);
    Owned staging;
    if (is_private(from)) {
      const std::int64_t first = offset / word * word, bytes = round_up(offset + std::ssize(destination), word) - first;
      staging = new_buffer(bytes);
      api().copy(queue_.blit_encoder(), from.handle, first, staging.get(), 0, bytes);
      offset -= first;
    }
    queue_.wait();
    std::memcpy(destination.data(), contents(staging ? staging.get() : from.handle) + offset, destination.size());
  }

  std::string source(const ir::Kernel& kernel) const override { return print::metal_source(kernel, info_); }

  std::unique_ptr<runtime::Program> compile(const ir::Kernel& kernel) override {
    auto program = std::make_unique<MetalProgram>(kernel);
    const AutoreleasePool pool;
    program->pipeline = make_pipeline(device_.get(), info_, kernel);
    return program;
  }

  void launch(runtime::Program& any_program, std::int64_t workgroups,
              std::span<const BoundArgument> arguments) override {
    const auto& program = static_cast<MetalProgram&>(any_program);
    const std::uint64_t threads = workgroups * program.threads;
    require<Unsupported>(threads <= std::numeric_limits<std::uint32_t>::max(),
                         "Metal numbers up to 2^32 - 1 threads, and this call needs {}; work on slices of the arrays",
                         threads);
    const Turn turn(mutex_);
    Id encoder = queue_.compute_encoder();
    api().set_pipeline(encoder, program.pipeline.get());
    const bool has_struct = program.struct_bytes > 0;
    numbers_.assign(program.struct_bytes, std::byte{0});
    UInteger slot = has_struct ? 1 : 0;
    std::int64_t bytes = 0;
    bool borrows = false;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const BoundArgument& argument = arguments[i];
      if (argument.allocation != nullptr) {
        api().set_buffer(encoder, argument.allocation->handle, argument.offset, slot++);
        bytes += argument.end - argument.begin;
        borrows |= is_borrowed(*argument.allocation);
      } else if (has_struct) {
        std::memcpy(&numbers_[program.fields[i].offset], &argument.bits, program.fields[i].bytes);
      } else {
        api().set_bytes(encoder, &argument.bits, program.fields[i].bytes, slot++);
      }
    }
    if (has_struct) api().set_bytes(encoder, numbers_.data(), numbers_.size(), 0);
    api().dispatch(encoder, {static_cast<UInteger>(workgroups)}, {program.threads});
    end_command(bytes, borrows);
  }

  void synchronize() override {
    const Turn turn(mutex_);
    queue_.wait();
  }

  std::function<bool()> fence() override {
    const Turn turn(mutex_);
    return [this, batch = queue_.commit()] {
      const Turn later(mutex_);
      return queue_.has_finished(batch);
    };
  }

 private:
  struct Turn {
    explicit Turn(std::mutex& mutex) : lock(mutex) {}
    std::lock_guard<std::mutex> lock;
    AutoreleasePool pool;
  };

  Owned new_buffer(std::int64_t bytes) const {
    Owned buffer(api().new_buffer(device_.get(), bytes, resource_storage_mode_shared));
    require<OutOfMemory>(buffer != nullptr, "Metal could not make a buffer of {} bytes", bytes);
    return buffer;
  }

  static std::byte* contents(Id buffer) { return static_cast<std::byte*>(api().contents(buffer)); }

  bool is_borrowed(const Allocation& allocation) const { return !own_buffers_.contains(allocation.handle); }

  /// Whether only the GPU can reach it.
  bool is_private(const Allocation& allocation) const {
    return is_borrowed(allocation) && (api().resource_options(allocation.handle) & resource_storage_mode_private) != 0;
  }

  /// Nothing orders another library's queue after ours, so a command that uses its buffer ends before the call does.
  void end_command(std::int64_t bytes, bool borrows) { borrows ? queue_.wait() : queue_.count_command(bytes); }

  Owned device_;
  DeviceInfo info_;

  std::mutex mutex_;
  Queue queue_;
  std::set<Id> own_buffers_;
  std::vector<std::byte> numbers_;
};

}  // namespace

runtime::Drivers discover() {
  const AutoreleasePool pool;
  Id process = api().process(api().find_class("NSProcessInfo"));
  require<Unsupported>(api().system_is_at_least(process, {14}), "it needs macOS 14 or later, and this is {}",
                       text_of(api().system_version(process)));
  const Owned all(api().copy_all_devices());
  runtime::Drivers drivers;
  for (UInteger i = 0; i < api().count(all.get()); ++i) {
    Id device = api().element(all.get(), i);
    // From this family on, SIMD-groups are 32 wide and have matrices.
    if (api().supports_family(device, gpu_family_apple7))
      drivers.push_back(std::make_unique<MetalDriver>(device, process));
  }
  require<Unsupported>(!drivers.empty(),
                       "it needs the GPU of an M1 or later; on an Intel Mac or in a virtual machine, try webgpu");
  return drivers;
}

}  // namespace warploom::backends::metal
