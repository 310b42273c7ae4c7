// A team of threads scans a line, a tile at a time. Where lines are too few to fill the device they are cut into parts,
// which look back at each other's totals. Where workgroups cannot wait for each other, one launch totals each part, the
// totals are scanned, and a last launch scans each part from what precedes it.
#include "ops/scan/lines.hpp"

#include <algorithm>
#include <bit>

#include "blocks/math/floats.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/look_back.hpp"
#include "warploom/kernel/scan.hpp"

namespace warploom::ops::scan {
namespace {

using namespace kernel;

enum class Step : std::uint8_t { whole_lines, look_back, total_parts, scan_parts };

struct ScanSpec {
  Operation operation;
  Step step;
  DType source, dtype, index_dtype;
  int threads, team, items;
  /// Whether the lines run along memory, and whether those of x and of `out` all start at aligned addresses.
  bool has_rows, loads_vectors, stores_vectors;
  auto operator<=>(const ScanSpec&) const = default;
};

int identity_of(Operation operation) { return operation == Operation::sum ? 0 : 1; }

Combine combine_for(Operation operation) {
  return operation == Operation::sum ? Combine(std::plus<>()) : Combine(std::multiplies<>());
}

/// What the earlier tiles of a line come to. A real sum keeps its rounding errors apart, so they do not grow with the
/// number of tiles.
class Carry {
 public:
  Carry(Operation operation, const Expr& first)
      : combine_(combine_for(operation)),
        is_compensated_(operation == Operation::sum && is_inexact(first.dtype())),
        value_(first, "carry"),
        error_(constant(0, first.dtype()), "carry_error") {}

  Expr before(const Expr& value) const { return combine_(value_, is_compensated_ ? error_ + value : value); }

  void take_in(const Expr& total) const {
    if (is_compensated_) {
      const Expr value = value_;
      const Expr real_error = error_of(real(value), real(total));
      error_ += is_complex(total.dtype()) ? make_complex(real_error, error_of(imag(value), imag(total))) : real_error;
    }
    value_ = combine_(value_, total);
  }

 private:
  static Expr error_of(const Expr& a, const Expr& b) {
    const math::DoubleWord sum = math::exact_sum(a, b);
    return select(math::reaches(sum.high, math::format_of(a).largest), 0, sum.low);
  }

