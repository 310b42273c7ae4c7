// Scatter-add without floating-point atomics. The indices are sorted, and the list is cut into chunks. A thread adds up
// each run of equal indices in its chunk, and adds that to the result if the run starts there. A run that comes from
// the chunk before is carried to a shorter list, which is treated the same way. So the work is even however the indices
// are spread, and sums form a fixed tree.
#include <algorithm>
#include <bit>

#include "core/dtype_kind.hpp"
#include "core/powers_of_two.hpp"
#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"

#include "ops/sort/rows.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/indexing.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/views.hpp"

namespace warploom::added {
namespace {

using namespace kernel;

constexpr std::string_view op = "index_add";
constexpr int chunk_length = 32;
/// Entries whose loads are in flight together.
constexpr int unroll = 4;

struct KeySpec {
  DType indices, key_dtype;
  auto operator<=>(const KeySpec&) const = default;
};

/// Counts indices from the start of the axis. One out of range becomes `length`.
void key_kernel(const KeySpec& spec) {
  const Buffer indices = input("indices", spec.indices);
  const Buffer keys = output("keys", spec.key_dtype), fault = output("fault", int32);
  const Expr count = scalar("count", spec.key_dtype), length = scalar("length", int64);
  const Expr own = global_id(spec.key_dtype);
  when(own < count, [&] {
    const Expr given = cast(indices[own], int64);
    const Expr index = is_unsigned(spec.indices) ? given : select(given < 0, given + length, given);
    const Expr is_inside = (index >= 0) & (index < length);
    keys.store(own, select(is_inside, index, length));
    when(!is_inside, [&] { fault.store(0, 1); });
  });
}

struct AddSpec {
  DType values, dtype, key_dtype, index_dtype;
  /// Whether entries are read through `order`.
  bool is_permuted;
  int threads;
  /// The threads that share a chunk, and the neighbouring columns that each of them takes.
  int team, vector;
  bool has_unit_stride;
  auto operator<=>(const AddSpec&) const = default;
};

void add_kernel(const AddSpec& spec) {
  set_workgroup_size(spec.threads);
  const Buffer keys = input("keys", spec.key_dtype);
  const Buffer values = input("values", spec.values, {.streaming = true});
  const Buffer sums = output("sums", spec.dtype);
  const Buffer carried_keys = output("carried_keys", spec.key_dtype), carried = output("carried", spec.dtype);
  const Expr count = scalar("count", spec.index_dtype), length = scalar("length", spec.index_dtype);
  const Expr columns = scalar("columns", spec.index_dtype);
  const Expr row_stride = scalar("row_stride", spec.index_dtype), stride = scalar("stride", spec.index_dtype);
  const Divisor teams_in_row("teams_in_row", spec.index_dtype);
  const Buffer order = spec.is_permuted ? input("order", spec.key_dtype) : Buffer();

  const Team team{spec.team};
  const auto [chunk, part] =
      teams_in_row.divide(cast(group_id(), spec.index_dtype) * (spec.threads / spec.team) + team.index());
  const Expr column = (part * spec.team + team.member()) * spec.vector;
  const Expr first = chunk * chunk_length;
  const auto row_of = [&](const Expr& entry) {
    return spec.is_permuted ? cast(order[entry], spec.index_dtype) : entry;
  };
  when((first < count) & (column < columns), [&] {
    // Unlike 0, -0 changes no number that it is added to.
    const Expr nothing = constant(is_inexact(spec.dtype) ? Scalar(-0.0) : Scalar(0), spec.dtype);
    const Vars run = make_vars(spec.vector, nothing, "run");
    const Var key(keys.load(row_of(first)), "key");
    const Var is_carried((first > 0) & (keys.load(row_of(max(first - 1, 0))) == key), "is_carried");
    when(column == 0, [&] { carried_keys.store(chunk, key); });
    const auto carry = [&] { carried.store_vector(chunk * columns + column, read(run)); };
    when(!is_carried, carry);
    const auto end_run = [&] {
      when(is_carried, carry);
      when((!is_carried) & (key < length), [&] {
        const Expr place = cast(key, spec.index_dtype) * columns + column;
        Exprs totals = sums.load_vector(place, spec.vector);
        for (int i = 0; i < spec.vector; ++i) totals[i] = totals[i] + run[i];
        sums.store_vector(place, totals);
      });
    };

    for (auto next : loop(first, min(first + chunk_length, count), unroll, {.unroll = 1})) {
      Exprs next_keys;
      std::vector<Exprs> terms;
      for (int step = 0; step < unroll; ++step) {
        const Expr row = row_of(min(next + step, count - 1));
        next_keys.push_back(keys.load(row));
        terms.push_back(
            values.load_vector(row * row_stride + (spec.has_unit_stride ? column : column * stride), spec.vector));
      }
      for (int step = 0; step < unroll; ++step) {
        when(next_keys[step] != key, [&] {
          end_run();
          for (const Variable& sum : run) sum = nothing;
          key = next_keys[step];
          is_carried = false;
        });
        when(next + step < count, [&] {
          for (int i = 0; i < spec.vector; ++i) run[i] += cast(terms[step][i], spec.dtype);
        });
      }
    }
    end_run();
  });
}

/// Adds the rows of `values`, [count, columns], to those of the row-major `sums` that `keys` names. The keys ascend
/// when taken in `order`, or without one as they stand.
void add_runs(const Array& sums, const Array& keys, const Array& order, const Array& values) {
  const Device device = sums.device();
  const std::int64_t count = values.shape(0), columns = values.shape(1), chunks = ceil_div(count, chunk_length);
  const int vector_bytes = device.info().vector_bytes, widest = vector_bytes / itemsize(sums.dtype());
  const bool takes_vectors = widest > 1 && values.stride(1) == 1 && columns % widest == 0 &&
                             values.stride(0) % widest == 0 && runtime::alignment(values) >= vector_bytes &&
                             runtime::alignment(sums) >= vector_bytes;
  const int vector = takes_vectors ? widest : 1;
  const int team = power_of_two_up_to(columns / vector, vector_bytes > 0 ? 32 : 256);
  // On cpu, a workgroup that stays in one row reads it as vectors.
  const int threads = vector_bytes == 0 && team >= 8 ? team : 128;
  const Array carried_keys = empty({chunks}, {keys.dtype(), device});
  const Array carried = empty({chunks, columns}, {sums.dtype(), device});
  const bool is_long = keys.dtype() == int64 || count * columns > (std::int64_t{1} << 30);
  const AddSpec spec{
      values.dtype(),       sums.dtype(), keys.dtype(), is_long ? int64 : ops::index_dtype({sums, values}),
      order.defined(),      threads,      team,         vector,
      values.stride(1) == 1};
  const std::int64_t teams_in_row = ceil_div(columns, std::int64_t{team} * vector);
  Arguments arguments{keys, values, sums, carried_keys, carried, count, sums.shape(0), columns};
  arguments.insert(arguments.end(), {count == 1 ? 0 : values.stride(0), columns == 1 ? 0 : values.stride(1)});
  Divisor::append(arguments, teams_in_row, spec.index_dtype);
  if (order.defined()) arguments.emplace_back(order);
  Kernel(op, add_kernel).launch(device, spec, ceil_div(chunks * teams_in_row, threads / team), arguments);
  if (chunks > 1) add_runs(sums, carried_keys, {}, carried);
}

void add_rows(const Array& sums, const Array& indices, const Array& values) {
  const Device device = sums.device();
  const std::int64_t count = indices.size(), length = sums.shape(0);
  const DType key_dtype = ops::index_dtype({sums, indices});
  const Array keys = empty({1, count}, {key_dtype, device}), order = empty_like(keys);
  const Array fault = runtime::fault_flag(device, "index_add: an index was out of range for its axis");
  Kernel("index_add_keys", key_kernel)
      .launch(device, {indices.dtype(), key_dtype}, ceil_div(count, 256),
              {ops::contiguous(indices), keys, fault, count, length});
  const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length)));
  ops::sorting::sort_rows({.x = keys, .result = order, .gives_positions = true, .bits = bits});
  add_runs(sums, keys, order, values);
}

}  // namespace

