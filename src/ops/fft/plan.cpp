#include "ops/fft/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "core/shape.hpp"
#include "ops/fft/numbers.hpp"
#include "runtime/choice.hpp"

namespace warploom::ops::fft {
namespace {

constexpr double impossible = std::numeric_limits<double>::infinity();

bool is_packed(Kind kind, std::int64_t length) {
  return (kind == Kind::real_to_complex || kind == Kind::complex_to_real) && length % 2 == 0;
}

int fewest_sequences(const Budget& budget, bool columns) { return columns ? sector_bytes / itemsize(budget.dtype) : 1; }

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

struct ScheduleWishes {
  /// For each thread.
  int points = 0;
  int point_bytes = 0;
  /// For each sequence.
  int max_threads = 0;
  int registers = 0;
  /// Whether neighbouring threads go along a sequence in memory, and should cover a cache line.
  bool rows = false;
};

/// Tries every way to write a length as a product of radices, with the thread counts that suit one of them.
class ScheduleSearch {
 public:
  ScheduleSearch(int length, const ScheduleWishes& wishes) : length_(length), wishes_(wishes) {
    for (const std::int64_t divisor : divisors(length)) {
      const bool small = divisor <= wishes.points + wishes.points / 8;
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
      const int fewest = static_cast<int>(ceil_div(butterflies, wishes_.max_threads));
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
    const int piece_bytes = std::min(threads, length_ / radices_.front()) * wishes_.point_bytes;
    if (wishes_.rows && piece_bytes < line_bytes) cost += 12 * length_;  // the copies through shared memory
    const double points = points_held(length_, radices_, threads);
    cost *= 1 + 0.001 * points + 0.5 * std::max(0.0, points / wishes_.points - 1) + 0.1 * std::max(0.0, 1 - points / 8);
    if ((points * wishes_.point_bytes / 4 + least_spare_registers) * threads > wishes_.registers) cost *= 1.5;
    if (cost < best_.cost) best_ = {radices_, threads, cost};
  }

  int length_;
  ScheduleWishes wishes_;
  std::vector<int> usable_;
  std::vector<int> radices_;
  Schedule best_;
};

/// Each radix's factor for a plane's height. The first and last stages touch memory in pieces of the width over the
/// rest of their radix, so the width goes to the stages between them as far as it can.
std::vector<int> share_radices(std::vector<int> radices, int width) {
  for (std::size_t i = 1; i + 1 < radices.size(); ++i) {
    const int across = std::gcd(radices[i], width);
    radices[i] /= across;
    width /= across;
  }
  int across[2] = {1, 1};
  int* const ends[] = {&radices.front(), &radices.back()};
  const std::vector<std::int64_t> primes = prime_factors(width);
  for (auto prime = primes.rbegin(); prime != primes.rend(); ++prime) {
    const int end = *ends[1] % *prime != 0 || (*ends[0] % *prime == 0 && across[0] <= across[1]) ? 0 : 1;
    *ends[end] /= static_cast<int>(*prime);
    across[end] *= static_cast<int>(*prime);
  }
  return radices;
}

/// Time relative to a copy, roughly. The longer a tile's columns, the narrower it is, and `narrowness` is how much more
/// than usual that hurts.
double pass_cost(const Budget& budget, Kind kind, std::int64_t length, bool columns, double narrowness) {
  const std::int64_t complex_length = is_packed(kind, length) ? length / 2 : length;
  if (complex_length > budget.tile_points) return impossible;
  const Algorithm algorithm = choose_algorithm(budget, complex_length);
  const std::int64_t points = stage_lengths(algorithm, complex_length).front();
  const int sequences = fewest_sequences(budget, columns);
  if (!fits(budget, points, sequences)) return impossible;
  const double work[] = {1, 1.3, 2.2};
  const double crowding = narrowness * static_cast<double>(points * sequences) / budget.tile_points;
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
    // Columns of reals are half as wide, and those of a Hermitian half are never aligned.
    const bool hermitian = !first && !request_.ends_in_rows && request_.kind != Kind::complex;
    Split split{{static_cast<int>(rest)}, pass_cost(request_.budget, kind, rest, !rows, hermitian ? 4 : 1)};
    for (const std::int64_t length : divisors_) {
      if (length == 1 || length >= rest || rest % length != 0) continue;
      const double cost = pass_cost(request_.budget, kind, length, true, kind == Kind::complex ? 1 : 2);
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

/// The numbers for GPUs were measured on an H100.
Budget device_budget(const DeviceInfo& device, DType dtype, std::int64_t points) {
  // Software drivers take seconds to compile what a GPU's compiler does in a moment, so they get small butterflies.
  const bool gpu = device.is_gpu || device.subgroup_width >= 32;
  const bool simd_lanes = device.vector_bytes == 0;
  const int size = itemsize(dtype);
  const int max_threads = std::min(device.max_workgroup_size, 1024);
  // On cpu, long butterflies on few lanes need fewer exchanges and stay in the nearest cache: about 1.5 times as fast
  // on a Xeon with AVX-512. A small transform would leave those lanes idle.
  const bool few_lanes = simd_lanes && points >= 1 << 15;
  const int thread_points = runtime::choose("fft.thread_points",
                                            gpu         ? 128 / size
                                            : few_lanes ? 256 / size
                                                        : 8,
                                            {4, 8, 16, 32});
  // Half of a compute unit's registers.
  const int tile_kib = runtime::choose("fft.tile_kib", gpu ? 128 : 64, {1, 4, 16, 32, 64, 128});
  // NVRTC takes about a second for a butterfly of 43 points, and three for one of 61.
  const int gpu_prime = dtype == complex64 ? 43 : 31;
  return {
      .dtype = dtype,
      .tile_points = std::min(tile_kib * 1024 / size, max_threads * std::max(thread_points, 16)),
      .shared_points = device.max_shared_bytes / size,
      .max_threads = max_threads,
      .max_prime = runtime::choose("fft.max_prime", gpu ? gpu_prime : 13, {7, 13, 31, 43}),
      .thread_points = thread_points,
      .more_thread_points = gpu ? 2 * thread_points : thread_points,
      .threads = runtime::choose("fft.threads", simd_lanes && !few_lanes ? 1024 : 128, {32, 64, 128, 256, 512, 1024}),
      .column_bytes = runtime::choose("fft.column_bytes", few_lanes ? 128 : 256, {32, 64, 128, 256, 512}),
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
  TilePlan plan{.dtype = budget.dtype, .kind = request.kind, .length = request.length, .height = request.height};
  plan.algorithm = choose_algorithm(budget, plan.complex_length());
  const std::vector<std::int64_t> lengths = stage_lengths(plan.algorithm, plan.complex_length());
  const auto can_double = [&](std::int64_t length) {
    return plan.sequences < request.max_sequences && fits(budget, length, 2 * plan.sequences);
  };
  if (request.columns) {
    while (can_double(lengths.front()) && plan.width_bytes() < sector_bytes) plan.sequences *= 2;
    while (can_double(lengths.back()) && plan.width_bytes() < std::min(budget.column_bytes, line_bytes)) {
      plan.sequences *= 2;
    }
  }

  // Small butterflies keep more loads in flight, so they win as long as memory is what takes the time.
  const bool alone_in_two_stages = lengths.front() * plan.sequences >= budget.tile_points &&
                                   lengths.front() <= budget.more_thread_points * budget.more_thread_points;
  const bool busy = plan.algorithm == Algorithm::bluestein || 2 * lengths.front() >= budget.tile_points ||
                    alone_in_two_stages || (plan.kind == Kind::convolution && !request.columns);
  const ScheduleWishes wishes{.points = busy ? budget.more_thread_points : budget.thread_points,
                              .point_bytes = itemsize(budget.dtype),
                              .max_threads = budget.max_threads / plan.sequences,
                              .registers = unit_registers / plan.sequences,
                              .rows = !request.columns && plan.algorithm != Algorithm::rader};
  Schedule best;
  for (const std::int64_t length : lengths) {
    if (!fits(budget, length, plan.sequences)) break;
    const ScheduleSearch search(static_cast<int>(length), wishes);
    if (search.best().cost < best.cost) best = search.best();
  }
  plan.radices = best.radices;
  plan.threads = best.threads;
  if (plan.height > 1) plan.height_radices = share_radices(plan.radices, plan.width());

  const auto wants_more = [&] {
    // Width beyond a cache line is not worth having a compute unit to oneself.
    const bool roomy = 4 * plan.sequences * plan.stage_length() <= budget.tile_points;
    const bool narrow = request.columns && roomy && plan.width_bytes() < budget.column_bytes;
    // Rader's many barriers stall a large workgroup for longer.
    const int threads = plan.algorithm == Algorithm::rader ? budget.threads / 2 : budget.threads;
    return narrow || 3 * plan.sequences * plan.threads <= 2 * threads;
  };
  while (wants_more() && can_double(plan.stage_length()) && 2 * plan.sequences * plan.threads <= budget.max_threads) {
    plan.sequences *= 2;
  }
  return plan;
}

bool holds_plane(const Budget& budget, std::int64_t height, std::int64_t width) {
  return height > 1 && width > 1 && fits(budget, height * width, 1) && is_smooth(height * width, budget.max_prime);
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
