// The elementwise kernel for transpositions. A workgroup reads a tile of each transposed input along that
// input's rows into shared memory, and then walks the tile along the output's rows.
#include <algorithm>

#include "core/powers_of_two.hpp"
#include "core/shape.hpp"
#include "ops/elementwise/map_plan.hpp"
#include "runtime/choice.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops {
namespace {

using namespace kernel;

/// A tile is a square with one of these sides, or has its area where the array is narrower.
constexpr int smallest_side = 32;
constexpr int largest_side = 128;

// A tile's columns run along the output's contiguous axis, and its rows along the transposed inputs'.
struct TiledSpec {
  Function function;
  std::vector<DType> dtypes;
  std::vector<int> transposed;
  /// For each array, whether a run is one access.
  std::vector<int> vectors;
  DType index_dtype = int32;
  int rank_class = 1;
  int rows = smallest_side;
  int columns = smallest_side;
  int threads = 256;
  int width = 1;
  /// `width`, or 1 if the array's edges may cut through a run.
  int edge_width = 1;
  auto operator<=>(const TiledSpec&) const = default;
};

DType staged_dtype(DType dtype) { return dtype == bool_ ? int32 : compute_dtype(dtype); }

class TiledKernel {
 public:
  explicit TiledKernel(const TiledSpec& spec)
      : spec_(spec),
        operands_(spec.function, spec.dtypes),
        arrays_(static_cast<int>(spec.dtypes.size())),
        staged_(arrays_) {
    set_workgroup_size(spec.threads);
    rows_ = scalar("rows", spec.index_dtype);
    columns_ = scalar("columns", spec.index_dtype);
    for (int array = 0; array < arrays_; ++array) {
      row_strides_.push_back(scalar("row_stride", spec.index_dtype));
      column_strides_.push_back(scalar("column_stride", spec.index_dtype));
      // The odd pitch spreads a column over all banks.
      if (spec.transposed[array] != 0)
        staged_[array] = shared_memory(staged_dtype(spec.dtypes[array]), spec.columns * (spec.rows + 1), {"tile"});
    }
    const Divisor column_tiles("column_tiles", int32);
    const Divisor row_tiles("row_tiles", int32);
    const Indexer batches("batch", spec.rank_class, arrays_, spec.index_dtype);
    const auto [rest, column] = column_tiles.divide(group_id());
    const auto [batch, row] = row_tiles.divide(rest);
    first_row_ = cast(row, spec.index_dtype) * spec.rows;
    first_column_ = cast(column, spec.index_dtype) * spec.columns;
    bases_ = batches.offsets(cast(batch, spec.index_dtype));
  }

  void trace() const {
    when((first_row_ + spec_.rows <= rows_) & (first_column_ + spec_.columns <= columns_), [&] {
      walk_tile(spec_.width, false);
    }).otherwise([&] { walk_tile(spec_.edge_width, true); });
  }

 private:
  Expr offset(int array, const Expr& row, const Expr& column) const {
    return bases_[array] + (first_row_ + row) * row_strides_[array] + (first_column_ + column) * column_strides_[array];
  }

  Expr slot(const Expr& row, const Expr& column) const { return column * (spec_.rows + 1) + row; }

  /// A run along the array's own contiguous axis.
  Exprs load(int array, const Expr& row, const Expr& column, int width) const {
    const Buffer& buffer = operands_.buffer(array);
    if (spec_.vectors[array] != 0) return buffer.load_vector(offset(array, row, column), width);
    Exprs elements;
    for (int i = 0; i < width; ++i) {
      elements.push_back(
          buffer[spec_.transposed[array] != 0 ? offset(array, row + i, column) : offset(array, row, column + i)]);
    }
    return elements;
  }

  void stage(int array, const Expr& row, const Expr& column, const Exprs& run) const {
    for (std::size_t i = 0; i < run.size(); ++i) staged_[array][slot(row + i, column)] = run[i];
  }

