#include "ops/search/streamed.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/search/filter.hpp"
#include "ops/search/summarize.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::search {
namespace {

constexpr int warps = 4;

struct StreamedSpec {
  SummarySpec summary;
  DType dtype;
  /// Neighbours that can be loaded at once.
  int vector;
  /// Of a warp's tile: 16, 32 or 64.
  int queries;
  int prefetch;
  auto operator<=>(const StreamedSpec&) const = default;

  /// Neighbours that a lane takes of a row.
  int run() const { return is_half(dtype) ? 8 : 4; }
  int row_blocks() const { return summary.tile_columns / 8; }
  /// The columns of one step, in which a lane has eight runs on their way.
  int depth() const { return 4 * run() * 8 / row_blocks(); }
};

Expr quad_sum(Expr x) {
  for (const int gap : {1, 2}) x = x + shuffle_xor(x, gap);
  return x;
}

/// A warp's products of some queries with one tile of rows after another. Lane l reads runs of the rows l / 4 of each
/// block of 8, which is how mma takes them, but for the order of the columns; the queries are laid out to match.
class Multiplier {
 public:
  explicit Multiplier(const StreamedSpec& spec)
      : spec_(spec),
        walk_{spec.dtype, spec.vector},
        queries_(input("queries", uint32)),
        base_(input("base", spec.dtype)),
        frame_(input("frame", compute_dtype(spec.dtype))),
        slices_(scalar("slices", int32)),
        row_count_(scalar("base_rows", int32)),
        row_stride_(scalar("row_stride", int32)),
        dimension_(scalar("dimension", int32)) {}

  struct Products {
    matrix::Accumulators values;
    /// Of this lane's rows.
    std::vector<Measures> measures;
  };

  Products multiply(const Expr& first_query, const Expr& first_row) const {
    const int blocks = spec_.row_blocks();
    const Sums sums{make_vars(spec_.queries / 4 * blocks, 0.0f, "sum"), make_vars(blocks, 0.0f, "squares"),
                    make_vars(blocks, constant(0, int32), "nonzeros")};
    Exprs starts;
    for (int j = 0; j < blocks; ++j) {
      starts.push_back(min(first_row + (sm80::lane_index() >> 2) + 8 * j, row_count_ - 1) * row_stride_);
    }
    const Expr whole = dimension_ & -spec_.depth();
    for (auto column : loop(0, whole, spec_.depth(), {.unroll = 1})) {
      add_columns(sums, first_query, starts, column, spec_.depth(), false);
    }
    for (auto column : loop(whole, dimension_, 4 * spec_.run(), {.unroll = 1})) {
      add_columns(sums, first_query, starts, column, 4 * spec_.run(), true);
    }

    Exprs first_queries;
    for (int i = 0; i < spec_.queries; i += 16) first_queries.push_back(constant(i, int32));
    Products products{sm80::accumulators_of(read(sums.products), first_queries, 0), {}};
    for (int j = 0; j < blocks; ++j) {
      products.measures.push_back(
          measure_rounded(spec_.summary.metric, quad_sum(sums.squares[j]), quad_sum(sums.nonzeros[j]), dimension_));
    }
    return products;
  }

 private:
  struct Sums {
    Vars products, squares, nonzeros;
  };

  /// With `at_end`, the columns past the dimension are zeros.
  Exprs load_run(const Buffer& x, const Expr& start, const Expr& column, bool at_end) const {
    Exprs run;
    for (int i = 0; i < spec_.run(); i += spec_.vector) {
      const Expr inside = column + i < dimension_;
      const Expr place = start + (at_end ? select(inside, column + i, 0) : column + i);
      for (const Expr& value : walk_.load(x, place, frame_.dtype()))
        run.push_back(at_end ? select(inside, value, 0) : value);
    }
    return run;
  }

