// Finds out which thread holds which element on an opaque unit, by having it move elements that are their own numbers.
#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "blocks/tiles/layouts.hpp"
#include "lang/matrix.hpp"
#include "lang/trace.hpp"
#include "runtime/choice.hpp"
#include "runtime/context.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/probe.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"

namespace warploom::kernel::tiles {
namespace {

// A slot's number is its thread's times the slots of a thread, plus its own. An element's is its place in row-major
// order.

/// Writes two numbers for each slot of the sums: that of its element, and that of the slot of a with the same element.
void probe_kernel(const MatrixUnit& unit, int index) {
  set_workgroup_size(unit.threads);
  const Buffer out = output("out", int32);
  const int slots = unit.rows * unit.columns / unit.threads;
  const Expr first = local_id() * scalar("one", int32) * slots;

  const Shared<float> numbers(unit.rows * unit.columns, {.name = "numbers"});
  for (int i = 0; i < slots; ++i) numbers[first + i] = first + i;
  const SharedTile identity = SharedTile::allocate(TileLayout::for_unit(unit, unit.columns, unit.depth));
  copy(identity, {GlobalTile::computed([](const Expr& line, const Expr& k) { return cast(line == k, float32); })});
  barrier();

  const Vars elements = make_vars(slots, 0.0f, "element"), owners = make_vars(slots, 0.0f, "owner");
  lang::load_sums(index, elements, {numbers, {constant(0, int32)}, unit.columns});
  Exprs a;
  for (int i = 0; i < slots; i += 2) a.push_back(pack_word(Exprs{first + i, first + (i + 1)}, unit.operand_dtype));
  lang::mma(index, owners, {a}, {identity.memory, {constant(0, int32)}, identity.layout.pitch_bytes() / 4});
  for (int i = 0; i < slots; ++i) {
    out[2 * (first + i)] = cast(elements[i], int32);
    out[2 * (first + i) + 1] = cast(owners[i], int32);
  }
}

/// The layout that gives each slot this element, if there is one whose every bit moves along one axis.
std::optional<FragmentLayout> fit_layout(const MatrixUnit& unit, const std::vector<int>& elements) {
  const int size = unit.rows * unit.columns;
  FragmentLayout layout;
  std::vector<Step> bits;
  for (int slot = 1; slot < size; slot *= 2) {
    bits.push_back({elements[slot] / unit.columns, elements[slot] % unit.columns});
    if ((bits.back().row == 0) == (bits.back().column == 0)) return {};
    (slot < size / unit.threads ? layout.slot_bits : layout.thread_bits).push_back(bits.back());
  }
  for (int slot = 0; slot < size; ++slot) {
    if (position_of(bits, slot) != Step{elements[slot] / unit.columns, elements[slot] % unit.columns}) return {};
  }
  return layout;
}

/// Whether neighbouring threads take a row's runs in turn, as kernels expect of a Fragment.
bool deals_rows_in_runs(const FragmentLayout& layout) {
  int next = run_of(layout);
  for (const Step& step : layout.thread_bits) {
    if (step.column != 0 && step.column != next) return false;
    next = step.column != 0 ? 2 * next : next == run_of(layout) ? next : 0;
  }
  return true;
}

std::optional<MatrixUnit> learn(Device device, int index) {
  const DeviceInfo& info = device.info();
  MatrixUnit unit = info.matrix_units[index];
  const int size = unit.rows * unit.columns;
  runtime::Driver& driver = device.context().driver();
  const ir::Kernel code = lang::trace_kernel("matrix_layouts", info, [&] { probe_kernel(unit, index); }).code;
  std::vector<std::int32_t> found(2 * static_cast<std::size_t>(size));
  const std::string bytes = runtime::cached_binary({"layouts", driver.source(code), info.name, info.driver}, [&] {
    const std::vector<std::int32_t> results = runtime::run_probe(driver, code, 1, found.size());
    return std::string(reinterpret_cast<const char*>(results.data()), 4 * results.size());
  });
  std::memcpy(found.data(), bytes.data(), std::min(bytes.size(), 4 * found.size()));

  std::vector<int> of_sums(size), of_a(size, -1);
  for (int slot = 0; slot < size; ++slot) {
    const int element = found[2 * slot], owner = found[2 * slot + 1];
    // Where threads hold copies of a, as on RDNA 3, the probe filled only some of them.
    if (owner < 0 || owner >= size || of_a[owner] >= 0) return {};
    of_sums[slot] = of_a[owner] = element;
  }
  const std::optional<FragmentLayout> sums = fit_layout(unit, of_sums), a = fit_layout(unit, of_a);
  if (!sums || !a || a->thread_bits != sums->thread_bits || !deals_rows_in_runs(*sums)) return {};
  unit.sums = *sums;
  unit.a = *a;
  return unit;
}

}  // namespace

Unit Unit::with_layouts(Device device) const {
  const DeviceInfo& info = device.info();
  const MatrixUnit& unit = on(info);
  // Only SPIR-V takes an opaque unit's a from registers. The probe needs pairs of slots, a as wide as the sums, and a
  // whole chunk in each row of its tile.
  const bool can_learn = unit.kind == MatrixUnit::Kind::opaque && info.backend == "vulkan" && !info.offline &&
                         is_half(dtype) && unit.rows * unit.columns >= 2 * unit.threads && unit.depth == unit.columns &&
                         unit.depth >= 8;
  if (learned != nullptr || !can_learn || runtime::choose("tiles.learn_layouts", 1, {0, 1}) == 0) return *this;
  static std::mutex mutex;
  static auto& known = *new std::map<const MatrixUnit*, std::optional<MatrixUnit>>;
  std::unique_lock lock(mutex);
  auto entry = known.find(&unit);
  if (entry == known.end()) {
    // The probe waits for the device, and a child that is forked meanwhile must not find the lock held.
    lock.unlock();
    const std::optional<MatrixUnit> found = learn(device, index);
    lock.lock();
    entry = known.emplace(&unit, found).first;
  }
  return entry->second ? Unit{dtype, index, &*entry->second} : *this;
}

}  // namespace warploom::kernel::tiles
