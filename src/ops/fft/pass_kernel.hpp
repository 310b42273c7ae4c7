#pragma once

#include <memory>
#include <string>

#include "ops/fft/tile.hpp"

// What the launcher of a pass and its kernel agree on.
namespace warploom::ops::fft {

/// The parts of a Side that a kernel is specialised on.
struct SideSpec {
  DType dtype = complex64;
  Mapping mapping = Mapping::along;
  /// A sequence's points are neighbours in memory.
  bool dense = false;
  /// If not 0, sequences of this many points also follow one another without gaps.
  int gapless_points = 0;
  /// A sequence's next point lies within a cache line, so even a tile of columns is one piece of memory.
  bool interleaved = false;
  /// The kernel works out each point's position in its signal, and checks it.
  bool windowed = false;
  bool paired = false;
  bool hermitian = false;
  bool chirped = false;
  bool twiddled = false;
  int block = 1;
  /// Caches need not keep it.
  bool streaming = false;
  /// Other workgroups of the same launch write it.
  bool handed_over = false;
  auto operator<=>(const SideSpec&) const = default;
};

/// What the grid of sequences gives for each. Kernels that need only the offsets are told only those.
enum GridOperand : std::uint8_t { input_offset, output_offset, column, spectrum_offset, input_origin, output_origin };

struct PassSpec {
  TilePlan tile;
  TileOptions options;
  SideSpec input;
  SideSpec output;
  int rank_class = 1;
  DType index = int32;
  int resident_workgroups = 0;
  int cluster = 1;
  /// If not 0, this many workgroups together ask the cache for the input of as many later ones.
  int prefetch_team = 0;
  auto operator<=>(const PassSpec&) const = default;

  int grid_operands() const;
};

/// A pass within a kernel, which may have others.
class PassProgram {
 public:
  /// Declares the pass's parameters, with names that start with `prefix`.
  PassProgram(const PassSpec& spec, const std::string& prefix);

  const Expr& sequences() const { return sequences_; }
  /// Transforms the tile that starts with the sequence `first`, and leaves those from `limit` on alone. Where `stores`
  /// is given and false, it writes nothing.
  void run(const kernel::Memory& shared, const Expr& first, const Expr& limit, const Expr& stores = {}) const;

 private:
  struct Parameters;
  PassSpec spec_;
  std::shared_ptr<const Parameters> parameters_;
  Expr sequences_;
};

void pass_kernel(const PassSpec& spec);

}  // namespace warploom::ops::fft
