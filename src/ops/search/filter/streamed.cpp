#include "ops/search/filter/streamed.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "ops/search/filter/filter.hpp"
#include "ops/search/filter/summarize.hpp"

namespace warploom::ops::search {
namespace {

/// A warp's tile has this many blocks of 8 rows, and a lane fetches this many runs of a row in a step.
constexpr int row_blocks = 2;
constexpr int step_runs = 4;

struct StreamedSpec {
  SummarySpec summary;
  DType dtype;
  /// Neighbours that can be loaded at once.
  int vector;
  /// Of a warp's tile: 16, 32 or 64.
  int queries;
  /// The columns that shared memory has room for.
  int room;
  auto operator<=>(const StreamedSpec&) const = default;

  /// Neighbours that a lane takes of a row.
  int run() const { return is_half(dtype) ? 8 : 4; }
  /// As many as the registers allow on a compute unit.
  int warps() const { return queries == 64 ? 12 : 16; }
  int shared_bytes() const { return room * (2 * queries + itemsize(compute_dtype(dtype))); }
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
        queries_(input("queries", uint32)),
        base_(input("base", is_half(spec.dtype) ? uint32 : spec.dtype, {.streaming = true})),
        frame_(input("frame", compute_dtype(spec.dtype))),
        slices_(scalar("slices", int32)),
        row_count_(scalar("base_rows", int32)),
        row_stride_(scalar("row_stride", int32)),
        dimension_(scalar("dimension", int32)),
        held_queries_(spec.queries * spec.room / 2, {.name = "held_queries"}),
        centre_(shared_memory(frame_.dtype(), spec.room, {.name = "centre"})) {}

  /// The whole workgroup calls this first. Loads from global memory would queue behind those of the rows.
  void hold(const Expr& first_query) {
    const Expr words = slices_ * 8;
    for (auto word : loop(4 * local_id(), spec_.queries * words, 4 * workgroup_size())) {
      held_queries_.store_vector(word, queries_.load_vector(first_query * words + word, 4));
    }
    for (auto column : loop(local_id(), dimension_, workgroup_size())) centre_.store(column, frame_[column]);
    scale_ = frame_.load(dimension_);
    barrier();
  }

  struct Products {
    matrix::Accumulators values;
    /// Of this lane's rows.
    std::vector<Measures> measures;
  };

  Products multiply(const Expr& first_row) const {
    const Sums sums{make_vars(spec_.queries / 4 * row_blocks, 0.0f, "sum"), make_vars(row_blocks, 0.0f, "squares"),
                    make_vars(row_blocks, constant(0, int32), "nonzeros")};
    const auto fetch = [&](const Expr& first, int runs, bool at_end) {
      Exprs fetched;
      for (int i = 0; i < runs * row_blocks; ++i) {
        const Expr row = min(first_row + (sm80::lane_index() >> 2) + i % row_blocks * 8, row_count_ - 1);
        const Exprs run = load_run(base_, row * row_stride_, first + i / row_blocks * width(), at_end);
        fetched.insert(fetched.end(), run.begin(), run.end());
      }
      return fetched;
    };

    // Each step's rows are fetched while the tensor cores work on those before.
    const int depth = step_runs * width();
    const Expr whole = dimension_ & -depth;
    const Vars fetched = make_vars(4 * step_runs * row_blocks, constant(0, base_.dtype()), "fetched");
    const auto fetch_step = [&](const Expr& first) {
      when(first < whole, [&] {
        const Exprs values = fetch(first, step_runs, false);
        for (std::size_t i = 0; i < values.size(); ++i) fetched[i] = values[i];
      });
    };
    fetch_step(constant(0, int32));
    for (auto first : loop(0, whole, depth, {.unroll = 1})) {
      const Exprs words = sketch(sums, read(fetched), first, false);
      fetch_step(first + depth);
      add_products(sums, words, first);
    }
    for (auto first : loop(whole, dimension_, width(), {.unroll = 1})) {
      add_products(sums, sketch(sums, fetch(first, 1, true), first, true), first);
    }

    Exprs first_queries;
    for (int i = 0; i < spec_.queries; i += 16) first_queries.push_back(constant(i, int32));
    Products products{sm80::accumulators_of(read(sums.products), first_queries, 0), {}};
    for (int j = 0; j < row_blocks; ++j) {
      products.measures.push_back(
          measure_rounded(spec_.summary.metric, quad_sum(sums.squares[j]), quad_sum(sums.nonzeros[j]), dimension_));
    }
    return products;
  }

