#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "backends/cpu/checker.hpp"
#include "backends/cpu/program.hpp"
#include "core/thread_pool.hpp"

namespace warploom::backends::cpu {
namespace {

/// Operations that take about as long as waking a thread.
constexpr double cost_of_a_helper = 1 << 19;
/// More pieces even out the threads' ends; fewer keep each one's stream through memory unbroken.
constexpr int pieces_per_thread = 16;

/// An output this large pushes itself out of the caches anyway, so reading its lines before writing them is a waste.
constexpr std::int64_t least_uncached_bytes = 16 << 20;

std::vector<Stream> make_streams(const Interface& interface, std::span<const runtime::BoundArgument> arguments) {
  const auto start = [](const runtime::BoundArgument& argument) {
    return argument.allocation != nullptr ? Slot::of(argument.allocation->handle).bits + argument.offset : 0;
  };
  std::vector<Stream> streams(interface.memories.size());
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    const ir::Id memory = interface.parameters[k].memory;
    if (memory == ir::none || interface.loaded[memory]) continue;
    if (arguments[k].end - arguments[k].begin < least_uncached_bytes) continue;
    const auto is_same = [&](const auto& other) { return start(other) == start(arguments[k]); };
    const bool in_place = std::count_if(arguments.begin(), arguments.end(), is_same) > 1;
    streams[memory].uncached = !in_place;
  }
  return streams;
}

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

/// One thread's means of running a launch's workgroups.
class Worker {
 public:
  Worker(const Program& program, std::int64_t workgroups, std::span<const runtime::BoundArgument> arguments,
         const CheckOptions* checks)
      : program_(program),
        scratch_(new CacheLine[program.scratch_bytes / sizeof(CacheLine)]),
        slots_(program.slots),
        levels_(program.interface.levels + 1),
        streams_(make_streams(program.interface, arguments)) {
    frame_ = {
        .slots = slots_.data(), .levels = levels_.data(), .scratch = reinterpret_cast<std::byte*>(scratch_.get())};
    frame_.buffer = frame_.scratch + program.buffer;
    if (checks != nullptr) frame_.checker = &checker_.emplace(program, arguments, *checks);
    for (const Register id : program.in_scratch) slots_[id] = Slot::of(frame_.scratch + slots_[id].bits);
    for (std::size_t k = 0; k < program.interface.parameters.size(); ++k) {
      const runtime::BoundArgument& argument = arguments[k];
      const bool is_buffer = program.interface.parameters[k].kind == ir::Parameter::Kind::buffer;
      slots_[program.interface.parameter_registers[k]].bits =
          is_buffer ? Slot::of(argument.allocation->handle).bits + argument.offset : argument.bits;
    }
    frame_.streams = streams_.data();
    slots_[group_count_register].bits = workgroups;
    frame_.activate_first(program.interface.lanes);
    run_steps(program.steps.data(), frame_);
  }

  void run(std::int64_t first, std::int64_t limit) {
    const bool uncached = std::any_of(streams_.begin(), streams_.end(), std::mem_fn(&Stream::uncached));
    for (std::int64_t group = first; group < limit; ++group) {
      slots_[group_id_register].bits = group;
      if (checker_) checker_->begin_workgroup(frame_);
      run_steps(&program_.steps[program_.body], frame_);
      for (Stream& stream : streams_) stream.end_workgroup(group == next_group_);
      next_group_ = group + 1;
    }
    if (uncached) hwy::FlushStream();
  }

 private:
  const Program& program_;
  std::unique_ptr<CacheLine[]> scratch_;
  std::vector<Slot> slots_;
  std::vector<Level> levels_;
  std::vector<Stream> streams_;
  std::int64_t next_group_ = -1;
  std::optional<Checker> checker_;
  Frame frame_;
};

}  // namespace

void run(const Program& program, std::int64_t workgroups, std::span<const runtime::BoundArgument> arguments,
         const CheckOptions* checks) {
  const auto groups = static_cast<double>(workgroups);
  const int threads =
      static_cast<int>(std::min({1.0 * thread_count(), groups, groups * program.cost / cost_of_a_helper}));
  if (threads <= 1) return Worker(program, workgroups, arguments, checks).run(0, workgroups);

  const std::int64_t piece = std::max<std::int64_t>(1, workgroups / threads / pieces_per_thread);
  std::atomic<std::int64_t> next = 0;
  run_together(threads - 1, [&] {
    try {
      Worker worker(program, workgroups, arguments, checks);
      for (std::int64_t first = next.fetch_add(piece); first < workgroups; first = next.fetch_add(piece)) {
        worker.run(first, std::min(first + piece, workgroups));
      }
    } catch (...) {
      next = workgroups;
      throw;
    }
  });
}

}  // namespace warploom::backends::cpu
