#include "gil.hpp"

#ifdef __linux__
#include <unwind.h>
#endif

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "api/backends.hpp"
#include "runtime/warming.hpp"
#include "stable_abi.hpp"

namespace warploom::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;

/// The low half counts the threads that run our code without the GIL; the high half, those that keep others out.
std::atomic<std::uint64_t> gate = 0;
constexpr std::uint64_t closed = std::uint64_t{1} << 32;
/// A thread may be waiting for another process, which in turn waits for this one.
constexpr auto longest_wait = 10s;

thread_local bool is_inside = false;
thread_local bool has_closed_gate = false;
thread_local std::vector<std::function<void()>> waiting_for_gil;
std::atomic<std::thread::id> exiting_thread;

/// Returns whether this thread was inside before.
bool set_inside(bool inside) {
  if (inside == is_inside) return inside;
  is_inside = inside;
  if (!inside) {
    --gate;
    return true;
  }
  while (gate++ >= closed && !has_closed_gate) {
    --gate;
    while (gate >= closed) std::this_thread::sleep_for(1ms);
  }
  return false;
}

/// Afterwards no other thread holds one of our locks, or is in a driver that the exit is about to take apart.
void close_gate() {
  has_closed_gate = true;
  gate += closed;
  const auto deadline = std::chrono::steady_clock::now() + longest_wait;
  const auto is_busy = [] { return gate % closed != 0 || runtime::Warming::is_any_busy(); };
  while (is_busy() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(100us);
}

void open_gate() {
  // Another thread may have imported us in the middle of this fork.
  if (std::exchange(has_closed_gate, false)) gate -= closed;
}

void open_gate_in_child() {
  has_closed_gate = false;
  gate = 0;
}

[[noreturn]] void sleep_until_exit() {
  while (true) std::this_thread::sleep_for(1h);
}

bool is_left_behind() {
  const std::thread::id exiting = exiting_thread;
  return exiting != std::thread::id() && exiting != std::this_thread::get_id() && Py_IsInitialized() == 0;
}

}  // namespace

#ifdef __linux__
// Before Python 3.14, a daemon thread that asks for the GIL during the exit is ended with pthread_exit. That unwinds
// its stack, and our destructors would touch Python's objects without the GIL. The linker's --wrap sends the unwinding
// of each of this module's frames through here, where such a thread sleeps instead, as it does in later versions.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
using Personality = _Unwind_Reason_Code(int, _Unwind_Action, std::uint64_t, _Unwind_Exception*, _Unwind_Context*);
__attribute__((visibility("default"))) Personality __real___gxx_personality_v0;

_Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action actions, std::uint64_t kind,
                                                _Unwind_Exception* exception, _Unwind_Context* context) {
  if ((actions & _UA_FORCE_UNWIND) != 0) sleep_until_exit();
  return __real___gxx_personality_v0(version, actions, kind, exception, context);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
#endif

ReleasedGil::ReleasedGil() : state_(PyEval_SaveThread()), was_inside_(set_inside(true)) {}

ReleasedGil::~ReleasedGil() noexcept(false) {
  set_inside(was_inside_);
  PyEval_RestoreThread(state_);
  if (waiting_for_gil.empty()) return;
  std::exception_ptr failure;
  for (const std::function<void()>& work : std::exchange(waiting_for_gil, {})) {
    try {
      work();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  // The call's own error comes first.
  if (failure && std::uncaught_exceptions() == 0) std::rethrow_exception(failure);
}

AcquiredGil::AcquiredGil() : was_inside_(set_inside(false)) {
  if (is_left_behind()) sleep_until_exit();
  state_ = PyGILState_Ensure();
}

AcquiredGil::~AcquiredGil() {
  PyGILState_Release(state_);
  set_inside(was_inside_);
}

bool run_with_gil(std::function<void()> work) {
  // Taking the GIL here could deadlock, since the caller may hold one of the library's locks.
  if (is_inside) {
    waiting_for_gil.push_back(std::move(work));
    return true;
  }
  if (Py_IsInitialized() == 0 || !holds_gil()) return false;
  work();
  return true;
}

void watch_forks_and_exit() {
  using namespace nb::literals;
  if (const nb::module_ os = nb::module_::import_("os"); nb::hasattr(os, "fork")) {
    os.attr("register_at_fork")("before"_a = nb::cpp_function(close_gate),
                                "after_in_parent"_a = nb::cpp_function(open_gate),
                                "after_in_child"_a = nb::cpp_function(open_gate_in_child));
  }
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    exiting_thread = std::this_thread::get_id();
    api::expect_exit_on_this_thread();
  }));
  // This runs once the interpreter has gone, since its own exit handlers may still need other threads.
  Py_AtExit(close_gate);
}

}  // namespace warploom::python
