#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "warploom/device.hpp"
#include "warploom/dtype.hpp"

// How a length is split into passes through memory, and how a workgroup carries out one pass.
namespace warploom::ops::fft {

/// Memory moves in sectors, so a tile of columns is at least that wide, and is quickest in whole cache lines.
inline constexpr int sector_bytes = 32;
inline constexpr int line_bytes = 128;

/// A compute unit's 32-bit registers, and how many a thread needs at the least beside its points.
inline constexpr int unit_registers = 65536;
inline constexpr int least_spare_registers = 28;

/// What a pass does to each sequence. All are forward transforms: an inverse conjugates on the way in and out.
enum class Kind : std::uint8_t {
  complex,
  /// n reals to the first n / 2 + 1 terms of their transform.
  real_to_complex,
  /// The first n / 2 + 1 terms of a Hermitian sequence to the n reals of its transform.
  complex_to_real,
  /// Transforms, multiplies by a spectrum, conjugates and transforms again: the conjugate of a cyclic convolution.
  convolution,
};

enum class Algorithm : std::uint8_t { mixed_radix, rader, bluestein };

/// Which way neighbouring threads lie in a tile: on neighbouring positions of one sequence, or on one position of
/// neighbouring sequences. Memory is read and written whichever way it is contiguous.
enum class Mapping : std::uint8_t { along, across };

/// What plans may ask of a device.
struct Budget {
  DType dtype = complex64;
  /// The points that a workgroup may hold in its registers, and in shared memory.
  int tile_points = 0;
  int shared_points = 0;
  int max_threads = 0;
  /// The largest prime that is written out as a butterfly.
  int max_prime = 0;
  /// What plans aim for: a thread's points, or more of them where that saves stages that the time depends on;
  int thread_points = 0;
  int more_thread_points = 0;
  /// a workgroup's threads, and the bytes side by side in a tile of columns.
  int threads = 0;
  int column_bytes = 0;
  auto operator<=>(const Budget&) const = default;
};
/// `dtype` is complex. `points` counts those of all signals together, where that is known.
Budget device_budget(const DeviceInfo& device, DType dtype, std::int64_t points = 0);

/// The sequences that one workgroup transforms.
struct TilePlan {
  DType dtype = complex64;
  Kind kind = Kind::complex;
  int length = 1;
  Algorithm algorithm = Algorithm::mixed_radix;
  std::vector<int> radices;
  /// For each sequence.
  int threads = 1;
  int sequences = 1;
  /// Above 1, each sequence is a plane of this many rows, for a 2-D transform. Each of these is then the factor of its
  /// stage's radix that goes down the columns.
  int height = 1;
  std::vector<int> height_radices{};
  auto operator<=>(const TilePlan&) const = default;

  int workgroup_size() const { return threads * sequences; }
  int width() const { return length / height; }
  /// Whether pairs of reals are taken as complex numbers.
  bool packed() const;
  /// The length of the complex transform at its heart.
  int complex_length() const { return packed() ? length / 2 : length; }
  /// The length that the radices make up, which for Rader and Bluestein is that of their convolution.
  int stage_length() const;
  /// Of one point of each sequence.
  int width_bytes() const { return sequences * itemsize(dtype); }
  bool transforms_twice() const { return kind == Kind::convolution || algorithm != Algorithm::mixed_radix; }
  /// The most points that a thread holds at once.
  int thread_points() const;
};

struct TileRequest {
  Budget budget;
  Kind kind = Kind::complex;
  int length = 1;
  /// Whether either side is read or written across.
  bool columns = false;
  /// There are no more sequences than this to share a workgroup.
  int max_sequences = 1;
  /// As in the plan.
  int height = 1;
  auto operator<=>(const TileRequest&) const = default;
};
/// The length must be one that `plan_split` gave.
TilePlan plan_tile(const TileRequest& request);

/// Whether a tile holds a plane of this size, and has butterflies for it.
bool holds_plane(const Budget& budget, std::int64_t height, std::int64_t width);

struct SplitRequest {
  Budget budget;
  /// Of the first pass; the others are complex.
  Kind kind = Kind::complex;
  std::int64_t length = 1;
  /// Whether the sequences lie side by side in memory, so that even a single pass works on columns.
  bool columns = false;
  /// Whether the last pass keeps its sequences' order, and so has whole rows on both sides.
  bool ends_in_rows = false;
  auto operator<=>(const SplitRequest&) const = default;
};
/// The length of each pass. Empty if some prime factor is too large for a tile.
std::vector<int> plan_split(const SplitRequest& request);

/// A quick length, of at least `least`, for a cyclic convolution.
std::int64_t padded_length(std::int64_t least);

}  // namespace warploom::ops::fft
