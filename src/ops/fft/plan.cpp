#include "ops/fft/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "core/shape.hpp"
#include "ops/fft/numbers.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::fft {
namespace {

constexpr double impossible = std::numeric_limits<double>::infinity();

/// Memory moves in sectors of this size, so a tile of columns is never narrower.
constexpr int sector_bytes = 32;

bool is_packed(Kind kind, std::int64_t length) {
  return (kind == Kind::real_to_complex || kind == Kind::complex_to_real) && length % 2 == 0;
}

int fewest_sequences(const Budget& budget, bool columns) {
  return columns ? budget.narrowest / itemsize(budget.dtype) : 1;
}

/// Two spare points a sequence, for the ones that Rader's algorithm and real transforms keep beside the others.
bool fits(const Budget& budget, std::int64_t stage_length, int sequences) {
  return stage_length * sequences <= budget.tile_points && (stage_length + 2) * sequences <= budget.shared_points;
}

Algorithm choose_algorithm(const Budget& budget, std::int64_t length) {
  if (is_smooth(length, budget.max_prime)) return Algorithm::mixed_radix;
  // Rader's kernel holds every butterfly twice, so the largest would take too long to compile.
  const bool rader = prime_factors(length).size() == 1 && is_smooth(length - 1, std::min(budget.max_prime, 31));
  return rader ? Algorithm::rader : Algorithm::bluestein;
}

/// Ascending.
std::vector<std::int64_t> stage_lengths(Algorithm algorithm, std::int64_t length) {
  if (algorithm == Algorithm::bluestein) return smooth_lengths(2 * length - 1);
  return {algorithm == Algorithm::rader ? length - 1 : length};
}

/// Instructions for each point of a stage, roughly.
double stage_cost(int radix) {
  double cost = 14;  // the exchange and the twiddle
  for (const std::int64_t prime : prime_factors(radix)) cost += prime == 2 ? 2.6 : static_cast<double>(prime) + 3;
  return cost;
}

int points_held(int length, const std::vector<int>& radices, int threads) {
  int most = 1;
  for (const int radix : radices) most = std::max(most, radix * static_cast<int>(ceil_div(length / radix, threads)));
  return most;
}

struct Schedule {
  std::vector<int> radices;
  int threads = 1;
  /// For a whole sequence.
  double cost = impossible;
};

/// Tries every way to write a length as a product of radices, with the thread counts that suit one of them.
class ScheduleSearch {
 public:
  ScheduleSearch(int length, int wanted_points, int max_threads)
      : wanted_points_(wanted_points), length_(length), max_threads_(max_threads) {
    for (const std::int64_t divisor : divisors(length)) {
      const bool small = divisor <= wanted_points_ + wanted_points_ / 8;
      if (divisor > 1 && (small || prime_factors(divisor).size() == 1)) usable_.push_back(static_cast<int>(divisor));
    }
    if (length == 1) best_ = {.radices = {1}, .cost = 0};
    extend(length, length);
  }
  const Schedule& best() const { return best_; }

 private:
  void extend(int rest, int largest) {
    if (rest == 1) return rate();
    for (const int radix : usable_) {
      if (radix > largest || rest % radix != 0) continue;
      radices_.push_back(radix);
      extend(rest / radix, radix);
      radices_.pop_back();
    }
  }

  void rate() {
    for (const int radix : radices_) {
      const int butterflies = length_ / radix;
      const int fewest = static_cast<int>(ceil_div(butterflies, max_threads_));
      for (int each = fewest; each < fewest + 4; ++each) rate(static_cast<int>(ceil_div(butterflies, each)));
    }
  }

  void rate(int threads) {
    double cost = 0;
    for (const int radix : radices_) {
      // An idle thread issues nothing, but its registers could have kept loads in flight.
      const auto slots = static_cast<double>(round_up(length_ / radix, threads) * radix);
      cost += stage_cost(radix) * (length_ + slots) / 2;
    }
    const double points = points_held(length_, radices_, threads);
    cost *= 1 + 0.001 * points + 0.5 * std::max(0.0, points / wanted_points_ - 1) + 0.1 * std::max(0.0, 1 - points / 8);
    if (cost < best_.cost) best_ = {radices_, threads, cost};
  }

  int wanted_points_;
  int length_;
  int max_threads_;
  std::vector<int> usable_;
  std::vector<int> radices_;
  Schedule best_;
};

/// Time relative to a copy, roughly.
double pass_cost(const Budget& budget, Kind kind, std::int64_t length, bool columns) {
  const std::int64_t complex_length = is_packed(kind, length) ? length / 2 : length;
  if (complex_length > budget.tile_points) return impossible;
  const Algorithm algorithm = choose_algorithm(budget, complex_length);
  const std::int64_t points = stage_lengths(algorithm, complex_length).front();
  const int sequences = fewest_sequences(budget, columns);
  if (!fits(budget, points, sequences)) return impossible;
  const double work[] = {1, 1.3, 2.2};
  const double crowding = static_cast<double>(points * sequences) / budget.tile_points;
  const bool wastes_half = kind != Kind::complex && complex_length == length;
  return work[static_cast<int>(algorithm)] * (1 + 0.4 * crowding) + (wastes_half ? 0.3 : 0);
}

struct Split {
  std::vector<int> lengths;
  double cost = impossible;
};

class SplitSearch {
 public:
  explicit SplitSearch(const SplitRequest& request) : request_(request), divisors_(divisors(request.length)) {}

