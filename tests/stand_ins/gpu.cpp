// Runs a grid on the calling thread. Each thread of a workgroup is a fibre, which runs until it has to wait for others.
#include "gpu.hpp"

#include <sys/mman.h>
#include <xmmintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

/// Saves the registers that a call must keep on this stack, and takes them from another.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
  .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax; jmp *%rax
)");

namespace stand_in {

Place place;
alignas(1024) char dynamic_shared[most_dynamic_shared_bytes];

namespace {

constexpr unsigned most_threads = 1024;
constexpr std::size_t page = 4096;
constexpr int poison = 0xff;

/// Where a workgroup or a subgroup waits.
struct Gate {
  unsigned living = 0;
  std::vector<unsigned> waiting;
  Collective collective = nullptr;
};

struct Fibre {
  char* stack = nullptr;
  void* resume = nullptr;
};

struct Grid {
  const Kernel* kernel = nullptr;
  void* const* arguments = nullptr;
  Launch launch{};
  bool breaks_shuffles = false;

  Gate group;
  Gate subgroups[most_threads / 32];
  Fibre fibres[most_threads];
  void* records[most_threads] = {};
  /// The last one runs next. So a subgroup gets as far ahead as it may, and the order of threads turns round at every
  /// gate, which shows a missing barrier whichever way the data goes.
  std::vector<unsigned> ready;
  std::vector<char*> free_stacks;
  void* scheduler = nullptr;
};
// Never destroyed, since a kernel may run while the process exits.
Grid& grid = *new Grid;

char* take_stack() {
  if (!grid.free_stacks.empty()) {
    char* stack = grid.free_stacks.back();
    grid.free_stacks.pop_back();
    return stack;
  }
  // Unoptimised code has large frames. The tops are staggered, so that they do not meet in the cache.
  constexpr std::size_t bytes = 4 << 20;
  static unsigned made = 0;
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  enforce(start != MAP_FAILED && mprotect(start, page, PROT_NONE) == 0, "there is no memory for a stack");
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return static_cast<char*>(start) + bytes - made++ * 320;
}

Gate& own_subgroup() { return grid.subgroups[place.local_id / place.subgroup_width]; }

void open_if_full(Gate& gate) {
  if (gate.waiting.empty() || gate.waiting.size() < gate.living) return;
  if (gate.collective != nullptr) {
    gate.collective(
        {&grid.records[place.local_id / place.subgroup_width * place.subgroup_width], place.subgroup_width});
  }
  grid.ready.insert(grid.ready.end(), gate.waiting.begin(), gate.waiting.end());
  gate.waiting.clear();
}

void wait_at(Gate& gate) {
  gate.waiting.push_back(place.local_id);
  open_if_full(gate);
  switch_stacks(&grid.fibres[place.local_id].resume, grid.scheduler);
}

void run_thread() {
  grid.kernel->run(grid.arguments);
  grid.records[place.local_id] = nullptr;
  for (Gate* gate : {&own_subgroup(), &grid.group}) {
    --gate->living;
    open_if_full(*gate);
  }
  Fibre& fibre = grid.fibres[place.local_id];
  grid.free_stacks.push_back(fibre.stack);
  fibre.stack = nullptr;
  switch_stacks(&fibre.resume, grid.scheduler);
}

void run_group() {
  std::fill(grid.kernel->shared_begin, grid.kernel->shared_end, poison);
  std::memset(dynamic_shared, poison, grid.launch.dynamic_shared_bytes);
  grid.group.living = place.group_size;
  for (unsigned id = place.group_size; id-- > 0;) {
    ++grid.subgroups[id / place.subgroup_width].living;
    grid.ready.push_back(id);
  }
  while (!grid.ready.empty()) {
    place.local_id = grid.ready.back();
    grid.ready.pop_back();
    Fibre& fibre = grid.fibres[place.local_id];
    if (fibre.stack == nullptr) {
      // It looks as if it had switched away just before calling run_thread.
      constexpr int saved_registers = 6;
      fibre.stack = take_stack();
      void** const entry = reinterpret_cast<void**>(fibre.stack) - 2;
      *entry = reinterpret_cast<void*>(run_thread);
      fibre.resume = entry - saved_registers;
    }
    switch_stacks(&grid.scheduler, fibre.resume);
  }
  enforce(grid.group.living == 0, "some threads of a subgroup wait at a barrier, and others at a subgroup operation");
}

struct Shuffle {
  std::uint64_t given, taken;
  unsigned lane;
};

}  // namespace

void enforce(bool holds, std::string_view rule) {
  if (holds) return;
  std::fprintf(stderr, "stand-in: %.*s\n", static_cast<int>(rule.size()), rule.data());
  std::abort();
}

std::string_view setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

bool has_fault(std::string_view fault) { return setting("STAND_IN_FAULT") == fault; }

std::shared_ptr<char> allocate(std::size_t bytes) {
  const std::size_t usable = (bytes + page - 1) / page * page;
  void* mapped =
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* const end = static_cast<char*>(mapped) + usable;
  mprotect(end, page, PROT_NONE);
  return {end - (bytes + 255) / 256 * 256, [=](char* /*start*/) { munmap(mapped, usable + page); }};
}

void run(const Kernel& kernel, void* const* arguments, const Launch& launch) {
  if (has_fault("idle")) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  grid.kernel = &kernel;
  grid.arguments = arguments;
  grid.launch = launch;
  grid.breaks_shuffles = has_fault("shuffle");
  constexpr unsigned flush_results_and_operands = 0x8040;
  const unsigned callers_mode = _mm_getcsr();
  if (launch.flushes_subnormals) _mm_setcsr(callers_mode | flush_results_and_operands);
  for (unsigned group = 0; group < launch.groups; ++group) {
    place = {0, group, launch.threads, launch.groups, launch.subgroup_width};
    run_group();
  }
  _mm_setcsr(callers_mode);
}

const Launch& current_launch() { return grid.launch; }
const Kernel& current_kernel() { return *grid.kernel; }

void barrier() { wait_at(grid.group); }

void meet(Collective collective, void* record) {
  Gate& gate = own_subgroup();
  enforce(gate.waiting.empty() || gate.collective == collective, "the lanes of a subgroup call different operations");
  gate.collective = collective;
  grid.records[place.local_id] = record;
  wait_at(gate);
}

void shuffle(void* value, unsigned bytes, unsigned lane) {
  // The fault is that of a shuffle written for subgroups of half the width.
  Shuffle own{0, 0, lane % (grid.breaks_shuffles ? place.subgroup_width / 2 : place.subgroup_width)};
  std::memcpy(&own.given, value, bytes);
  const Collective exchange = [](std::span<void* const> records) {
    for (void* record : records) {
      if (record == nullptr) continue;
      auto& taker = *static_cast<Shuffle*>(record);
      const auto* giver = static_cast<const Shuffle*>(records[taker.lane]);
      taker.taken = giver != nullptr ? giver->given : ~std::uint64_t{0};
    }
  };
  meet(exchange, &own);
  std::memcpy(value, &own.taken, bytes);
}

bool any(bool condition) {
  const Collective vote = [](std::span<void* const> records) {
    const bool result = std::ranges::any_of(records, [](void* x) { return x != nullptr && *static_cast<bool*>(x); });
    for (void* record : records) {
      if (record != nullptr) *static_cast<bool*>(record) = result;
    }
  };
  meet(vote, &condition);
  return condition;
}

}  // namespace stand_in
