#pragma once

#include <bitset>
#include <vector>

#include "ops/common/layout.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/memory.hpp"

// How threads cover arrays that are reduced along some axes. Reductions and the row engine share it.
//
// A line is the elements that reduce to one result. A team of `height` threads walks a line, a unit at a time. Where
// lines run along memory, a unit is `vector` neighbours of one line. Where they run across it, as columns, a unit is
// one element from each of `vector` neighbouring lines, and `width` teams stand side by side.
namespace warploom::ops::reduce {

using AxisSet = std::bitset<max_ndim>;

/// Arrays seen as [outer, reduced, columns], each part with its axes in memory order and merged.
struct Walk {
  /// The inputs, then the outputs.
  std::vector<Array> arrays;
  Layout outer;
  Layout reduced;
  /// One axis, of length 1 unless lines run across memory.
  Layout columns;
  /// The largest input, which the tiling serves first.
  int lead = 0;

  std::int64_t outer_count() const;
  std::int64_t length() const;
  std::int64_t column_count() const { return columns.shape[0]; }
  bool by_columns() const { return column_count() > 1; }
};

/// The arrays broadcast to `shape`, which is not empty. The first `inputs` of them decide the order of the axes. With
/// `in_order`, positions in a line count in row-major order.
Walk make_walk(std::vector<Array> arrays, int inputs, const Shape& shape, AxisSet reduced, bool in_order);

DType walk_index_dtype(const Walk& walk);

/// How the elements of a unit lie in one array.
enum class Access : std::uint8_t { contiguous, broadcast, strided };

/// What a kernel that walks is specialised on.
struct Tiling {
  struct Operand {
    DType dtype = float32;
    Access access = Access::strided;
    auto operator<=>(const Operand&) const = default;
  };
  std::vector<Operand> operands;
  int lead = 0;
  bool by_columns = false;
  int vector = 1;
  /// Units start at each line's first aligned element. That leaves fewer than 2 * `vector` edge elements at its ends.
  bool peeled = false;
  int outer_rank = 1;
  int reduced_rank = 1;
  DType index = int32;

  /// Neighbouring threads are lanes of one instruction. They stay on neighbouring elements, so whatever would overhang
  /// an end moves back over what comes before it, and a team is never taller than its line is long.
  bool simd = false;
  /// Each workgroup takes one run of the last reduced axis.
  bool split_at_runs = false;
  /// Inputs are loaded as streams, and the kernel may start before the one before it has ended.
  bool streaming = false;
  int threads = 256;
  int height = 1;
  int width = 1;

  auto operator<=>(const Tiling&) const = default;

  /// How many lines each team walks at once.
  int lines() const { return by_columns ? vector : 1; }
  /// Of the lead array.
  int unit_bytes() const { return vector * itemsize(operands[lead].dtype); }
};

/// The widest units that the arrays allow, up to `max_vector`. The caller sets `threads`, `height` and `width`.
Tiling vectorize(const Walk& walk, const DeviceInfo& device, int max_vector);
std::int64_t unit_count(const Walk& walk, const Tiling& tiling);
/// The workgroups that cover every line once.
std::int64_t workgroup_count(const Walk& walk, const Tiling& tiling);

/// A power of two up to `limit` that covers the columns with few idle threads.
int fitting_width(const Walk& walk, const Tiling& tiling, int limit);
/// The next of 1, 2, 3, 4, 6, 8, 12, 16, 24...: kernels are specialised on such counts only.
int count_class(std::int64_t n);
/// A choice among the powers of two from `least` to `most`.
int choose_power_of_two(std::string_view name, int preferred, int least, int most);

/// One thread's place in a Walk, inside a kernel. A thread without a line of its own reads another's.
class Walker {
 public:
  /// Sets the workgroup's size, and declares the parameters that `append` fills. The tiling must outlive it.
  explicit Walker(const Tiling& tiling);
  /// Each line is shared among `splits` workgroups, which are consecutive unless lines are columns.
  static void append(kernel::Arguments& arguments, const Walk& walk, const Tiling& tiling, std::int64_t splits);

  /// The place of the team whose index is this thread's local id, for what `reduce_packed` gives it.
  Walker packed() const;

  kernel::Team team() const { return {tiling_.height, tiling_.width}; }
  /// Whether this thread's lines are its own to write.
  const Expr& active() const { return active_; }
  const Expr& member() const { return member_; }
  const Expr& split() const { return split_; }
  const Expr& units() const { return units_; }
  const Expr& length() const { return length_; }
  /// Where its first line's partial result goes in a row-major array of [outer, splits, columns].
  Expr partial_slot() const;

  kernel::Exprs load(int operand, const kernel::Buffer& buffer, const Expr& unit) const;
  void store(int operand, const kernel::Buffer& buffer, const Expr& unit, const kernel::Exprs& values) const;
  /// The position in its line of a unit's element.
  Expr position(const Expr& unit, int element) const;

  /// For an array with one element for each line.
  kernel::Exprs load_lines(int operand, const kernel::Buffer& buffer) const;
  void store_lines(int operand, const kernel::Buffer& buffer, const kernel::Exprs& values) const;

  /// For a peeled tiling: the elements that no unit holds.
  Expr edge_count() const { return length_ - units_ * tiling_.vector; }
  Expr edge_position(const Expr& edge) const;
  /// The offset of one element of one of this thread's lines.
  Expr offset_at(int operand, const Expr& position, int line = 0) const;

 private:
  /// Takes the place of one team, counted within the workgroup.
  void seat(const Expr& outer, const Expr& column);
  Expr unit_offset(int operand, const Expr& unit) const;
  kernel::Exprs load_from(int operand, const kernel::Buffer& buffer, const Expr& offset) const;
  void store_to(int operand, const kernel::Buffer& buffer, const Expr& offset, const kernel::Exprs& values) const;

  const Tiling& tiling_;
  Indexer reduced_, outers_;
  Expr length_, units_, columns_, splits_, outer_count_;
  /// This workgroup's place among the outer lines and the columns.
  Expr block_, tile_;
  Expr active_, member_, split_, outer_, column_;
  /// If split at runs, the position at which this workgroup's starts.
  Expr run_start_;
  /// The position of the first unit.
  Expr head_;
  /// For each array: the offset of this thread's first line, and the stride inside a unit.
  kernel::Exprs starts_, steps_;
};

}  // namespace warploom::ops::reduce