  const Split& best(std::int64_t rest) {
    if (const auto known = known_.find(rest); known != known_.end()) return known->second;
    const bool first = rest == request_.length;
    const Kind kind = first ? request_.kind : Kind::complex;
    const bool rows = !request_.columns && (first || request_.ends_in_rows);
    Split split{{static_cast<int>(rest)}, pass_cost(request_.budget, kind, rest, !rows)};
    for (const std::int64_t length : divisors_) {
      if (length == 1 || length >= rest || rest % length != 0) continue;
      if (first && request_.budget.first_length != 0 && length != request_.budget.first_length) continue;
      const double cost = pass_cost(request_.budget, kind, length, true);
      if (cost >= split.cost) continue;
      const Split& tail = best(rest / length);
      if (cost + tail.cost >= split.cost) continue;
      split = {tail.lengths, cost + tail.cost};
      split.lengths.insert(split.lengths.begin(), static_cast<int>(length));
    }
    return known_[rest] = split;
  }

 private:
  SplitRequest request_;
  std::vector<std::int64_t> divisors_;
  std::map<std::int64_t, Split> known_;
};

}  // namespace

Budget device_budget(const DeviceInfo& device, DType dtype) {
  // Software drivers take seconds to compile what a GPU's compiler does in a moment, so they get small butterflies.
  const bool gpu = device.is_gpu || device.subgroup_width >= 32;
  const bool simd_lanes = device.vector_bytes == 0;
  const int size = itemsize(dtype);
  const int max_threads =
      std::min(device.max_workgroup_size, runtime::choose("fft.max_threads", 1024, {256, 512, 1024}));
  const int thread_points = runtime::choose("fft.thread_points", gpu ? 128 / size : 8, {4, 8, 16, 24, 32, 64});
  // NVRTC takes about a second for a butterfly of 43 points, and three for one of 61.
  const int gpu_prime = dtype == complex64 ? 43 : 31;
  // Half of a compute unit's registers.
  const int tile_kib = runtime::choose("fft.tile_kib", gpu ? 128 : 64, {1, 4, 16, 32, 64, 128, 160});
  return {
      .dtype = dtype,
      .tile_points = std::min(tile_kib * 1024 / size, max_threads * std::max(thread_points, 16)),
      .shared_points = device.max_shared_bytes / size,
      .max_threads = max_threads,
      .max_prime = runtime::choose("fft.max_prime", gpu ? gpu_prime : 13, {7, 13, 31, 43}),
      .thread_points = thread_points,
      .threads = runtime::choose("fft.threads", simd_lanes ? 1024 : 128, {32, 64, 128, 256, 512, 1024}),
      .column_bytes = runtime::choose("fft.column_bytes", 256, {16, 32, 64, 128, 256, 512}),
      .first_length = runtime::choose("fft.first_length", 0, {0, 256, 512, 1024, 2048, 4096, 8192, 16384}),
      .narrowest = runtime::choose("fft.narrowest", 32, {16, 32}),
      .wide_points = runtime::choose("fft.wide_points", gpu ? 256 / size : 8, {8, 16, 32, 64}),
  };
}

bool TilePlan::packed() const { return is_packed(kind, length); }

int TilePlan::stage_length() const {
  int product = 1;
  for (const int radix : radices) product *= radix;
  return product;
}

int TilePlan::thread_points() const { return points_held(stage_length(), radices, threads); }

TilePlan plan_tile(const TileRequest& request) {
  const Budget& budget = request.budget;
  TilePlan plan{.dtype = budget.dtype, .kind = request.kind, .length = request.length};
  plan.algorithm = choose_algorithm(budget, plan.complex_length());
  const std::vector<std::int64_t> lengths = stage_lengths(plan.algorithm, plan.complex_length());
  plan.sequences = fewest_sequences(budget, request.columns);
  while (plan.sequences > 1 && !fits(budget, lengths.front(), plan.sequences)) plan.sequences /= 2;

  // The threads must last for the widest tile that fits.
  const auto widens = [&](std::int64_t length, int sequences) {
    return request.columns && sequences * itemsize(budget.dtype) < std::min(budget.column_bytes, 128) &&
           sequences < request.max_sequences && fits(budget, length, 2 * sequences);
  };
  while (widens(lengths.back(), plan.sequences)) plan.sequences *= 2;

  Schedule best;
  for (const std::int64_t length : lengths) {
    if (!fits(budget, length, plan.sequences)) break;
    const bool wide = plan.transforms_twice() || length * plan.sequences >= budget.tile_points / 2;
    const ScheduleSearch search(static_cast<int>(length), wide ? budget.wide_points : budget.thread_points,
                                budget.max_threads / plan.sequences);
    if (search.best().cost < best.cost) best = search.best();
  }
  plan.radices = best.radices;
  plan.threads = best.threads;

  const auto wants_more = [&] {
    // Width beyond a cache line is not worth having a compute unit to oneself.
    const bool roomy = 4 * plan.sequences * plan.stage_length() <= budget.tile_points;
    const int wanted_bytes = roomy ? budget.column_bytes : std::min(budget.column_bytes, 128);
    const bool narrow = request.columns && plan.sequences * itemsize(budget.dtype) < wanted_bytes;
    return narrow || 3 * plan.sequences * plan.threads <= 2 * budget.threads;
  };
  while (wants_more() && plan.sequences < request.max_sequences &&
         fits(budget, plan.stage_length(), 2 * plan.sequences) &&
         2 * plan.sequences * plan.threads <= budget.max_threads) {
    plan.sequences *= 2;
  }
  return plan;
}

std::vector<int> plan_split(const SplitRequest& request) {
  SplitSearch search(request);
  const Split& split = search.best(request.length);
  return split.cost < impossible ? split.lengths : std::vector<int>{};
}

std::int64_t padded_length(std::int64_t least) {
  // Multiples of 256 split into passes whose tiles are whole and aligned.
  const std::int64_t unit = least > 4096 ? 256 : 2;
  return unit * smooth_lengths(ceil_div(least, unit)).front();
}

}  // namespace warploom::ops::fft
