#include "ops/reduce/plan.hpp"

#include <algorithm>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::reduce {
namespace {

/// A thread adds up at most this many chunks in a row; all else is trees. That bounds the rounding error, and keeps far
/// within any `max_loop_iterations`.
constexpr int max_turns = 128;
/// Up to this many turns take less time than a second launch.
constexpr int turns_worth_a_launch = 8;
constexpr int cache_line_bytes = 128;
/// Instructions for the elements that a thread loads at once.
constexpr int max_cost = 1024;

class Planner {
 public:
  Planner(const Walk& walk, const DeviceInfo& device, PassCost cost, PassOver over)
      : walk_(walk), device_(device), cost_(cost), over_(over), simd_(device.vector_bytes == 0) {}

  PassPlan plan() {
    const int scratch_bytes = std::min(device_.max_shared_bytes, simd_ ? 65536 : 32768);
    const int max_threads = power_of_two_below(scratch_bytes / cost_.state_bytes, device_.max_workgroup_size);
    if (over_ != PassOver::partials && max_threads >= coarse_threads && coarse_unroll * cost_.instructions <= max_cost)
      coarse_height_ = choose_coarse_height(walk_, device_);
    const int threads = choose("reduce.threads", preferred_threads(), std::min(64, max_threads), max_threads);
    const int max_lines = power_of_two_below(scratch_bytes / (cost_.state_bytes * threads), 8);
    // Compilers take seconds over many copies of a long function.
    const int max_vector = cost_.instructions > 1000 || is_coarse() ? 1 : walk_.by_columns() ? max_lines : 16;
    tiling_ = vectorize(walk_, device_, max_vector);
    tiling_.threads = threads;
    // A function's inputs may be broadcast, and so worth caching.
    tiling_.streaming = over_ != PassOver::results && cost_.instructions == 0;
    units_ = unit_count(walk_, tiling_);
    unroll_ = choose("reduce.unroll", preferred_unroll(), 1, 32);

    if (simd_) return plan_for_lanes();
    if (is_coarse()) {
      tiling_.height = choose("reduce.height", coarse_height_, 1, threads);
      if (walk_.by_columns()) tiling_.width = threads / tiling_.height;
    } else if (walk_.by_columns()) {
      shape_columns();
    } else {
      tiling_.height = choose("reduce.height", row_height(), 1, threads);
    }
    if (!is_coarse()) unroll_ = std::min(unroll_, count_class(ceil_div(units_, tiling_.height)));
    const std::int64_t stretch = turns_per_workgroup() * tiling_.height * unroll_;
    return {tiling_, unroll_, ceil_div(units_, stretch), stretch};
  }

 private:
  int choose(std::string_view name, int preferred, int least, int most) const {
    return over_ == PassOver::elements ? choose_power_of_two(name, preferred, least, most)
                                       : std::clamp(preferred, least, most);
  }

  bool is_coarse() const { return coarse_height_ > 0; }

  // The sizes here were measured on an H100, where they are worth 1% to 3% each.

  /// Whether there is enough to read that the widest and deepest workgroups still come in many waves.
  bool is_vast() const {
    const std::int64_t elements = walk_.outer_count() * walk_.column_count() * walk_.length();
    return over_ == PassOver::elements && cost_.instructions == 0 && elements >= device_.compute_units * (1LL << 19) &&
           walk_.length() >= (walk_.by_columns() ? 1 << 12 : 1 << 20) &&
           itemsize(walk_.arrays[walk_.lead].dtype()) == 4;
  }

  /// Vast sums of many columns whose rows start anywhere in a sector. They gain 5% if teams stand side by side across a
  /// kilobyte; aligned ones lose 1%.
  bool is_broad() const {
    const std::int64_t columns = walk_.column_count();
    return is_vast() && columns >= 4096 && columns % 2 != 0 && cost_.state_bytes == 4 &&
           device_.max_workgroup_size >= 1024;
  }

  int preferred_threads() const {
    if (simd_ || is_broad()) return 1024;
    if (is_coarse()) return coarse_threads;
    if (over_ == PassOver::results) return 256;
    if (walk_.by_columns()) return walk_.length() >= 4096 ? 512 : 256;
    const bool few_lines = walk_.outer_count() < device_.compute_units;
    if (is_vast() || (over_ == PassOver::partials && few_lines && walk_.length() > 4096)) return 1024;
    return walk_.length() >= 65536 ? 512 : 256;
  }

