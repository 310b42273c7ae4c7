#pragma once

#include "ops/rows/program.hpp"
#include "ops/rows/rows.hpp"

namespace warploom::ops::rows {

/// The parts of a program that run as launches of the reduction and elementwise engines, and the statistics that wait
/// for them in device memory.
class Passes {
 public:
  Passes(Device device, const Program& program, const RowCall& call)
      : device_(device), program_(program), call_(call) {}

  /// One of the program's fields, with a value for each line. It is made when first asked for.
  const Array& field(int position);

  /// Fills every field, with one reduction for each statistic.
  void find_statistics();
  /// These read the fields.
  void write(Extent extent);
  void write_sums();

 private:
  void reduce(reduce::Kind kind, const Slice& slice, const Shape& shape, reduce::AxisSet axes,
              std::span<const Array> outputs);
  std::vector<Operand> operands_of(const Slice& slice);

  Device device_;
  const Program& program_;
  const RowCall& call_;
  std::vector<Array> fields_;
};

}  // namespace warploom::ops::rows