  void finish(const Expr& row, const Expr& column, int width) const {
    std::vector<Exprs> elements(arrays_);
    for (int array = operands_.output_count(); array < arrays_; ++array) {
      if (spec_.transposed[array] == 0) elements[array] = load(array, row, column, width);
      for (int i = 0; i < width && spec_.transposed[array] != 0; ++i)
        elements[array].push_back(staged_[array][slot(row, column + i)]);
    }
    operands_.compute(elements, width);
    for (int array = 0; array < operands_.output_count(); ++array) {
      const Buffer& buffer = operands_.buffer(array);
      if (spec_.vectors[array] != 0) buffer.store_vector(offset(array, row, column), elements[array]);
      for (int i = 0; i < width && spec_.vectors[array] == 0; ++i)
        buffer[offset(array, row, column + i)] = elements[array][i];
    }
  }

  /// Where this thread's run starts in one pass over lines of `length`: along its line, and which line.
  std::pair<Expr, Expr> place(int pass, int length, int width) const {
    const int runs_per_line = length / width;
    const Expr thread = cast(local_id(), uint32);
    const int first = pass * spec_.threads;
    return {(cast(thread % runs_per_line, int32) + first % runs_per_line) * width,
            cast(thread / runs_per_line, int32) + first / runs_per_line};
  }

  void walk_tile(int width, bool is_at_edge) const {
    const int passes = spec_.rows * spec_.columns / (width * spec_.threads);
    const Expr rows_inside = cast(min(rows_ - first_row_, spec_.rows), int32);
    const Expr columns_inside = cast(min(columns_ - first_column_, spec_.columns), int32);
    for (int array = 0; array < arrays_; ++array) {
      if (spec_.transposed[array] == 0) continue;
      std::vector<Exprs> runs;
      for (int pass = 0; pass < passes; ++pass) {
        const auto [row, column] = place(pass, spec_.rows, width);
        // Past the edge the last run is read again, so that no branch comes between the loads.
        runs.push_back(is_at_edge ? load(array, min(row, rows_inside - width), min(column, columns_inside - 1), width)
                                  : load(array, row, column, width));
      }
      for (int pass = 0; pass < passes; ++pass) {
        const auto [row, column] = place(pass, spec_.rows, width);
        stage(array, row, column, runs[pass]);
      }
    }
    barrier();
    if (!is_at_edge) {
      for (int pass = 0; pass < passes; ++pass) {
        const auto [column, row] = place(pass, spec_.columns, width);
        finish(row, column, width);
      }
      return;
    }
    const int runs_per_row = spec_.columns / width;
    for (const Expr run : loop(local_id(), rows_inside * runs_per_row, spec_.threads)) {
      const Expr column = cast(cast(run, uint32) % runs_per_row, int32) * width;
      when(column < columns_inside, [&] { finish(cast(cast(run, uint32) / runs_per_row, int32), column, width); });
    }
  }

