#include "ops/search/filter/sketch.hpp"

#include <algorithm>
#include <bit>

#include "blocks/math/floats.hpp"
#include "blocks/sm90/instructions.hpp"
#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::search {
namespace {

using math::reaches;

/// Added to every measured length, for the squares that underflowed.
constexpr double least_length = 0x1p-48;
constexpr double largest_half = 65504;

Expr root(const Expr& x) { return intrinsic(Intrinsic::sqrt, x); }
Expr greater_of(const Expr& a, const Expr& b) { return max(a, b); }
/// Matrix units other than NVIDIA's may take a subnormal for zero, so there it becomes one here, and counts as a loss.
Expr rounded(const Expr& x, DType dtype) {
  const Expr kept = unpack_half(pack_halves(x, x, dtype), 0, dtype);
  if (target().matrix_units.empty() || target().capabilities.inline_ptx) return kept;
  return select(intrinsic(Intrinsic::abs, kept) < 0x1p-14, 0, kept);
}
Expr magnitude_bits(const Expr& x) { return bitcast(x, int32) & INT32_MAX; }

/// The power of two, with an exponent of at most `limit` in size, that brings a float32 with these bits to 2^`goal`.
Expr scale_to(const Expr& bits, const Expr& goal, int limit) {
  return bitcast((min(max(goal + 127 - (bits >> 23), -limit), limit) + 127) << 23, float32);
}

/// Rows whose pitch is a multiple of 16 bytes.
Array aligned_rows(std::int64_t rows, std::int64_t dimension, DType dtype, Device device) {
  return empty({rows, round_up(dimension, 8)}, {dtype, device}).slice(1, 0, dimension);
}

struct FrameSpec {
  DType dtype;
  bool centred;
  auto operator<=>(const FrameSpec&) const = default;
};

constexpr int frame_samples = 32;

/// One workgroup looks at a few evenly spaced rows.
void frame_kernel(const FrameSpec& spec) {
  const DType dtype = score_dtype(spec.dtype, spec.dtype);
  const Buffer rows = input("rows", spec.dtype);
  const Buffer frame = output("frame", dtype);
  const Expr samples = scalar("samples", int32);
  const Expr stride = scalar("sample_stride", int32);
  const Expr dimension = scalar("dimension", int32);
  const Expr exponent = scalar("exponent", int32);
  sm90::await_earlier_kernels();

  const Var spread(0.0f, "spread");
  for (auto column : loop(local_id(), dimension, workgroup_size(), {.unroll = 1})) {
    Exprs values;
    for (int i = 0; i < frame_samples; ++i) {
      const Expr value = cast(widen(rows[min(i, samples - 1) * stride + column]), dtype);
      values.push_back(select(reaches(value, 0x1p100), 0, value));
    }
    const Expr centre = spec.centred ? tree_reduce(values, std::plus<>()) * (1.0 / frame_samples) : constant(0, dtype);
    for (const Expr& value : values) spread = max(spread, cast(math::magnitude(value - centre), float32));
    frame.store(column, centre);
  }
  // An exponent of 9 leaves float16 room for rows 64 times as large, and full precision for those 2^24 times as small.
  const Expr widest = workgroup_reduce(spread, greater_of);
  when(local_id() == 0,
       [&] { frame.store(dimension, select(widest == 0, 1, scale_to(magnitude_bits(widest), exponent, 30))); });
}

struct RowsSpec {
  RowWalk walk;
  Metric metric;
  /// Of the copy; 0 for none.
  int planes;
  auto operator<=>(const RowsSpec&) const = default;