  /// 64 bytes in flight, unless that takes too many registers or too much code.
  int preferred_unroll() const {
    if (is_coarse()) return coarse_unroll;
    if (simd_ && over_ == PassOver::results) return 1;
    int unroll = simd_ ? (walk_.by_columns() ? 8 : 16) : std::min({64 / tiling_.unit_bytes(), 32 / tiling_.vector, 16});
    if (tiling_.vector == 4 && is_vast() && (!walk_.by_columns() || cost_.state_bytes == 4)) unroll = 8;
    while (unroll > 1 && unroll * tiling_.vector * cost_.instructions > max_cost) unroll /= 2;
    return unroll;
  }

  std::int64_t resident_threads() const { return std::int64_t{device_.compute_units} * 1024; }

  int row_height() const {
    // Between short runs lie other lines' elements, so a workgroup takes many lines and a narrow team for each.
    const std::int64_t run = walk_.reduced.shape.back() / tiling_.vector;
    if (tiling_.reduced_rank > 1 && run * tiling_.unit_bytes() < cache_line_bytes) {
      return std::max(power_of_two_below(run, tiling_.threads),
                      tiling_.threads / power_of_two_up_to(walk_.outer_count(), tiling_.threads));
    }
    // A team within a subgroup needs no barrier. It grows for long lines, and where lines are too few to fill the
    // device.
    const int within_subgroup = power_of_two_up_to(ceil_div(units_, 4), 32);
    const int for_length = power_of_two_below(units_ / (4 * unroll_), tiling_.threads);
    const std::int64_t to_fill = std::min(resident_threads() / walk_.outer_count(), units_ / unroll_);
    return std::max({within_subgroup, for_length, power_of_two_below(to_fill, tiling_.threads)});
  }

  void shape_columns() {
    const int threads = tiling_.threads;
    const int narrow =
        fitting_width(walk_, tiling_, std::min((is_broad() ? 1024 : 512) / tiling_.unit_bytes(), threads));
    tiling_.height = choose("reduce.height", power_of_two_below(units_ / unroll_, threads / narrow), 1, threads);
    tiling_.width = fitting_width(walk_, tiling_, threads / tiling_.height);
  }

  // Plans for SIMD lanes, whose sizes were measured on an EPYC (Zen 3).

  /// A team's tree costs about as much as three more loads for each member. 64 lanes load together, and a vector has 8
  /// or, with AVX-512, 16.
  int lanes_for_row() const {
    if (units_ >= 16384) return 1024;
    // Pairs load fast only where the whole workgroup has one stride.
    if (has_pairs()) return units_ >= 1024 ? power_of_two_below(units_ / 4, 1024) : 1;
    if (units_ >= 768) return 64;
    if (units_ >= 64) return units_ > 512 ? 32 : 16;
    return units_ > 32 ? 8 : 1;
  }

  DType lead_dtype() const { return tiling_.operands[walk_.lead].dtype; }
  bool has_pairs() const { return is_complex(lead_dtype()); }

  /// Of the `teams` that there is room for, how many members a workgroup of rows should have.
  int members_for_rows(int teams) const {
    // What a thread for each row loads at once should stay in the nearest cache.
    if (tiling_.height == 1) return units_ >= 8 ? std::min(teams, 256) : teams;
    if (has_pairs() && tiling_.height >= 256) return tiling_.height;
    return reads_long_rows() ? std::min(teams, itemsize(lead_dtype()) < 8 ? 512 : 256) : teams;
  }

  /// Those are best read a few at a time, a little of each in turn.
  bool reads_long_rows() const { return !walk_.by_columns() && tiling_.height == 64 && units_ > 2048; }

