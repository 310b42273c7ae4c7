#include "ops/conv/hopper/halo_plan.hpp"

#include <algorithm>
#include <numeric>

#include "blocks/matrix/packing.hpp"
#include "core/shape.hpp"
#include "ops/conv/hopper/filters.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::conv {
namespace {

constexpr int least_stages = 3;
constexpr int least_ring_bytes = 64 << 10;

/// The block of channels that wastes least, counting a step's own cost as half a slice.
int slices_for(const Convolution& problem) {
  const std::int64_t all = ceil_div(problem.channels(), problem.dtype() == float32 && !problem.splits() ? 8 : 16);
  const auto cost = [&](int slices) { return ceil_div(all, slices) * (2 * slices + 1); };
  const auto cheaper = [&](int a, int b) { return cost(a) < cost(b); };
  return problem.splits() ? std::min({2, 1}, cheaper) : std::min({4, 3, 2, 1}, cheaper);
}

/// A step's own instructions take over 400 clocks, so narrow tiles take several taps of a row in each, up to `most`.
int layers_for(std::int64_t taps, int most) {
  int layers = std::clamp(most, 1, 8);
  while (layers > 1 && taps % layers != 0) --layers;
  return layers;
}

/// In clocks, on an H100, where narrow products wait for shared memory.
double step_time(int rows, int columns, int slices, int planes, int layers) {
  const int products = rows / 64 * slices * layers * planes * (planes + 1) / 2;
  return std::max(products * std::max(0.5 * columns + 8, 0.36 * columns + (planes > 1 ? 14 : 22)), 420.0);
}

}  // namespace

HaloPlanner::HaloPlanner(const Convolution& problem, const DeviceInfo& device)
    : problem_(problem), device_(device), from_(extent(problem.x)), to_(extent(problem.y)) {
  const DType dtype = problem.splits() ? bfloat16 : problem.dtype();
  spec_.slices = slices_for(problem);
  spec_.dtype = problem.dtype();
  spec_.loop =
      kernel::tiles::LoopPlan::with_roles(device, dtype, (spec_.slices > 2 ? 128 : 64) / itemsize(dtype), Along::k,
                                          Along::k, problem.splits() ? kernel::matrix::split_planes : 1);
  // The consumers gather x themselves.
  spec_.loop.a.planes = 0;
}

std::int64_t HaloPlanner::reach(bool by_rows) const {
  return (by_rows ? 0 : (problem_.window.reach(0) - 1) * from_.width) + problem_.window.reach(1);
}

std::int64_t HaloPlanner::slot_bytes(int rows, bool by_rows) const {
  // A stretch also spans the pixels of x at which no window starts.
  const std::int64_t images = problem_.images();
  const std::int64_t new_rows = std::min(ceil_div(rows - 1, to_.width), images * to_.height - 1);
  const std::int64_t new_images = std::min(ceil_div(rows - 1, to_.height * to_.width), images - 1);
  const std::int64_t pixels = rows - 1 + new_rows * (from_.width - to_.width) +
                              new_images * (from_.height - to_.height) * from_.width + reach(by_rows);
  return round_up(pixels * spec_.pixel_bytes(), 128);
}

std::int64_t HaloPlanner::room_for_stages(int rows, bool by_rows) const {
  constexpr int for_stores = 36 << 10;
  return device_.max_shared_bytes - for_stores - 2 * slot_bytes(rows, by_rows);
}

bool HaloPlanner::fits(int rows, bool by_rows) const { return room_for_stages(rows, by_rows) >= least_ring_bytes; }

HaloSpec HaloPlanner::plan() const {
  const int planes = spec_.loop.planes();
  const int line_bytes = planes * spec_.loop.depth() * itemsize(spec_.loop.b.dtype);
  const std::int64_t filters = problem_.filters();
  const auto blocks =
      static_cast<double>(ceil_div(problem_.channels(), spec_.block_channels()) * problem_.window.taps());
  const bool pads = Filters::pads_cheaply(problem_);
  // Filters that lie along the lines are read in place only by whole slabs.
  const bool in_slabs = problem_.w.stride(1) == 1 && filters % 64 == 0 && planes == 1;
  const double repacking = 6000 + static_cast<double>(problem_.w.size()) / 250;

  struct Candidate {
    bool by_rows;
    int layers;
    double time;
  };
  std::vector<int> names;
  std::vector<Candidate> candidates;
  names.reserve(24);
  candidates.reserve(24);
  for (const int rows : {256, 128}) {
    const std::int64_t rooms[] = {room_for_stages(rows, false), room_for_stages(rows, true)};
    const std::int64_t row_tiles = problem_.groups() * ceil_div(problem_.pixels(), rows);
    // Sums fill the registers, and with planes there are two sets.
    for (int columns = planes == 1 ? 128 * 256 / rows : rows == 128 ? 160 : 48; columns > 0; columns -= 16) {
      const int layer_bytes = columns * line_bytes;
      const int ring_bytes = std::max(least_stages * layer_bytes, least_ring_bytes);
      const bool by_rows = rooms[0] < ring_bytes;
      if (rooms[by_rows] < ring_bytes) continue;
      const int stage_bytes = std::min(static_cast<int>(rooms[by_rows]) / least_stages, 24 << 10);
      const int layers = planes > 1 ? 1 : layers_for(problem_.window.size.width, stage_bytes / layer_bytes);

      const std::int64_t across = ceil_div(filters, columns);
      const auto missing = static_cast<double>(across * columns - filters);
      const bool repacks = planes == 1 && ((pads && missing > 0) || (in_slabs && columns % 64 != 0));
      const double step =
          std::max(step_time(rows, columns, spec_.slices, planes, layers), pads ? 0 : 18 * layers * missing);
      const auto waves = static_cast<double>(ceil_div(row_tiles * across, device_.compute_units));
      // Each warp stores its rows in pieces of up to 128 bytes that divide them.
      const int pieces = rows / 128 * columns / std::gcd(columns, 64);
      const double tile = blocks / layers * step + 1200 + 0.02 * rows * columns + 200 * pieces;
      names.push_back(rows * 1000 + columns);
      candidates.push_back({by_rows, layers, waves * tile + (repacks ? repacking : 0)});
    }
  }

  const auto best = std::ranges::min_element(candidates, {}, &Candidate::time) - candidates.begin();
  const int name = runtime::choose("conv.tile", names[best], names);
  const Candidate& chosen = candidates[std::ranges::find(names, name) - names.begin()];
  HaloSpec spec = spec_;
  spec.loop.set_tile(name / 1000, name % 1000);
  spec.loop.b.planes *= chosen.layers;
  spec.by_rows = chosen.by_rows;
  return spec;
}

}  // namespace warploom::ops::conv
