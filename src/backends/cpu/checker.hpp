#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/cpu/allocations.hpp"
#include "backends/cpu/program.hpp"

namespace warploom::backends::cpu {

/// Watches the workgroups that one thread runs, and throws DeviceError before a faulty access is made.
class Checker {
 public:
  Checker(const Program& program, std::span<const runtime::BoundArgument> arguments, const CheckOptions& options);

  /// Also poisons shared and local memory.
  void begin_workgroup(Frame& frame);

  // Steps, whose `detail` is their Site.

  /// (indices, and for a pointer its addresses)
  static const Step* access(const Step& step, Frame& frame);
  /// (lanes, the scalar that they should all equal)
  static const Step* uniform(const Step& step, Frame& frame);
  static const Step* iteration(const Step& step, Frame& frame);
  static const Step* barrier(const Step& step, Frame& frame);

 private:
  /// Who last touched an element of shared memory in one way.
  struct Touch {
    std::uint64_t epoch = 0;
    const Site* site = nullptr;
    int lane = 0;
    /// Another that did, or the same.
    int other_lane = 0;
  };
  struct History {
    Touch load, store, atomic;
  };
  struct Watched {
    /// The indices that may be used.
    std::int64_t first = 0;
    std::int64_t limit = 0;
    /// Of element 0.
    std::uint64_t address = 0;
    std::vector<History> history;
  };

  void check_access(const Step& step, const Frame& frame);
  void aim(Watched& pointer, std::uint64_t address, int element_bytes) const;
  void check_race(const Site& site, const Frame& frame, int lane, std::int64_t index);
  [[noreturn]] void report(const Site& site, const Frame& frame, int lane, const std::string& fault) const;

  const Program& program_;
  CheckOptions options_;
  std::vector<Watched> memories_;
  std::vector<std::int64_t> iterations_;
  /// Counts the stretches between barriers.
  std::uint64_t epoch_ = 0;
};

}  // namespace warploom::backends::cpu
