#include "warploom/kernel/matrix/portable_loop.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "core/shape.hpp"
#include "runtime/choice.hpp"

namespace warploom::kernel::matrix {
namespace {

int vector_length(DType dtype) { return 16 / itemsize(dtype); }

/// Tiles lie in shared memory as [k][buffer][line], so that all that varies in a thread's reads lies within a row. The
/// padding spreads the stores of threads that fetch along k over the banks.
int pitch(int lines, DType dtype) { return 2 * lines + vector_length(dtype); }

int run_length(const DeviceInfo& device, DType dtype, int per_thread) {
  return device.vector_bytes == 0 ? 1 : std::min(per_thread, vector_length(dtype));
}

/// One thread's share of moving an operand's tile into shared memory.
class Fetcher {
 public:
  Fetcher(const PortablePlan& plan, const Loader& loader, const Expr& first_line, int lines)
      : loader_(loader), dtype_(plan.dtype), pitch_(pitch(lines, plan.dtype)) {
    const bool along_k = loader.along == Along::k;
    const int per_stretch = (along_k ? plan.tile.depth : lines) / loader.vector;
    const int vectors = lines * plan.tile.depth / loader.vector;
    // With more threads than vectors, the extra ones fetch again and leave the storing to the first.
    if (vectors < plan.threads()) stores_ = local_id() < vectors;
    for (int first = 0; first < vectors; first += plan.threads()) {
      const Expr position = (local_id() & (vectors - 1)) + first;
      const Expr near = (position & (per_stretch - 1)) * loader.vector;
      const Expr far = position / per_stretch;
      const Expr line = along_k ? far : near;
      pieces_.push_back({line, along_k ? near : far, loader.line(first_line + line)});
    }
  }

  std::vector<Exprs> fetch(const Expr& first_k) const {
    std::vector<Exprs> vectors;
    for (const Piece& piece : pieces_) vectors.push_back(piece.read(first_k + piece.k));
    return vectors;
  }

  void put(const std::vector<Exprs>& vectors, const Memory& tiles, const Expr& start) const {
    const auto store_all = [&] {
      for (std::size_t i = 0; i < pieces_.size(); ++i) {
        Exprs values;
        for (const Expr& value : vectors[i]) values.push_back(cast(value, dtype_));
        const Expr index = start + pieces_[i].k * pitch_ + pieces_[i].line;
        if (loader_.along == Along::lines && loader_.vector > 1) {
          tiles.store_vector(index, values);
        } else {
          for (int j = 0; j < loader_.vector; ++j) tiles.store(index + j * pitch_, values[j]);
        }
      }
    };
    if (stores_.defined()) {
      when(stores_, store_all);
    } else {
      store_all();
    }
  }

 private:
  struct Piece {
    Expr line;
    Expr k;
    Loader::Reader read;
  };
  const Loader& loader_;
  DType dtype_;
  int pitch_;
  Expr stores_;
  std::vector<Piece> pieces_;
};

/// A thread's lines of one operand: runs that alternate with those of the other threads on that axis.
struct Lines {
  Expr thread;
  int threads;
  int count;
  int run;