 private:
  struct Sums {
    Vars products, squares, nonzeros;
  };

  /// The columns that a quad's runs cover.
  int width() const { return 4 * spec_.run(); }

  /// This lane's run of the columns from `first` on. 16-bit elements come in pairs. With `at_end`, those past the
  /// dimension are zeros.
  Exprs load_run(const Buffer& x, const Expr& start, const Expr& first, bool at_end) const {
    const int shift = x.dtype() == uint32 ? 1 : 0, count = spec_.vector >> shift;
    Exprs run;
    for (int i = 0; i < spec_.run(); i += spec_.vector) {
      const Expr column = first + (sm80::lane_index() & 3) * spec_.run();
      const Expr inside = column + i < dimension_;
      const Expr place = at_end ? (start + select(inside, column + i, 0)) >> shift
                                : (start >> shift) + (column >> shift) + (i >> shift);
      for (const Expr& value : count == 1 ? Exprs{x.load(place)} : x.load_vector(place, count)) {
        run.push_back(at_end ? select(inside, value, 0) : value);
      }
    }
    return run;
  }

  /// Moves runs into the frame, measures them, and rounds them to pairs of float16.
  Exprs sketch(const Sums& sums, const Exprs& fetched, const Expr& first, bool at_end) const {
    Exprs words, centre;
    for (int index = 0; 4 * index < std::ssize(fetched); ++index) {
      const int block = index % row_blocks;
      if (block == 0 && is_distance(spec_.summary.metric)) {
        centre = load_run(centre_, constant(0, int32), first + index / row_blocks * width(), at_end);
      }
      Exprs values;
      for (int i = 0; i < spec_.run(); ++i) {
        const Expr value =
            is_half(spec_.dtype) ? unpack_half(fetched[4 * index + i / 2], i % 2, spec_.dtype) : fetched[4 * index + i];
        const Expr moved = centre.empty() ? value : opaque(value - centre[i]);
        if (spec_.summary.metric == Metric::cosine) sums.nonzeros[block] = select(moved != 0, 1, sums.nonzeros[block]);
        values.push_back(opaque(cast(moved * scale_, float32)));
        sums.squares[block] = fma(values[i], values[i], sums.squares[block]);
      }
      for (int i = 0; i < spec_.run(); i += 2) words.push_back(pack_halves(values[i], values[i + 1], float16));
    }
    return words;
  }

  void add_products(const Sums& sums, const Exprs& words, const Expr& first) const {
    const int run_slices = spec_.run() / 4;
    for (int slice = 0; 2 * row_blocks * slice < std::ssize(words); ++slice) {
      for (int i = 0; i < spec_.queries / 16; ++i) {
        const Expr fragment = i * slices_ + (first >> 4);
        const Exprs query = held_queries_.load_vector((fragment * 32 + sm80::lane_index()) * 4 + slice * 128, 4);
        for (int j = 0; j < row_blocks; ++j) {
          const int pair = (slice / run_slices * row_blocks + j) * run_slices + slice % run_slices;
          sm80::mma(float16, std::span(sums.products).subspan((i * row_blocks + j) * 4, 4), query,
                    std::span(words).subspan(2 * pair, 2));
        }
      }
    }
  }