  int stretch() const { return std::max(Sketch::shortest_stretch, walk.rows_per_pass()); }
  bool counts_nonzeros() const { return metric == Metric::cosine || planes == 2; }
};

/// A row with a NaN ranks last whatever its value, and so adds nothing to the bounds.
Measures measure(const RowsSpec& spec, const Expr& squares, const Expr& lost_squares, const Expr& nonzeros) {
  const Expr length = root(squares) + least_length;
  const Expr loss = root(lost_squares) + least_length;
  const Expr too_large = reaches(squares, 0x1p60);
  const Expr too_small = (squares < 0x1p-40) & (nonzeros != 0);
  const Expr unmeasured = select(math::is_nan(squares), 0, constant(Sketch::unmeasured, float32));
  if (spec.planes == 2) {
    return {select(too_large | too_small | (lost_squares > squares * 0x1p-44), math::not_a_number, -0.5 * squares), 0,
            0};
  }
  if (spec.metric == Metric::cosine) {
    const Expr beyond = too_large | too_small;
    const Expr weight = select(beyond | (nonzeros == 0), 0, 1 / length);
    return {weight, constant(1, float32), select(beyond, unmeasured, loss * weight)};
  }
  return {select(too_large, -0x1p60, -0.5 * squares), select(too_large, 0, length),
          select(too_large, unmeasured, loss)};
}

void rows_kernel(const RowsSpec& spec) {
  set_workgroup_size(spec.walk.threads);
  const RowWalk& walk = spec.walk;
  const DType dtype = score_dtype(walk.dtype, walk.dtype);
  const bool copies = spec.planes > 0;
  const Buffer rows = input("rows", walk.dtype, {.streaming = true});
  const Buffer frame = copies ? input("frame", dtype) : Buffer();
  const Buffer copy = copies ? output("copy", float16) : Buffer();
  const Buffer weights = spec.metric != Metric::dot ? output("weights", float32) : Buffer();
  const Buffer measures = spec.planes < 2 ? output("measures", float32) : Buffer();
  const Expr count = scalar("count", int32);
  const Expr stride = scalar("stride", int32);
  const Expr dimension = scalar("dimension", int32);
  sm90::await_earlier_kernels();

  const Team team{walk.team};
  const Expr pitch = (dimension + 7) & ~7;
  const Expr scale = copies ? frame.load(dimension) : Expr(1);
  const Var longest(0.0f, "longest");
  const Var worst_loss(0.0f, "worst_loss");
  const int per_row = spec.counts_nonzeros() ? 3 : copies ? 2 : 1;
  for (auto pass : loop(0, spec.stretch(), walk.rows_per_pass(), {.unroll = 1})) {
    const Expr first_row = group_id() * spec.stretch() + pass + team.index() * walk.rows;
    const Vars sums = make_vars(walk.rows * per_row, 0.0f, "sum");
    for (auto column : walk.columns(dimension)) {
      std::vector<Exprs> loaded;
      for (int r = 0; r < walk.rows; ++r) {
        loaded.push_back(walk.load(rows, min(first_row + r, count - 1) * stride + column, dtype));
      }
      const Exprs centre = copies && is_distance(spec.metric) ? walk.load(frame, column, dtype) : Exprs();
      for (int r = 0; r < walk.rows; ++r) {
        const Var<>* own = &sums[r * per_row];
        std::vector<Exprs> planes(spec.planes);
        for (int i = 0; i < walk.vector; ++i) {
          const Expr moved = centre.empty() ? loaded[r][i] : opaque(loaded[r][i] - centre[i]);
          Expr rest = copies ? opaque(cast(moved * scale, float32)) : moved;
          own[0] = fma(rest, rest, own[0]);
          for (Exprs& plane : planes) {
            plane.push_back(
                rounded(min(max(select(math::is_nan(rest), 0, rest), -largest_half), largest_half), float16));
            rest = opaque(rest - plane.back());
          }
          if (copies) own[1] = fma(rest, rest, own[1]);
          if (spec.counts_nonzeros()) own[2] = select(moved != 0, 1, own[2]);
        }
        for (int plane = 0; plane < spec.planes; ++plane) {
          when(first_row + r < count, [&] {
            const Expr place = (plane * count + first_row + r) * pitch + column;
            walk.vector == 1 ? copy.store(place, planes[plane][0]) : copy.store_vector(place, planes[plane]);
          });
        }
      }
    }
    const Exprs totals = team_reduce_each(team, read(sums), std::plus<>());
    const auto total = [&](int i) { return i < per_row ? walk.own(totals, per_row, i) : constant(0, float32); };
    const Measures row = measure(spec, total(0), total(1), total(2));
    longest = max(longest, row.length);
    worst_loss = max(worst_loss, row.loss);
    if (spec.metric != Metric::dot) {
      when(team.member() < walk.rows, [&] { weights.store(first_row + team.member(), row.weight); });
    }
  }
  if (spec.planes == 2) return;
  const Exprs greatest = team_reduce_each({walk.threads}, {longest, worst_loss}, greater_of);
  when(local_id() == 0, [&] { measures.store_vector(2 * group_id(), greatest); });
}

Sketch make_sketch(const Array& rows, Metric metric, const Array& frame, int planes) {
  const Device device = rows.device();
  const std::int64_t count = rows.shape(0), dimension = rows.shape(1), padded = round_up(count, 256);
  const RowsSpec spec{RowWalk::of(rows), ranking_of(metric), planes};
  Sketch sketch{.rows = planes == 0 ? rows : aligned_rows(planes * count, dimension, float16, device),
                .frame = frame,
                .weights = metric == Metric::dot ? Array() : empty({padded}, {float32, device}),
                .measures = planes == 2 ? Array() : empty({padded / spec.stretch(), 2}, {float32, device}),
                .log_stretch = std::countr_zero(static_cast<unsigned>(spec.stretch()))};
  Arguments arguments{rows};
  for (const Array& x : {frame, planes == 0 ? Array() : sketch.rows, sketch.weights, sketch.measures}) {
    if (x.defined()) arguments.emplace_back(x);
  }
  arguments.insert(arguments.end(), {count, row_stride(rows), dimension});
  Kernel("search_sketch_rows", rows_kernel).launch(device, spec, padded / spec.stretch(), arguments);
  return sketch;
}

struct QueriesSpec {
  RowWalk walk;
  DType sketch_dtype;
  bool framed;
  DType frame_dtype;
  Metric metric;
  int fragment_run;
  auto operator<=>(const QueriesSpec&) const = default;
};

/// Where an element lies among mma's fragments, if each lane of a quad takes `run` neighbouring columns in turn.
Expr fragment_place(const Expr& query, const Expr& column, const Expr& pitch, int run) {
  const Expr in_run = column % run;
  const Expr slice = column / (4 * run) * (run / 4) + in_run / 4;
  const Expr lane = query % 8 * 4 + column / run % 4;
  return query / 16 * 16 * pitch + (slice * 32 + lane) * 8 + (in_run & 2) * 2 + query / 8 % 2 * 2 + in_run % 2;
}

/// A team for each query, which has a scale of its own.
void queries_kernel(const QueriesSpec& spec) {
  const RowWalk& walk = spec.walk;
  set_workgroup_size(walk.threads);
  const DType dtype = score_dtype(walk.dtype, walk.dtype);
  const Buffer queries = input("queries", walk.dtype);
  const Buffer frame = spec.framed ? input("frame", spec.frame_dtype) : Buffer();
  const Buffer copy = output("copy", spec.sketch_dtype);
  const Buffer terms = output("terms", float32);
  const Expr count = scalar("count", int32);
  const Expr stride = scalar("stride", int32);
  const Expr dimension = scalar("dimension", int32);
  const Expr pitch = scalar("pitch", int32);
  const Expr gamma = scalar("gamma", float32);
  sm90::await_earlier_kernels();

  const Team team{walk.team};
  const Expr place = group_id() * walk.rows_per_pass() + team.index();
  const Expr query = min(place, count - 1);
  const bool distance = is_distance(spec.metric);
  const Expr frame_scale = spec.framed ? cast(frame.load(dimension), float32) : constant(1, float32);
  const auto elements = [&](const Expr& column) {
    Exprs values = walk.load(queries, query * stride + column, dtype);
    if (!distance || !spec.framed) return values;
    const Exprs centre = walk.load(frame, column, dtype);
    for (int i = 0; i < walk.vector; ++i) values[i] = opaque(values[i] - centre[i]) * cast(frame_scale, dtype);
    return values;
  };
  const Var own_peak(constant(0, int32), "peak");
  for (auto column : walk.columns(dimension)) {
    for (const Expr& value : elements(column))
      own_peak = max(own_peak, magnitude_bits(cast(value, float32)) | cast(value != 0, int32));
  }
  const Expr peak = team_reduce(team, own_peak, greater_of);
  const Expr too_large = peak >= std::bit_cast<std::int32_t>(0x1p60F);
  const Expr scale = scale_to(peak, 7, 60);

  const auto offset = [&](const Expr& column) {
    return spec.fragment_run > 0 ? fragment_place(query, column, pitch, spec.fragment_run) : query * pitch + column;
  };
  if (spec.fragment_run > 0)
    when(dimension + local_id() < pitch, [&] { copy.store(offset(dimension + local_id()), 0); });
  const Vars sums = make_vars(2, 0.0f, "sum");
  for (auto column : walk.columns(dimension)) {
    Exprs kept;
    for (const Expr& element : elements(column)) {
      const Expr value = select(too_large, 0, opaque(cast(opaque(element) * cast(scale, dtype), float32)));
      kept.push_back(rounded(value, spec.sketch_dtype));
      sums[0] += value * value;
      sums[1] += (value - kept.back()) * (value - kept.back());
    }
    when(place < count,
         [&] { walk.vector == 1 ? copy.store(offset(column), kept[0]) : copy.store_vector(offset(column), kept); });
  }
  const Exprs totals = team_reduce_each(team, read(sums), std::plus<>());

  when((team.member() == 0) & (place < count), [&] {
    const Expr length = root(totals[0]);
    const Expr loss = root(totals[1]) + least_length;
    const Expr most = (length + least_length + loss) * (1 + gamma);
    const Expr unscale = opaque(1 / (scale * frame_scale));
    const Expr plain_length = opaque(length * unscale);
    Exprs values(Term::count, constant(0, float32));
    values[Term::scale] = scale;
    values[Term::per_length] = (loss + gamma * most) * (1 + gamma);
    values[Term::per_loss] = most * (1 + gamma);
    values[Term::per_square] = distance ? gamma * scale : constant(0, float32);
    values[Term::unit] = distance                     ? 2 * unscale / frame_scale
                         : spec.metric == Metric::dot ? unscale
                                                      : 1 / max(length, 1);
    // The constant stands for the terms that underflow in the exact sum.
    values[Term::offset] = 0x1p-96 - (distance ? plain_length * plain_length * (1 - gamma) : constant(0, float32));

    Expr unmeasured = too_large | reaches(values[Term::offset], 0x1p100);
    if (spec.metric == Metric::cosine) unmeasured = unmeasured | (length < 1);
    Expr kind = select(unmeasured, constant(int{Term::unmeasured}, float32), int{Term::measured});
    if (!distance) kind = select(peak == 0, int{Term::all_zero}, kind);
    values[Term::kind] = select(peak > 0x7f800001, int{Term::all_nan}, kind);
    terms.store_vector(query * int{Term::count}, values);
  });
}

/// Few queries get a workgroup each, to be done soonest. Many are read as the rows are, which wastes fewer threads.
RowWalk walk_of_queries(const Array& queries, int fragment_run) {
  const DeviceInfo& device = queries.device().info();
  const int threads = queries.shape(1) <= 256 && device.subgroup_width >= 32 ? 32 : 128;
  const bool many = queries.shape(0) >= 32 * device.compute_units || device.vector_bytes == 0;
  if (fragment_run > 0 || runtime::choose("knn.query_teams", many, {0, 1}) == 0)
    return {.dtype = queries.dtype(), .team = threads, .threads = threads};
  RowWalk walk = RowWalk::of(queries);
  walk.team = std::min(walk.team, 8);
  walk.rows = 1;
  return walk;
}

}  // namespace