  const TiledSpec& spec_;
  MapOperands operands_;
  int arrays_;
  std::vector<Memory> staged_;
  Expr rows_, columns_, first_row_, first_column_;
  Exprs row_strides_, column_strides_, bases_;
};

void tiled_kernel(const TiledSpec& spec) { TiledKernel(spec).trace(); }

bool is_transposed(const MapProblem& problem, int array, int axis) {
  const Strides& strides = problem.layout.strides[array];
  return array >= problem.output_count() && strides[axis] == 1 && std::abs(strides.back()) > 1;
}

int shared_bytes(const MapProblem& problem, int axis, int rows, int columns) {
  int bytes = 0;
  for (int array = 0; array < std::ssize(problem.arrays); ++array) {
    if (is_transposed(problem, array, axis))
      bytes += columns * (rows + 1) * itemsize(staged_dtype(problem.arrays[array].dtype()));
  }
  return bytes;
}

/// The rows and columns of a tile with a square's area, as narrow as the array is.
std::pair<int, int> tile_shape(const MapProblem& problem, int axis, int side) {
  const auto fitted = [&](std::int64_t length) { return std::max(power_of_two_up_to(length, side), 4); };
  const Shape& shape = problem.layout.shape;
  const int narrow = fitted(std::min(shape[axis], shape.back()));
  const int wide = side * side / narrow;
  return shape[axis] < shape.back() ? std::pair{narrow, wide} : std::pair{wide, narrow};
}

bool fits_shared_memory(const MapProblem& problem, int axis, int side) {
  const auto [rows, columns] = tile_shape(problem, axis, side);
  return shared_bytes(problem, axis, rows, columns) <= problem.device.info().max_shared_bytes;
}

void choose_tile(TiledSpec& spec, const MapProblem& problem, int axis) {
  const DeviceInfo& device = problem.device.info();
  const Shape& shape = problem.layout.shape;
  std::vector<int> sides;
  for (int side = smallest_side; side <= largest_side && fits_shared_memory(problem, axis, side); side *= 2)
    sides.push_back(side);
  spec.width = std::min(preferred_width(device, spec.dtypes), 8);
  // Runs of lone stores would spread each warp's writes over many lines.
  const bool is_aligned = allows_vectors(problem, 0, shape.size() - 1, spec.width);
  if (!is_aligned) spec.width = 1;
  // On an H100, aligned float32 moves at 2,900 GB/s in tiles of 64, and at 2,810 in tiles of 32. Unaligned rows share
  // their first and last sectors with other tiles: they move at 2,530 in tiles of 128, and at 2,100 in tiles of 64.
  const bool is_vast = std::min(shape[axis], shape.back()) >= 1024;
  int side = is_vast && !is_aligned && device.is_gpu ? 128 : shape[axis] * shape.back() >= 2048 ? 64 : smallest_side;
  if (problem.function.instruction_count() >= 100) side = smallest_side;
  side = runtime::choose("transpose.tile", std::min(side, sides.back()), sides);
  std::tie(spec.rows, spec.columns) = tile_shape(problem, axis, side);
  spec.width = std::min({spec.width, spec.rows, spec.columns});
  spec.edge_width = shape[axis] % spec.width == 0 && shape.back() % spec.width == 0 ? spec.width : 1;
  const int threads =
      runtime::choose("transpose.threads", device.vector_bytes == 0 ? 1024 : 256, {128, 256, 512, 1024});
  // The threads must divide the tile.
  const int most = power_of_two_below(device.max_workgroup_size);
  // A few small runs each would leave too few bytes in flight.
  spec.threads = std::min({threads, most, side * side / (device.is_gpu ? std::max(8, 2 * spec.width) : spec.width)});
}

}  // namespace

int transposed_axis(const MapProblem& problem) {
  for (int axis = problem.layout.shape.size() - 2; axis >= 0; --axis) {
    for (int array = 0; array < std::ssize(problem.arrays); ++array) {
      if (is_transposed(problem, array, axis)) return axis;
    }
  }
  return -1;
}

bool fits_tiles(const MapProblem& problem, const DeviceInfo& /*device*/) {
  const int axis = transposed_axis(problem);
  return axis >= 0 && fits_shared_memory(problem, axis, smallest_side);
}

void launch_tiled(const MapProblem& problem) {
  const Layout& layout = problem.layout;
  const int axis = transposed_axis(problem);
  const int last = layout.shape.size() - 1;
  TiledSpec spec{.function = problem.function, .dtypes = problem.dtypes(), .index_dtype = problem.index_dtype};
  choose_tile(spec, problem, axis);

  Arguments arguments = MapOperands::arguments(problem);
  arguments.emplace_back(layout.shape[axis]);
  arguments.emplace_back(layout.shape[last]);
  Layout batches = layout;
  batches.shape[axis] = batches.shape[last] = 1;
  for (int array = 0; array < std::ssize(problem.arrays); ++array) {
    const bool transposed = is_transposed(problem, array, axis);
    spec.transposed.push_back(static_cast<int>(transposed));
    spec.vectors.push_back(
        static_cast<int>(spec.width > 1 && allows_vectors(problem, array, transposed ? axis : last, spec.width)));
    arguments.emplace_back(layout.strides[array][axis]);
    arguments.emplace_back(layout.strides[array][last]);
  }
  batches.merge_axes();
  spec.rank_class = batches.rank_class();

  const std::int64_t row_tiles = ceil_div(layout.shape[axis], spec.rows);
  const std::int64_t column_tiles = ceil_div(layout.shape[last], spec.columns);
  Divisor::append(arguments, column_tiles, int32);
  Divisor::append(arguments, row_tiles, int32);
  Indexer::append(arguments, batches, spec.rank_class, spec.index_dtype);
  Kernel(problem.op, tiled_kernel)
      .launch(problem.device, spec, row_tiles * column_tiles * element_count(problem.op, batches.shape), arguments);
}

}  // namespace warploom::ops