  Expr at(int i) const { return thread * run + (i / run * threads * run + i % run); }
  Exprs all() const {
    Exprs lines;
    for (int i = 0; i < count; ++i) lines.push_back(at(i));
    return lines;
  }
  Exprs load(const Memory& tiles, const Expr& start) const {
    Exprs values;
    for (int i = 0; i < count; i += run) {
      const Exprs more = run == 1 ? Exprs{tiles.load(start + at(i))} : tiles.load_vector(start + at(i), run);
      values.insert(values.end(), more.begin(), more.end());
    }
    return values;
  }
};

/// A thread's row and column in a grid of threads.
std::pair<Expr, Expr> thread_place(int down, int across) {
  const Expr id = local_id();
  if (!target().is_gpu || across % 8 != 0 || down % 4 != 0) return {id / across, id & (across - 1)};
  // Each 32 threads form a patch of 4 by 8, so that they read either operand in one pass over the banks.
  const Expr patch = id >> 5;
  return {patch / (across / 8) * 4 + ((id >> 3) & 3), (patch & (across / 8 - 1)) * 8 + (id & 7)};
}

}  // namespace

Loader strided_loader(const Matrix& operand, const Batch& batch, bool whole_steps) {
  const MatrixSpec& spec = operand.spec();
  const auto line = [operand, batch, spec, whole_steps](const Expr& wanted) -> Loader::Reader {
    const Expr inside = min(wanted, operand.rows() - (spec.column_major ? spec.vector : 1));
    const Expr start = operand.batch_offset(batch) + operand.row_offset(inside);
    return [operand, start, spec, whole_steps](const Expr& k) {
      // What is fetched for the step after the last goes unused.
      const Expr last = operand.columns() - (spec.column_major ? 1 : spec.vector);
      if (whole_steps) return operand.load(start + operand.column_offset(min(k, last)), spec.vector);
      const Vars values = make_vars(spec.vector, constant(0, compute_dtype(spec.dtype)), "fetched");
      when(k < operand.columns(), [&] {
        const Exprs loaded = operand.load(start + operand.column_offset(k), spec.vector);
        for (int i = 0; i < spec.vector; ++i) values[i] = loaded[i];
      });
      return read(values);
    };
  };
  return {spec.along(), spec.vector, line};
}

int PortablePlan::shared_bytes() const {
  return tile.depth * (pitch(tile.rows, dtype) + pitch(tile.columns, dtype)) * itemsize(dtype);
}

int PortablePlan::run(const DeviceInfo& device) const { return run_length(device, dtype, thread_columns); }

PortablePlan plan_portable_loop(std::string_view op, const DeviceInfo& device, DType dtype, std::int64_t rows,
                                std::int64_t columns, std::int64_t batches, int sum_bytes, std::int64_t k) {
  // From the fewest loads for each product to the least waste at an edge.
  const PortablePlan plans[] = {
      {dtype, {128, 128, 8}, 8, 8}, {dtype, {128, 128, 16}, 8, 8}, {dtype, {128, 128, 8}, 16, 8},
      {dtype, {128, 64, 8}, 8, 8},  {dtype, {64, 64, 8}, 8, 8},    {dtype, {64, 64, 16}, 4, 4},
      {dtype, {64, 64, 8}, 4, 4},   {dtype, {32, 32, 8}, 4, 4},    {dtype, {32, 32, 32}, 4, 2},
      {dtype, {16, 16, 8}, 2, 2},   {dtype, {16, 16, 32}, 2, 2}};
  // A plan is named by its rows, depth and rows for each thread, and then its columns: 128'08'08'128.
  const auto name = [](const PortablePlan& plan) {
    return ((plan.tile.rows * 100 + plan.tile.depth) * 100 + plan.thread_rows) * 1000 + plan.tile.columns;
  };
  // Software drivers take a second to compile a large block of accumulators.
  const int register_bytes = device.is_gpu ? sum_bytes : 16 * itemsize(dtype);

  std::vector<int> candidates;
  int preferred = 0;
  double least_cost = 0;
  for (const PortablePlan& plan : plans) {
    if (plan.shared_bytes() > device.max_shared_bytes || plan.threads() > std::max(device.max_workgroup_size, 256))
      continue;
    candidates.push_back(name(plan));
    const int block = plan.thread_rows * plan.thread_columns;
    if (block * itemsize(dtype) > register_bytes) continue;
    const std::int64_t tiles = batches * ceil_div(rows, plan.tile.rows) * ceil_div(columns, plan.tile.columns);
    const double work_per_product =
        1 + 2.0 * (plan.thread_rows + plan.thread_columns) / block + 16.0 / plan.tile.rows + 16.0 / plan.tile.columns;
    const double cost = static_cast<double>(ceil_div(tiles, device.compute_units)) * plan.tile.rows *
                        plan.tile.columns * work_per_product;
    if (preferred == 0 || cost < least_cost) {
      preferred = name(plan);
      least_cost = cost;
    }
  }
  // Small tiles wait for memory in every step, unless many share a compute unit. On an H100, steps of 32 take a third
  // off that.
  if (device.is_gpu && k >= 64 && preferred % 1000 <= 32) {
    const bool few = batches * ceil_div(rows, 32) * ceil_div(columns, 32) <= 2 * device.compute_units;
    const int deep = few ? 32'32'04'032 : preferred % 1000 == 16 ? 16'32'02'016 : preferred;
    if (std::count(candidates.begin(), candidates.end(), deep) > 0) preferred = deep;
  }
  const int chosen = runtime::choose(std::string(op) + ".portable_tile", preferred, candidates);
  return *std::find_if(std::begin(plans), std::end(plans),
                       [&](const PortablePlan& plan) { return name(plan) == chosen; });
}

PortableLoop::PortableLoop(const PortablePlan& plan) : plan_(plan) {
  set_workgroup_size(plan.threads());
  a_tiles_ = shared_memory(plan.dtype, plan.tile.depth * pitch(plan.tile.rows, plan.dtype), {.name = "a_tiles"});
  b_tiles_ = shared_memory(plan.dtype, plan.tile.depth * pitch(plan.tile.columns, plan.dtype), {.name = "b_tiles"});
}

Accumulators PortableLoop::multiply(const Tile& tile, const Loader& a, const Loader& b,
                                    const Accumulate& accumulate) const {
  const auto [tile_rows, tile_columns, depth] = plan_.tile;
  const int a_pitch = pitch(tile_rows, plan_.dtype);
  const int b_pitch = pitch(tile_columns, plan_.dtype);
  const int down = tile_rows / plan_.thread_rows;
  const int across = tile_columns / plan_.thread_columns;
  const auto [thread_row, thread_column] = thread_place(down, across);
  const Lines rows{thread_row, down, plan_.thread_rows, run_length(target(), plan_.dtype, plan_.thread_rows)};
  const Lines columns{thread_column, across, plan_.thread_columns, plan_.run(target())};

  const Fetcher a_fetcher(plan_, a, tile.row, tile_rows);
  const Fetcher b_fetcher(plan_, b, tile.column, tile_columns);
  const Expr first_k = tile.first_step * depth;
  {
    const std::vector<Exprs> a_first = a_fetcher.fetch(first_k);
    const std::vector<Exprs> b_first = b_fetcher.fetch(first_k);
    a_fetcher.put(a_first, a_tiles_, 0);
    b_fetcher.put(b_first, b_tiles_, 0);
  }
  barrier();

  const Vars sums = make_vars(rows.count * columns.count, constant(0, plan_.dtype), "sum");
  const Vars totals = make_vars(plan_.groups_terms ? rows.count * columns.count : 0, constant(0, plan_.dtype), "total");
  // A thread's values of a and then of b, at one k.
  const auto load = [&](const Expr& buffer, int k) {
    Exprs values = rows.load(a_tiles_, buffer * plan_.tile.rows + k * a_pitch);
    for (const Expr& value : columns.load(b_tiles_, buffer * plan_.tile.columns + k * b_pitch)) values.push_back(value);
    return values;
  };
  const auto add_products = [&](const Exprs& values) {
    for (int i = 0; i < rows.count; ++i) {
      for (int n = 0; n < columns.count; ++n) {
        // To and fro, so that each product has a register in common with the last.
        const int j = i % 2 == 0 ? n : columns.count - 1 - n;
        const Var<>& sum = sums[i * columns.count + j];
        sum = accumulate(values[i], values[rows.count + j], sum);
      }
    }
  };
  Vars ahead;
  if (plan_.reads_ahead) {
    for (const Expr& value : load(0, 0)) ahead.emplace_back(value, "ahead");
  }

  for (auto step : loop(0, tile.steps, 1, {.unroll = 1})) {
    const Expr next_k = first_k + (step + 1) * depth;
    const std::vector<Exprs> a_next = a_fetcher.fetch(next_k);
    const std::vector<Exprs> b_next = b_fetcher.fetch(next_k);
    const Expr current = step & 1;
    const auto publish_next = [&] {
      a_fetcher.put(a_next, a_tiles_, (current ^ 1) * plan_.tile.rows);
      b_fetcher.put(b_next, b_tiles_, (current ^ 1) * plan_.tile.columns);
      barrier();
    };

    if (plan_.reads_ahead) {
      Exprs values = read(ahead);
      for (int k = 1; k < depth; ++k) add_products(std::exchange(values, load(current, k)));
      publish_next();
      add_products(std::exchange(values, load(current ^ 1, 0)));
      for (std::size_t i = 0; i < ahead.size(); ++i) ahead[i] = values[i];
    } else {
      for (int k = 0; k < depth; ++k) add_products(load(current, k));
      publish_next();
    }

    if (plan_.groups_terms) {
      when((next_k & 31) == 0, [&] {
        for (std::size_t i = 0; i < sums.size(); ++i) {
          totals[i] += sums[i];
          sums[i] = constant(0, plan_.dtype);
        }
      });
    }
  }
  // The next tile's first stores must not overtake that last read.
  if (plan_.reads_ahead) barrier();
  for (std::size_t i = 0; i < totals.size(); ++i) sums[i] += totals[i];
  return {rows.all(), columns.all(), columns.run, read(sums)};
}

}  // namespace warploom::kernel::matrix
