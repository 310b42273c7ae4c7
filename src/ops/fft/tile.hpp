#pragma once

#include <functional>

#include "ops/fft/butterfly.hpp"
#include "ops/fft/plan.hpp"
#include "warploom/kernel/memory.hpp"

// Stockham's mixed-radix transform of the sequences that one workgroup holds.
namespace warploom::ops::fft {

/// The points that one thread handles together: positions first, first + step, ... of one of the tile's sequences.
struct Run {
  Expr sequence;
  Expr first;
  int step = 1;
  int count = 1;
  /// Only where a whole tile is copied as one row: this run's one point's place in that row.
  Expr place_in_tile{};
};

/// Where points come from and go. Every thread loads, within bounds; only threads that have work store.
struct Source {
  std::function<Values(const Run&)> load;
  Mapping mapping = Mapping::across;
  /// Whether it reads the tile's shared memory.
  bool shared = true;
  /// If given, it is called once all of a thread's loads are on their way.
  std::function<void()> after_loads{};
};
struct Sink {
  std::function<void(const Run&, const Values&)> store;
  Mapping mapping = Mapping::across;
  bool shared = true;
};

struct TileOptions {
  /// Loads a few of each butterfly's twiddles and multiplies them for the rest, which spares the cache.
  bool derive_twiddles = false;
  /// A stage that would touch memory in pieces shorter than this goes through shared memory instead.
  int shortest_piece_bytes = 0;
  auto operator<=>(const TileOptions&) const = default;
};

struct TileMemory {
  /// The plan's `tile_table`.
  kernel::Buffer table;
  /// Of at least `shared_bytes`.
  kernel::Memory shared;
};

/// Every thread of the workgroup must make each call but `load`, `store` and `constant`. They synchronize as needed.
class Tile {
 public:
  Tile(const TilePlan& plan, const TileOptions& options, const TileMemory& memory);
  const TilePlan& plan() const { return plan_; }

  /// Of the plan's `stage_length`.
  void transform(const Source& source, const Sink& sink) const;
  /// Transforms, applies `between`, and transforms again, with no exchange in the middle.
  using Between = std::function<Values(const Run&, Values)>;
  void transform_twice(const Source& source, const Between& between, const Sink& sink) const;

  /// Moves the first `length` points of every sequence.
  void copy(const Source& source, const Sink& sink, int length) const;
  /// Shared memory as a store of sequences in their natural order, which transforms overwrite.
  Source held() const;
  Sink holder() const;
  Complex load(const Expr& sequence, const Expr& position) const;
  void store(const Expr& sequence, const Expr& position, const Complex& value) const;
  /// The sequence that this thread works on between a shared source and a shared sink.
  Expr own_sequence() const;

  /// Whether a stage of this radix touches memory in long enough pieces with this mapping.
  bool coalesces(Mapping mapping, int radix) const;
  /// The table's entries from `start` on that belong to a run's positions.
  Values constants(int start, const Run& run) const;

 private:
  struct Stage;
  struct Exchange;
  struct Task;
  std::vector<Task> tasks(Mapping mapping, int butterflies, int radix) const;
  void perform(const std::vector<Task>& tasks, const Source& source, const Between& work, const Sink& sink) const;
  void run_stages(const std::vector<Stage>& stages, Source source, const Between& between, const Sink& sink) const;
  Values combine(const Stage& stage, const Run& run, Values values) const;
  Exchange exchange(const Stage& from, Mapping writer, const Stage& to, Mapping reader) const;

  TilePlan plan_;
  TileOptions options_;
  kernel::Buffer table_;
  /// The points of shared memory that each sequence may use, and the distance between held ones.
  int room_ = 0;
  int pitch_ = 0;
  kernel::Memory shared_;
};

/// The bytes of shared memory that a Tile takes at most.
int shared_bytes(const TilePlan& plan, const DeviceInfo& device);
/// The paddings, in points, that are worth a try against bank conflicts.
int padding_choices(const TilePlan& plan);
/// The cycles that the first few warps take to touch `position(thread's number)` in sequences `pitch` apart.
int bank_cycles(const TilePlan& plan, Mapping mapping, int pitch, const std::function<int(int)>& position);

}  // namespace warploom::ops::fft