  void shape_lanes(bool large) {
    const int threads = tiling_.threads;
    // A few columns are all taken at once, so that memory is read in order.
    const std::int64_t columns = walk_.column_count();
    tiling_.width =
        large && columns <= threads / 8 ? static_cast<int>(columns) : fitting_width(walk_, tiling_, threads);
    const int teams = power_of_two_below(threads / tiling_.width, threads);
    const int lines = power_of_two_up_to(walk_.outer_count(), threads);
    const int for_length = walk_.by_columns() ? power_of_two_below(units_ / 16, teams) : lanes_for_row();
    tiling_.height = power_of_two_below(units_, choose("reduce.height", std::max(for_length, teams / lines), 1, teams));
    // Fewer than 128 lanes take no less time.
    const int needed = std::max(tiling_.height * lines, power_of_two_below(128 / tiling_.width, teams));
    tiling_.threads = std::min(needed, walk_.by_columns() ? teams : members_for_rows(teams)) * tiling_.width;
  }

  PassPlan plan_for_lanes() {
    const std::int64_t run = walk_.reduced.shape.back();
    tiling_.split_at_runs =
        tiling_.reduced_rank > 1 && !walk_.by_columns() && run >= 32 && run <= max_turns * tiling_.threads;
    if (tiling_.split_at_runs) units_ = run;
    // A small problem does not repay a kernel for its own length or width.
    const bool large = walk_.outer_count() * walk_.column_count() * walk_.length() >= 1 << 15;
    shape_lanes(large);

    const bool is_light = cost_.state_bytes <= itemsize(compute_dtype(lead_dtype())) && cost_.instructions == 0;
    if (has_pairs() || (reads_long_rows() && is_light && itemsize(lead_dtype()) >= 4)) unroll_ = std::min(unroll_, 4);
    const std::int64_t loads = ceil_div(units_, tiling_.height);
    if (large && over_ == PassOver::elements && loads <= (walk_.by_columns() ? 1 : 2) * unroll_) {
      return {tiling_, static_cast<int>(loads), walk_.length() / units_, units_, true};
    }
    if (large) unroll_ = power_of_two_below(units_ / tiling_.height, unroll_);
    const std::int64_t stretch = tiling_.split_at_runs ? run : turns_per_workgroup() * tiling_.height * unroll_;
    return {tiling_, unroll_, ceil_div(walk_.length(), stretch), stretch};
  }

  std::int64_t turns_per_workgroup() const {
    const std::int64_t turns = ceil_div(units_, tiling_.height * unroll_);
    const std::int64_t workgroups = workgroup_count(walk_, tiling_);
    // Many short workgroups leave no compute unit idle at the end, but with columns each writes many partials.
    const int waves = simd_ ? 64 : walk_.by_columns() && tiling_.threads > 256 ? 16 : 32;
    const std::int64_t wanted = device_.compute_units * choose("reduce.waves", waves, 1, 256);
    std::int64_t splits = ceil_div(turns, max_turns);
    if (turns > turns_worth_a_launch && workgroups < wanted / 4) {
      // Each stretch reads many times the state that it writes.
      const int least_turns = static_cast<int>(ceil_div(64, tiling_.height * unroll_));
      splits = std::max(splits, std::min(ceil_div(wanted, workgroups), turns / std::max(least_turns, 2)));
    }
    return ceil_div(turns, splits);
  }

  const Walk& walk_;
  const DeviceInfo& device_;
  const PassCost cost_;
  const PassOver over_;
  /// Whether neighbouring threads are lanes of one instruction.
  const bool simd_;
  Tiling tiling_;
  std::int64_t units_ = 0;
  int unroll_ = 1;
  int coarse_height_ = 0;
};

}  // namespace

int choose_coarse_height(const Walk& walk, const DeviceInfo& device) {
  if (device.vector_bytes == 0) return 0;
  // The tallest team serves the most lengths. Columns need neighbours beside them, to use what memory delivers.
  for (const int height : {coarse_threads, 32}) {
    if (walk.length() > height * coarse_unroll || (walk.by_columns() && height == coarse_threads)) continue;
    const int width = walk.by_columns() ? coarse_threads / height : 1;
    const std::int64_t teams = walk.outer_count() * round_up(walk.column_count(), width);
    // Up to two workgroups for each compute unit, which all run at once.
    if (teams <= std::int64_t{2} * device.compute_units * (coarse_threads / height))
      return runtime::choose("reduce.coarse", device.is_gpu ? 1 : 0, {0, 1}) * height;
  }
  return 0;
}

PassPlan plan_pass(const Walk& walk, const DeviceInfo& device, PassCost cost, PassOver over) {
  return Planner(walk, device, cost, over).plan();
}

}  // namespace warploom::ops::reduce
