#include "warploom/kernel/tiles/unit.hpp"

#include <algorithm>
#include <map>

#include "core/require.hpp"

namespace warploom::kernel::tiles {
namespace {

/// Each thread holds its own copy of the lines that its sums need.
MatrixUnit multiply_add_block(DType dtype, const Unit::Patch& patch) {
  MatrixUnit unit{.rows = patch.down * patch.row_run,
                  .columns = patch.across * patch.column_run,
                  .depth = 1,
                  .operand_dtype = compute_dtype(dtype),
                  .sum_dtype = compute_dtype(dtype),
                  .threads = patch.down * patch.across};
  for (int column = 1; column < unit.columns; column *= 2) {
    const auto bits = column < patch.column_run ? &FragmentLayout::slot_bits : &FragmentLayout::thread_bits;
    (unit.sums.*bits).push_back({0, column});
    (unit.b.*bits).push_back({column, 0});
    if (column >= patch.column_run) unit.a.thread_bits.push_back({0, 0});
  }
  for (int row = 1; row < unit.rows; row *= 2) {
    const auto bits = row < patch.row_run ? &FragmentLayout::slot_bits : &FragmentLayout::thread_bits;
    (unit.sums.*bits).push_back({row, 0});
    (unit.a.*bits).push_back({row, 0});
    if (row >= patch.row_run) unit.b.thread_bits.push_back({0, 0});
  }
  return unit;
}

}  // namespace

Unit Unit::best(const DeviceInfo& device, DType dtype, bool allow_tf32) {
  const std::vector<MatrixUnit>& units = device.matrix_units;
  const auto found =
      std::find_if(units.begin(), units.end(), [&](const MatrixUnit& unit) { return unit.operand_dtype == dtype; });
  if (found == units.end() || (dtype == float32 && !allow_tf32)) return multiply_adds(device, dtype);
  return {dtype, static_cast<int>(found - units.begin())};
}

Unit Unit::multiply_adds(const DeviceInfo& device, DType dtype) {
  const int run = device.vector_bytes == 0 ? 1 : 16 / itemsize(compute_dtype(dtype));
  return {.dtype = dtype, .patch = {.row_run = run, .column_run = run}};
}

const MatrixUnit& Unit::on(const DeviceInfo& device) const {
  if (learned != nullptr) return *learned;
  const bool is_derived = !is_hardware() || is_float8(dtype);
  require(!is_hardware() || (index < std::ssize(device.matrix_units) &&
                             device.matrix_units[index].operand_dtype == (is_derived ? int8 : dtype)),
          "tiles: {} has no matrix unit {} for {}; choose one with Unit::best", device.name, index, dtype);
  if (!is_derived) return device.matrix_units[index];
  thread_local std::map<Unit, MatrixUnit> derived;
  const auto [entry, is_new] = derived.try_emplace(*this);
  MatrixUnit& unit = entry->second;
  if (!is_new) return unit;
  if (!is_hardware()) return unit = multiply_add_block(dtype, patch);
  // See LoopPlan::with_roles.
  unit = device.matrix_units[index];
  unit.operand_dtype = dtype;
  unit.sum_dtype = float32;
  return unit;
}

}  // namespace warploom::kernel::tiles
