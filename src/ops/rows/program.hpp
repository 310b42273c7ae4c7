#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "ops/rows/traced.hpp"

namespace warploom::ops::rows {

/// How many values an argument or a result has.
enum class Extent : std::uint8_t {
  element,
  line,
  /// An argument with a value for each element, which is broadcast. The cache holds it, so it is read when needed.
  cached,
  number,
  /// A result whose values are summed, by a launch of its own.
  summed,
  skipped,
};

/// One reduction of a line.
struct Statistic {
  reduce::Kind kind;
  /// Of its elements.
  DType dtype;
  /// Its results are the finished value or, for logsumexp, the two fields of the state.
  const ir::Instruction* call;
};

/// The part of an outline that some of its values need, once the statistics are known.
struct Phase {
  std::vector<const ir::Instruction*> line_code, element_code;
  std::vector<int> arguments;
  /// Positions in the program's `fields`.
  std::vector<int> fields;
};

/// Statistics that do not wait for each other, and so share one pass over the line and one collective.
struct Stage {
  std::vector<Statistic> statistics;
  Phase phase;
};

/// A phase as a function for the elementwise and reduction engines. It takes the phase's arguments, then its fields,
/// then the line's length.
struct Slice {
  Phase phase;
  kernel::Function function;
};

/// An outline, split into stages for arguments and results of given extents.
struct Program {
  Program(const DeviceInfo& device, std::shared_ptr<const lang::Outline> outline, std::vector<Extent> arguments,
          std::vector<Extent> results);

  /// Works out a primitive that has no definition, from its operands.
  using Provider = std::function<Expr(const lang::Primitive&, const kernel::Exprs&)>;
  /// Copies those of the instructions whose results are not known yet. What leads to a maximum, a minimum or a
  /// logsumexp gets the same bits in every copy and kernel, since it will be compared with that result.
  void run(std::span<const ir::Instruction* const> code, lang::Inliner& values, const Provider& provide) const;

  std::vector<int> results_of(Extent extent) const;
  /// Of the elements that a statistic reduces, or of some results.
  const Slice& slice(const Statistic& statistic) const;
  const Slice& slice(const std::vector<int>& results) const;

  const DeviceInfo& device;
  std::shared_ptr<const lang::Outline> outline;
  std::vector<Extent> arguments, results;
  std::vector<Stage> stages;
  /// These make the results of either extent.
  Phase elements, lines;
  /// The results of all statistics, in order.
  std::vector<ir::Id> fields;
  /// Those that summed results need.
  std::vector<int> saved_fields;
  /// Whether more than one pass over the line reads each argument.
  std::vector<bool> is_reread;
  /// Roughly the instructions for each element.
  int cost = 0;
  bool uses_positions = false;

 private:
  void find_stages(const std::vector<ir::Id>& wanted);
  void find_pinned();
  Phase phase_of(const std::vector<ir::Id>& wanted) const;
  std::vector<ir::Id> parts_of(const std::vector<int>& chosen) const;
  const Slice& slice_of(const std::vector<ir::Id>& wanted,
                        const std::function<kernel::Exprs(const lang::Inliner&)>& read) const;

  /// For each value.
  std::vector<bool> per_line_, is_pinned_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<ir::Id>, Slice> slices_;
};

}  // namespace warploom::ops::rows