Array fit_frame(const Array& rows, Metric metric, int exponent) {
  const Array frame = empty({rows.shape(1) + 1}, {score_dtype(rows.dtype(), rows.dtype()), rows.device()});
  const std::int64_t samples = std::min<std::int64_t>(rows.shape(0), frame_samples);
  Kernel("search_fit_frame", frame_kernel)
      .launch(rows.device(), {rows.dtype(), is_distance(metric)}, 1,
              {rows, frame, samples, rows.shape(0) / samples * row_stride(rows), rows.shape(1), exponent});
  return frame;
}

Measures measure_unchanged(const Expr& squares) {
  return measure({{}, Metric::dot, 0}, squares, constant(0, float32), 0);
}

Measures measure_rounded(Metric metric, const Expr& squares, const Expr& nonzeros, const Expr& dimension) {
  // An element loses at most 2^-11 of itself, or 2^-25 where it is subnormal. In a longer row it could overflow.
  const Expr lost_squares = squares * 0x1p-22 + select(squares > 0, cast(dimension, float32) * 0x1p-50, 0);
  const Expr overflows = squares >= largest_half * largest_half;
  return measure({{}, metric, 1}, select(overflows, math::infinity, squares), lost_squares, nonzeros);
}

// That leaves NaN among the filter's values, which CUDA's maximum is known to drop.
bool sketches_in_place(const Array& rows) {
  return is_half(rows.dtype()) && rows.device().info().capabilities.warp_mma && runtime::alignment(rows) >= 16 &&
         rows.stride(0) >= rows.shape(1) && rows.stride(0) % 8 == 0;
}