Array index_add(const Array& x, const Array& indices, const Operand& values, const IndexAddOptions& options) {
  const runtime::OpEntry entry(op, x, indices, values, options.axis, options.out);
  if (entry) return entry.result();
  const Device device = ops::common_device(op, {x, indices, values.array()});
  const int axis = normalize_axis(op, options.axis, x.ndim());
  Shape shape = ops::indexed_shape(op, x, axis, indices);
  require(x.dtype() != bool_, "{}: x must hold numbers; got bool", op);
  const DType given = values.is_array() ? values.array().dtype() : values.number().default_dtype();
  require(kind_of(given) <= kind_of(x.dtype()), "{}: {} values cannot be added to {}; convert one with astype", op,
          given, x.dtype());
  ops::require_arithmetic(op, device, x.dtype());
  ops::require_arithmetic(op, device, given);
  const Array source = values.is_array() ? values.array() : full({}, values.number(), {x.dtype(), device});
  const Array terms = ops::broadcast(op, source, shape);

  const ops::Output result(op, options.out, x.shape(), x.dtype(), device, {indices, source}, ops::Output::Layout::any);
  // Sums are formed with the indexed axis first, and 16-bit ones in float32.
  const Array target = moveaxis(result.array(), axis, 0);
  const bool is_direct = target.is_contiguous() && x.dtype() == compute_dtype(x.dtype());
  const Array sums = is_direct ? target : empty(target.shape(), {compute_dtype(x.dtype()), device});
  const Array start = moveaxis(x, axis, 0);
  if (!runtime::same_elements(sums, start)) sums.assign(start);
  if (terms.size() > 0) {
    shape = x.shape();
    shape[axis] = indices.size();
    add_rows(reshape(sums, {x.shape(axis), -1}), indices,
             reshape(moveaxis(reshape(terms, shape), axis, 0), {indices.size(), -1}));
  }
  if (!is_direct) target.assign(sums);
  return result.finish();
}

}  // namespace warploom::added
