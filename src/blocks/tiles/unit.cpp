#include "warploom/kernel/tiles/unit.hpp"

#include <algorithm>

#include "core/require.hpp"

namespace warploom::kernel::tiles {
namespace {

/// Each of 32 threads takes two sums of an 8 by 8 block, and holds its own copy of the lines that they need.
MatrixUnit multiply_adds(DType dtype) {
  constexpr FragmentLayout::Step copy{0, 0};
  return {.rows = 8,
          .columns = 8,
          .depth = 4,
          .operand_dtype = dtype,
          .sum_dtype = compute_dtype(dtype),
          .a = {{copy, copy, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {0, 2}}},
          .b = {{{2, 0}, {4, 0}, copy, copy, copy}, {{0, 1}, {0, 2}, {1, 0}}},
          .sums = {{{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}, {{0, 1}}}};
}

}  // namespace

Unit Unit::best(const DeviceInfo& device, DType dtype, bool allow_tf32) {
  const std::vector<MatrixUnit>& units = device.matrix_units;
  const auto found =
      std::find_if(units.begin(), units.end(), [&](const MatrixUnit& unit) { return unit.operand_dtype == dtype; });
  if (found == units.end() || (dtype == float32 && !allow_tf32)) return {dtype};
  return {dtype, static_cast<int>(found - units.begin())};
}

const MatrixUnit& Unit::on(const DeviceInfo& device) const {
  if (learned != nullptr) return *learned;
  if (is_hardware()) {
    require(index < std::ssize(device.matrix_units) && device.matrix_units[index].operand_dtype == dtype,
            "tiles: {} has no matrix unit {} for {}; choose one with Unit::best", device.name, index, dtype);
    return device.matrix_units[index];
  }
  static const MatrixUnit plain[] = {multiply_adds(int8), multiply_adds(float16), multiply_adds(bfloat16),
                                     multiply_adds(float32), multiply_adds(float64)};
  const auto* found = std::find_if(std::begin(plain), std::end(plain),
                                   [&](const MatrixUnit& unit) { return unit.operand_dtype == dtype; });
  require<Unsupported>(found != std::end(plain),
                       "tiles: operands are int8, float16, bfloat16, float32 or float64; got {}", dtype);
  return *found;
}

}  // namespace warploom::kernel::tiles