  void add_columns(const Sums& sums, const Expr& first_query, const Exprs& starts, const Expr& first, int count,
                   bool at_end) const {
    const int run = spec_.run(), blocks = spec_.row_blocks();
    const Expr own_first = first + (sm80::lane_index() & 3) * run;
    std::vector<Exprs> loaded;
    for (int done = 0; done < count; done += 4 * run) {
      for (const Expr& start : starts) loaded.push_back(load_run(base_, start, own_first + done, at_end));
    }
    if (spec_.prefetch > 0 && !at_end) {
      // A lane for each line.
      const int lines = 32 / spec_.summary.tile_columns, line = 128 / itemsize(spec_.dtype);
      const Expr member = sm80::lane_index() & 3;
      Expr start = starts[0];
      for (int j = 1; j < blocks; ++j) start = select(member / lines == j, starts[j], start);
      const Expr column = first + spec_.prefetch * count + member % lines * line;
      const Expr address = base_.address() + cast(start + column, int64) * itemsize(spec_.dtype);
      when(column < dimension_,
           [&] { native({.text = "prefetch.global.L2 [%0];", .inputs = {address}, .touches_memory = false}); });
    }
    const Expr scale = frame_.load(dimension_);
    for (int done = 0; done < count; done += 4 * run) {
      const Exprs centre = is_distance(spec_.summary.metric) ? load_run(frame_, 0, own_first + done, at_end) : Exprs();
      std::vector<Exprs> words(blocks);
      for (int j = 0; j < blocks; ++j) {
        Exprs values = loaded[done / (4 * run) * blocks + j];
        for (int i = 0; i < run; ++i) {
          const Expr moved = centre.empty() ? values[i] : opaque(values[i] - centre[i]);
          if (spec_.summary.metric == Metric::cosine) sums.nonzeros[j] = select(moved != 0, 1, sums.nonzeros[j]);
          values[i] = opaque(cast(moved * scale, float32));
          sums.squares[j] = fma(values[i], values[i], sums.squares[j]);
        }
        for (int i = 0; i < run; i += 2) words[j].push_back(pack_halves(values[i], values[i + 1], float16));
      }
      for (int slice = 0; slice < run / 4; ++slice) {
        for (int i = 0; i < spec_.queries / 16; ++i) {
          const Expr fragment = ((first_query >> 4) + i) * slices_ + (first >> 4) + (done / 16 + slice);
          const Exprs query = queries_.load_vector((fragment * 32 + sm80::lane_index()) * 4, 4);
          for (int j = 0; j < blocks; ++j) {
            sm80::mma(float16, std::span(sums.products).subspan((i * blocks + j) * 4, 4), query,
                      std::span(words[j]).subspan(2 * slice, 2));
          }
        }
      }
    }
  }

  StreamedSpec spec_;
  RowWalk walk_;
  Buffer queries_, base_, frame_;
  Expr slices_, row_count_, row_stride_, dimension_;
};

/// A warp takes one block of the base for one tile of queries. Neighbours take the same block.
void streamed_kernel(const StreamedSpec& spec) {
  set_workgroup_size(32 * warps);
  set_resident_workgroups(spec.queries * spec.summary.tile_columns > 1024 ? 3 : 4);
  const Summarizer summarizer(spec.summary);
  const Multiplier multiplier(spec);
  const Expr query_tiles = scalar("query_tiles", int32);
  const Expr task_count = scalar("task_count", int32);
  sm90::await_earlier_kernels();

  const Expr task = group_id() * warps + sm80::warp_index();
  when(task < task_count, [&] {
    const Expr first_query = task % query_tiles * spec.queries, block = task / query_tiles;
    const Var length(0.0f, "length");
    const Var loss(0.0f, "loss");
    summarizer.summarize(first_query, block, spec.queries / 8, [&](const Expr& first_row) {
      const auto [values, measures] = multiplier.multiply(first_query, first_row);
      Exprs weights;
      for (const Measures& row : measures) {
        length = max(length, row.length);
        loss = max(loss, row.loss);
        for (int i = 0; spec.summary.metric != Metric::dot && i < 2; ++i) {
          weights.push_back(shuffle(row.weight, (sm80::lane_index() & 3) * 8 + 4 * i));
        }
      }
      return summarizer.weighted(first_query, values, weights);
    });
    summarizer.raise_measures(block, length, loss);
  });
}

}  // namespace

bool streamed_accepts(const Scan& scan) {
  return filter_accepts(scan) && scan.base.device().info().capabilities.warp_mma;
}

bool streamed_suits(const Scan& scan) {
  return filter_suits(scan, true) && scan.queries.shape(0) > 4 && scan.queries.shape(0) <= 128;
}

void stream_and_scan(const Scan& scan) {
  const Device device = scan.base.device();
  const std::int64_t query_count = scan.queries.shape(0);
  const int queries = runtime::choose("knn.tile_queries",
                                      query_count <= 16   ? 16
                                      : query_count <= 32 ? 32
                                                          : 64,
                                      {16, 32, 64});
  const int rows = runtime::choose("knn.tile_rows", 32, {16, 32});
  const matrix::TileShape tile{queries, rows, 32};
  const Grouping grouping = plan_groups(scan, tile, rows / 4, 2, 4, 16);
  const StreamedSpec spec{summary_spec(scan, tile, grouping, false), scan.base.dtype(), RowWalk::of(scan.base).vector,
                          queries, runtime::choose("knn.prefetch", 0, {0, 1, 2})};
  const Array frame = fit_frame(scan.base, scan.metric, 3);
  const Sketch sketch{.rows = scan.base, .frame = frame, .fragment_run = spec.run()};

  run_batches({scan, sketch}, grouping, [&](const FilterBatch& batch) {
    const std::int64_t query_tiles = ceil_div(batch.query_count, queries), tasks = query_tiles * batch.blocks;
    const Array& halves = batch.queries;
    Arguments arguments = batch.arguments;
    arguments.insert(arguments.end(), {runtime::reinterpret(halves, uint32, {halves.size() / 2}, {1}), scan.base, frame,
                                       halves.shape(1) / 16, scan.base.shape(0), row_stride(scan.base),
                                       scan.base.shape(1), query_tiles, tasks});
    Kernel("knn_filter_streamed", streamed_kernel).launch(device, spec, ceil_div(tasks, warps), arguments);
  });
}

}  // namespace warploom::ops::search