  StreamedSpec spec_;
  Buffer queries_, base_, frame_;
  Expr slices_, row_count_, row_stride_, dimension_, scale_;
  Shared<std::uint32_t> held_queries_;
  Memory centre_;
};

/// A workgroup stays resident with one tile of queries. Each warp takes every `crew`th block of the base.
void streamed_kernel(const StreamedSpec& spec) {
  set_workgroup_size(32 * spec.warps());
  set_resident_workgroups(1);
  const Summarizer summarizer(spec.summary);
  Multiplier multiplier(spec);
  const Expr query_tiles = scalar("query_tiles", int32);
  const Expr blocks = scalar("blocks", int32);
  const Expr crew = scalar("crew", int32);
  sm90::await_earlier_kernels();

  const Expr first_query = group_id() % query_tiles * spec.queries;
  multiplier.hold(first_query);
  const Expr member = sm80::warp_index() * (group_count() / query_tiles) + group_id() / query_tiles;
  for (auto block : loop(member, select(member < crew, blocks, 0), crew, {.unroll = 1})) {
    const Var length(0.0f, "length");
    const Var loss(0.0f, "loss");
    summarizer.summarize(first_query, block, spec.queries / 8, [&](const Expr& first_row) {
      const auto [values, measures] = multiplier.multiply(first_row);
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
  }
}

/// The tallest tile of queries that is of use and fits, or failing that the shortest.
StreamedSpec plan_tile(const Scan& scan) {
  const Array& base = scan.base;
  StreamedSpec spec{{}, base.dtype(), RowWalk::of(base).vector, 64, static_cast<int>(round_up(base.shape(1), 256))};
  while (spec.queries > 16 &&
         (spec.queries >= 2 * scan.queries.shape(0) || spec.shared_bytes() > base.device().info().max_shared_bytes)) {
    spec.queries /= 2;
  }
  return spec;
}

}  // namespace

bool streamed_accepts(const Scan& scan) {
  const DeviceInfo& device = scan.base.device().info();
  if (!device.capabilities.warp_mma || !filter_accepts(scan)) return false;
  const StreamedSpec spec = plan_tile(scan);
  return spec.vector * itemsize(spec.dtype) >= 4 && spec.shared_bytes() <= device.max_shared_bytes;
}

bool streamed_suits(const Scan& scan) {
  return suits_one_pass(scan) && scan.queries.shape(0) <= 2 * plan_tile(scan).queries;
}

void stream_and_scan(const Scan& scan) {
  const Device device = scan.base.device();
  StreamedSpec spec = plan_tile(scan);
  const matrix::TileShape tile{spec.queries, 8 * row_blocks, 32};
  const Grouping grouping = plan_groups(scan, tile, 2 * row_blocks, 2, std::min(plan_cell(scan), 2 * row_blocks), 12);
  spec.summary = summary_spec(scan, tile, grouping, false);
  const Array frame = fit_frame(scan.base, scan.metric, 3);
  const Sketch sketch{.rows = scan.base, .frame = frame, .fragment_run = spec.run()};

  run_batches({scan, sketch}, grouping, [&](const FilterBatch& batch) {
    const std::int64_t query_tiles = ceil_div(batch.query_count, spec.queries);
    const std::int64_t workgroups =
        std::clamp<std::int64_t>(device.info().compute_units / query_tiles, 1, batch.blocks);
    // No more warps than finish in the same number of turns, so that the last turn still keeps memory busy.
    const std::int64_t crew = ceil_div(batch.blocks, ceil_div(batch.blocks, workgroups * spec.warps()));
    Arguments arguments = batch.arguments;
    arguments.insert(arguments.end(), {batch.queries, scan.base, frame, batch.queries.shape(1) / 16, scan.base.shape(0),
                                       row_stride(scan.base), scan.base.shape(1), query_tiles, batch.blocks, crew});
    Kernel("knn_filter_streamed", streamed_kernel).launch(device, spec, workgroups * query_tiles, arguments);
  });
}

}  // namespace warploom::ops::search
