#pragma once

#include "ops/reduce/walk.hpp"
#include "ops/rows/program.hpp"

namespace warploom::ops::rows {

/// Where a line waits for its statistics.
enum class Keep : std::uint8_t {
  registers,
  shared,
  /// In device memory: earlier launches have worked them out.
  nowhere,
};

/// Equal for programs that compute the same, so that they share their kernels.
struct ProgramKey {
  std::shared_ptr<const Program> program;
  std::strong_ordering operator<=>(const ProgramKey& other) const;
  bool operator==(const ProgramKey& other) const { return (*this <=> other) == 0; }
};

/// The walk's arrays are the arguments with a value for each element, those with one for each line, and likewise the
/// results. Then come the program's saved fields or, if lines are kept nowhere, all its fields.
struct RowSpec {
  Keep keep = Keep::registers;
  reduce::Tiling tiling{};
  /// Units that a thread loads before it uses any. In registers, that is all it has.
  int unroll = 1;
  /// How many such loads shared memory has room for.
  int turns = 1;
  /// Workgroups that share a line.
  int cluster = 1;
  ProgramKey key{};
  /// A bit for each of the walk's first arrays that is contiguous and the same for all lines, such as a weight. If the
  /// kernel says so in its indices, cpu loads it once for all workgroups.
  std::uint64_t common_arrays = 0;

  auto operator<=>(const RowSpec&) const = default;
};

/// The array arguments, in the walk's order.
std::vector<int> walked_arguments(const Program& program);
/// What one unit of an argument takes of shared memory, which holds half precisions in pairs; 0 if it is not kept.
int stashed_bytes(const Program& program, int argument, int vector);
/// The fields of the states that a stage's threads exchange, for one line.
std::vector<reduce::Field> state_fields(const Stage& stage, DType index_dtype);

/// Its arguments: the Walker's, the walk's arrays, the units that one workgroup takes of a line, and the numbers.
void row_kernel(const RowSpec& spec);

}  // namespace warploom::ops::rows