Sketch sketch_rows(const Array& rows, Metric metric, const Array& frame) {
  if (frame.defined()) return make_sketch(rows, metric, frame, 1);
  return sketches_in_place(rows) ? make_sketch(rows, metric, {}, 0)
                                 : make_sketch(rows, metric, fit_frame(rows, metric), 1);
}

Sketch split_rows(const Array& rows, const Array& frame) {
  Sketch sketch = make_sketch(rows, Metric::sqeuclidean, frame, 2);
  const std::int64_t pitch = round_up(rows.shape(1), 8);
  sketch.rows = runtime::as_strided(sketch.rows, {2, rows.shape(0), rows.shape(1)}, {rows.shape(0) * pitch, pitch, 1});
  return sketch;
}

QuerySketch sketch_queries(const Array& queries, const Sketch& base, Metric metric) {
  const Device device = queries.device();
  const std::int64_t count = queries.shape(0), dimension = queries.shape(1);
  const QuerySketch sketch{base.fragment_run > 0
                               ? empty({round_up(count, 64), round_up(dimension, 32)}, {float16, device})
                               : aligned_rows(count, dimension, base.rows.dtype(), device),
                           empty({count, int{Term::count}}, {float32, device})};
  // The relative error of the filter's sum, the exact one and the lengths together.
  const double gamma = 3 * static_cast<double>(dimension + 32) * 0x1p-23;
  const bool framed = base.frame.defined();
  Arguments arguments{queries};
  if (framed) arguments.emplace_back(base.frame);
  arguments.insert(arguments.end(),
                   {sketch.rows, sketch.terms, count, row_stride(queries), dimension, sketch.rows.stride(0), gamma});
  const QueriesSpec spec{walk_of_queries(queries, base.fragment_run), sketch.rows.dtype(), framed,
                         framed ? base.frame.dtype() : float32,       ranking_of(metric),  base.fragment_run};
  Kernel("search_sketch_queries", queries_kernel)
      .launch(device, spec, ceil_div(count, spec.walk.rows_per_pass()), arguments);
  return sketch;
}

}  // namespace warploom::ops::search