  Combine combine_;
  bool is_compensated_;
  Var<> value_, error_;
};

void scan_kernel(const ScanSpec& spec) {
  set_workgroup_size(spec.threads);
  const DType computed = compute_dtype(spec.dtype);
  const Buffer x = input("x", spec.source, {.streaming = spec.step != Step::total_parts});
  const Buffer out = output("out", spec.step == Step::total_parts ? computed : spec.dtype);
  const Expr out_stride = scalar("out_stride", spec.index_dtype);
  const Expr length = scalar("length", spec.index_dtype);
  const Expr part_length = scalar("part_length", int32);
  const Expr all_parts = scalar("all_parts", spec.index_dtype);
  const Divisor parts("parts", spec.index_dtype), inner("inner", spec.index_dtype);
  const auto look_back = spec.step == Step::look_back ? std::optional<LookBack>(computed) : std::nullopt;

  const Team team{spec.team};
  const Expr own =
      cast(look_back ? look_back->tile() : group_id(), spec.index_dtype) * (spec.threads / spec.team) + team.index();
  const auto [line_part, column] = spec.has_rows ? Divisor::Result{own, 0} : inner.divide(own);
  const auto [outer, part] = parts.divide(line_part);
  const Expr stride = spec.has_rows ? Expr(1) : inner.value();
  const Expr start = part * part_length;
  const Expr count = select(own < all_parts, cast(min(length - start, part_length), int32), 0);

  const Expr identity = constant(identity_of(spec.operation), computed);
  const Combine combine = combine_for(spec.operation);
  const Var earlier(identity, "earlier");
  if (spec.step == Step::scan_parts) {
    const Buffer totals = input("scanned_totals", computed);
    when((part > 0) & (count > 0), [&] { earlier = totals[own - stride]; });
  }
  const Carry carry(spec.operation, earlier);
  const TileScan tile(spec.team, spec.items);
  for (auto done : loop(0, part_length, tile.length(), {.unroll = 1})) {
    const Expr first = (start + done) * stride + column;
    Exprs values = tile.load(x, {outer * length * stride + first, count - done, stride, spec.loads_vectors});
    for (int i = 0; i < spec.items; ++i) {
      values[i] = widen(cast(values[i], spec.dtype));
      if (spec.operation == Operation::product) values[i] = select(tile.position(i) < count - done, values[i], 1);
    }
    if (spec.step == Step::total_parts) {
      carry.take_in(tree_reduce(values, combine));
    } else {
      auto [running, total] = tile.inclusive_scan(values, identity, combine);
      const Expr before = look_back ? look_back->before(total, identity, combine) : Expr();
      for (Expr& value : running) value = look_back ? combine(before, value) : carry.before(value);
      tile.store(out, {outer * out_stride + first, count - done, stride, spec.stores_vectors}, running);
      carry.take_in(total);
    }
  }
  if (spec.step != Step::total_parts) return;
  const Expr total = team_reduce(team, carry.before(identity), combine);
  when((team.member() == 0) & (count > 0), [&] { out.store(own, total); });
}

bool has_aligned_rows(const Array& x) {
  return x.shape(2) == 1 && (x.shape(0) == 1 || x.stride(0) % 4 == 0) &&
         runtime::alignment(x) >= std::min(4 * itemsize(x.dtype()), 16);
}

ScanSpec plan_scan(Operation operation, const Array& x, const Array& out) {
  const std::int64_t length = x.shape(1), inner = x.shape(2);
  // Many columns coalesce with a thread each.
  const int usual_team = inner >= 16 || length <= 16 ? 1 : length <= 128 ? 4 : length <= 2048 ? 32 : 256;
  const int team = runtime::choose("scan.team", usual_team, {1, 4, 32, 256});
  const bool is_wide = itemsize(compute_dtype(out.dtype())) > 4;
  return {.operation = operation,
          .step = Step::whole_lines,
          .source = x.dtype(),
          .dtype = out.dtype(),
          .index_dtype = index_dtype({x, out}),
          .threads = 256,
          .team = team,
          .items = runtime::choose("scan.items", team < 256 || is_wide ? 8 : 16, {4, 8, 16}),
          .has_rows = inner == 1,
          .loads_vectors = has_aligned_rows(x),
          .stores_vectors = has_aligned_rows(out)};
}

std::int64_t part_length_for(const ScanSpec& spec, const Array& x) {
  const DeviceInfo& device = x.device().info();
  constexpr int part_tiles = 4;
  const std::int64_t tile = std::int64_t{spec.team} * spec.items, tiles = ceil_div(x.shape(1), tile);
  const std::int64_t most_tiles = device.max_loop_iterations > 0 ? device.max_loop_iterations / 2 : (1 << 30) / tile;
  const bool fills_device = x.shape(0) * x.shape(2) * spec.team >= std::int64_t{device.compute_units} * spec.threads;
  const bool splits =
      tiles > most_tiles || (tiles > part_tiles && runtime::choose("scan.split", !fills_device, {0, 1}));
  return (splits ? part_tiles : tiles) * tile;
}

}  // namespace

void scan_lines(Operation operation, const Array& x, const Array& out) {
  const std::int64_t outer = x.shape(0), length = x.shape(1), inner = x.shape(2);
  const bool has_initial = out.shape(1) > length;
  if (has_initial) fill(out.slice(1, 0, 1), identity_of(operation));
  if (x.size() == 0) return;
  const Array running = has_initial ? out.slice(1, 1) : out;
  const ScanSpec planned = plan_scan(operation, x, running);
  std::int64_t part_length = part_length_for(planned, x);
  const DeviceInfo& device = x.device().info();
  const bool looks_back = part_length < length && inner == 1 && planned.team == planned.threads &&
                          LookBack::is_supported(device) && runtime::choose("scan.look_back", device.is_gpu, {0, 1});
  if (looks_back) part_length = std::int64_t{planned.team} * planned.items;
  const std::int64_t parts = ceil_div(length, part_length), all_parts = outer * parts * inner;

  const auto launch = [&](Step step, const Array& result, const Arguments& more = {}) {
    ScanSpec spec = planned;
    spec.step = step;
    Arguments arguments{x, result, outer == 1 ? 0 : out.shape(1) * inner, length, part_length, all_parts};
    Divisor::append(arguments, parts, spec.index_dtype);
    Divisor::append(arguments, inner, spec.index_dtype);
    arguments.insert(arguments.end(), more.begin(), more.end());
    Kernel(step == Step::total_parts ? "scan_totals" : "scan", scan_kernel)
        .launch(x.device(), spec, ceil_div(all_parts, spec.threads / spec.team), arguments);
  };
  if (parts == 1) return launch(Step::whole_lines, running);
  if (looks_back) {
    const std::int64_t words = LookBack::state_length(compute_dtype(out.dtype()), all_parts, parts);
    return launch(Step::look_back, running, {zeros({words}, {int32, x.device()}), parts});
  }
  const Array totals = empty({outer, parts, inner}, {compute_dtype(out.dtype()), x.device()});
  const Array scanned_totals = empty_like(totals);
  launch(Step::total_parts, totals);
  scan_lines(operation, totals, scanned_totals);
  launch(Step::scan_parts, running, {scanned_totals});
}

Array offsets_of(const Array& counts, DType dtype) {
  Array offsets = empty({counts.shape(0), counts.shape(1) + 1, counts.shape(2)}, {dtype, counts.device()});
  scan_lines(Operation::sum, counts, offsets);
  return offsets;
}

}  // namespace warploom::ops::scan
