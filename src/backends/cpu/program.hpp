#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/cpu/access.hpp"
#include "backends/cpu/listing.hpp"
#include "runtime/driver.hpp"

namespace warploom::backends::cpu {

/// An instruction that the checking mode watches.
struct Site {
  ir::Op op = ir::Op::load;
  ir::Location where{};
  ir::Id memory = ir::none;
  /// Elements that each thread moves.
  int count = 1;
  /// All threads store one value, so it does not matter which is last.
  bool same_value = false;
};

/// What a launch must know of a kernel besides its steps.
struct Interface {
  std::string name;
  int lanes = 0;
  std::vector<ir::Parameter> parameters;
  std::vector<ir::Memory> memories;
  std::vector<Register> parameter_registers;
  /// Each memory's address.
  std::vector<Register> memory_registers;
  /// Whether any instruction loads from each memory.
  std::vector<bool> loaded;
  std::vector<Site> sites;
  /// How deeply divergent control flow nests.
  int levels = 0;
};

struct Lowered {
  Interface interface;
  Listing listing;
};

/// Decides which values are scalars, and turns instructions into steps.
Lowered lower(const ir::Kernel& kernel, const DeviceInfo& device, bool checking);

/// Drops unused steps and copies. The result holds the prologue, a `stop`, the body as a loop, and a `stop`.
std::vector<Node> optimize(Listing& listing);

/// Reorders one stretch of straight code.
void schedule(std::span<Node> nodes, const Listing& listing);

/// Groups straight code into chains and strips.
std::vector<Node> group(std::vector<Node> nodes, Listing& listing, int lanes);

/// The positions between which each register holds something needed.
struct Lifetime {
  int first = -1;
  int last = -1;
};
std::vector<Lifetime> find_lifetimes(const std::vector<Node>& nodes, std::size_t register_count);

struct Program {
  explicit Program(Lowered lowered);

  Interface interface;
  std::vector<Step> steps;
  /// Where the prologue ends.
  std::size_t body = 0;
  /// Constants, and for the registers in `in_scratch` offsets from its start.
  std::vector<Slot> slots;
  std::vector<Register> in_scratch;
  /// Shared and local memory come first, then lane arrays.
  std::size_t memory_bytes = 0;
  /// Where the Frame's buffer lies.
  std::size_t buffer = 0;
  std::size_t scratch_bytes = 0;
  /// A rough count of the operations in one workgroup.
  double cost = 0;
};

class Allocations;
struct CheckOptions {
  const Allocations* allocations = nullptr;
  const DeviceInfo* device = nullptr;
};

/// Returns when all workgroups have run. `checks` is set exactly for programs that were lowered with them.
void run(const Program& program, std::int64_t workgroups, std::span<const runtime::BoundArgument> arguments,
         const CheckOptions* checks);

}  // namespace warploom::backends::cpu
