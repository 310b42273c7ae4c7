#include <string>

#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/layout.hpp"
#include "ops/fft/convolution.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops::fft {
namespace {

using namespace kernel;

struct OperandSpec {
  DType dtype;
  bool conjugate;
  auto operator<=>(const OperandSpec&) const = default;
};

struct DirectSpec {
  OperandSpec x;
  OperandSpec h;
  DType y;
  int rank_class;
  DType index;
  /// Only for the short kernel.
  int taps = 0;
  auto operator<=>(const DirectSpec&) const = default;
};

/// An operand within a kernel.
struct Samples {
  Samples(const std::string& name, const Buffer& array, DType index, bool conjugate = false)
      : array(array),
        stride(scalar(name + "_stride", index)),
        length(scalar(name + "_length", index)),
        conjugate(conjugate) {}

  Expr load(const Expr& offset, const Expr& position, DType dtype) const {
    const Expr value = cast(array[offset + position * stride], dtype);
    return conjugate ? conj(value) : value;
  }

  Buffer array;
  Expr stride;
  Expr length;
  bool conjugate;
};

/// What both kernels take. The grid's cells give offsets into x, h and y, and then a position in y.
struct Parameters {
  explicit Parameters(const DirectSpec& spec)
      : x("x", input("x", spec.x.dtype), spec.index, spec.x.conjugate),
        h("h", input("h", spec.h.dtype), spec.index, spec.h.conjugate),
        y("y", output("y", spec.y), spec.index),
        start(scalar("start", spec.index)),
        cells(scalar("cells", spec.index)),
        grid("grid", spec.rank_class, 4, spec.index) {}

  Samples x, h, y;
  Expr start, cells;
  Indexer grid;
};

constexpr int direct_threads = 256;

void direct_kernel(const DirectSpec& spec) {
  set_workgroup_size(direct_threads);
  const Parameters p(spec);
  const DType dtype = compute_dtype(spec.y);
  const Expr id = global_id(spec.index);
  when(id < p.cells, [&] {
    const Exprs cell = p.grid.offsets(id);
    const Expr term = p.start + cell[3];
    const Var sum(constant(0, dtype), "sum");
    for (const Expr k : loop(max(term - p.x.length + 1, 0), min(term + 1, p.h.length))) {
      sum += p.x.load(cell[0], term - k, dtype) * p.h.load(cell[1], k, dtype);
    }
    p.y.array.store(cell[2] + cell[3] * p.y.stride, sum);
  });
}

constexpr int short_threads = 128;

/// Odd, so that threads whose results follow one another start in different banks.
int results_per_thread(DType dtype) { return itemsize(compute_dtype(dtype)) <= 4 ? 9 : 5; }

void short_kernel(const DirectSpec& spec) {
  set_workgroup_size(short_threads);
  const Parameters p(spec);
  const DType dtype = compute_dtype(spec.y);
  const int each = results_per_thread(spec.y);
  const Memory tile = shared_memory(dtype, (each + 1) * short_threads, {.name = "tile"});
  const Exprs cell = p.grid.offsets(cast(group_id(), spec.index));

  Exprs samples;
  for (int i = 0; i <= each; ++i) {
    // The last round is only the samples that the last results reach back from.
    const Expr place = i < each ? local_id() + i * short_threads : min(local_id(), spec.taps - 1) + i * short_threads;
    const Expr position = p.start + cell[3] - (spec.taps - 1) + place;
    const Expr inside = (position >= 0) & (position < p.x.length);
    samples.push_back(select(inside, p.x.load(cell[0], select(inside, position, 0), dtype), constant(0, dtype)));
  }
  for (int i = 0; i <= each; ++i) tile.store(local_id() + i * short_threads, samples[i]);
  barrier();

  Exprs window;
  for (int i = 0; i < each + spec.taps - 1; ++i) window.push_back(tile[local_id() * each + i]);
  Exprs sums(each, constant(0, dtype));
  for (int k = 0; k < spec.taps; ++k) {
    const Expr tap = p.h.load(cell[1], k, dtype);
    for (int i = 0; i < each; ++i) sums[i] = sums[i] + window[i + spec.taps - 1 - k] * tap;
  }
  barrier();
  for (int i = 0; i < each; ++i) tile.store(local_id() * each + i, sums[i]);
  barrier();

  for (int i = 0; i < each; ++i) {
    const Expr place = local_id() + i * short_threads;
    const Expr position = cell[3] + place;
    when(position < p.y.length, [&] { p.y.array.store(cell[2] + position * p.y.stride, tile[place]); });
  }
}

/// Launches on a grid whose cells are `results` long, `cells_per_workgroup` at a time.
void launch_on_grid(const Kernel<DirectSpec>& kernel, const Convolution& problem, int taps, int results,
                    int cells_per_workgroup) {
  const auto& [x, h, y, start] = problem;
  Layout grid{y.side.array.shape(), {x.side.array.strides(), h.side.array.strides(), y.side.array.strides()}};
  grid.strides.push_back(Strides::filled(grid.shape.size(), 0));
  std::int64_t cells = 1;
  grid.shape[y.axis] = ceil_div(y.side.length, results);
  for (int axis = 0; axis < grid.shape.size(); ++axis) {
    cells *= grid.shape[axis];
    if (axis == y.axis || x.side.array.shape(axis) == 1) grid.strides[0][axis] = 0;
    if (axis == y.axis || h.side.array.shape(axis) == 1) grid.strides[1][axis] = 0;
  }
  grid.strides[2][y.axis] = 0;
  grid.strides[3][y.axis] = results;
  grid.merge_axes();

  const auto operand = [](const Side& side) {
    return OperandSpec{side.array.dtype(), side.conjugate && is_complex(side.array.dtype())};
  };
  const DirectSpec spec{operand(x.side),
                        operand(h.side),
                        problem.dtype(),
                        grid.rank_class(),
                        index_dtype({x.side.array, h.side.array, y.side.array}),
                        taps};
  Arguments arguments;
  for (const Side* side : {&x.side, &h.side, &y.side}) {
    arguments.insert(arguments.end(), {side->array, side->stride, side->length});
  }
  arguments.insert(arguments.end(), {start, cells});
  Indexer::append(arguments, grid, spec.rank_class, spec.index);
  kernel.launch(problem.device(), spec, ceil_div(cells, cells_per_workgroup), arguments);
}

}  // namespace

void convolve_direct(const Convolution& problem) {
  launch_on_grid(Kernel("convolve_direct", direct_kernel), problem, 0, 1, direct_threads);
}

void convolve_short(const Convolution& problem) {
  launch_on_grid(Kernel("convolve_short", short_kernel), problem, static_cast<int>(problem.taps()),
                 short_threads * results_per_thread(problem.dtype()), 1);
}

}  // namespace warploom::ops::fft
