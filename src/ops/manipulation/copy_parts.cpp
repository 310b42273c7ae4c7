#include "ops/manipulation/copy_parts.hpp"

#include <algorithm>
#include <numeric>

#include "core/shape.hpp"
#include "runtime/choice.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/divisor.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops {
namespace {

using namespace kernel;

/// Seen as matrices, whose rows are all that lies from `axis` on, the parts fill bands of the output's columns.
struct Join {
  std::span<const Array> parts;
  int axis;
  const Array& out;
  std::int64_t rows;

  std::int64_t row_bytes(const Array& x) const { return x.nbytes() / rows; }
  /// The most bytes, up to 16, that every part can be moved in.
  int run_bytes() const {
    std::int64_t bytes = std::min(16, runtime::alignment(out));
    for (const Array& x : parts) bytes = std::gcd(bytes, std::gcd<std::int64_t>(row_bytes(x), runtime::alignment(x)));
    return static_cast<int>(bytes);
  }
};

struct TogetherSpec {
  int parts = 2;
  int run_bytes = 16;
  auto operator<=>(const TogetherSpec&) const = default;

  /// Narrow runs are unrolled, to keep enough bytes in flight.
  int unroll() const { return run_bytes >= 8 ? 1 : 4; }
};

constexpr int threads = 256;

/// Threads walk the output, counted in runs, and each finds its part by bisection.
void together_kernel(const TogetherSpec& spec) {
  set_workgroup_size(threads);
  const DType word = spec.run_bytes == 1 ? uint8 : spec.run_bytes == 2 ? int16 : uint32;
  const int words = spec.run_bytes / itemsize(word);
  const Buffer out = output("out", word);
  std::vector<Buffer> parts;
  Exprs edges{0};
  for (int i = 0; i < spec.parts; ++i) {
    parts.push_back(input("part", word));
    edges.push_back(scalar("end", int32));
  }
  const Expr size = scalar("size", int32);
  const Expr first_column = scalar("first_column", int32);
  const Expr out_columns = scalar("out_columns", int32);
  const Divisor columns("columns", int32);

  const Expr first = group_id() * (threads * spec.unroll()) + local_id();
  Exprs places;
  std::vector<Exprs> runs;
  for (int i = 0; i < spec.unroll(); ++i) {
    const Divisor::Result at = columns.divide(min(first + i * threads, size - 1));
    const Vars run = make_vars(words, constant(0, compute_dtype(word)), "run");
    const std::function<void(int, int)> load_from = [&](int low, int high) {
      if (const int middle = (low + high) / 2; middle > low) {
        when(at.remainder < edges[middle], [&] { load_from(low, middle); }).otherwise([&] { load_from(middle, high); });
        return;
      }
      const Expr position = at.quotient * (edges[high] - edges[low]) + (at.remainder - edges[low]);
      const Exprs loaded = parts[low].load_vector(position * words, words);
      for (int w = 0; w < words; ++w) run[w] = widen(loaded[w]);
    };
    load_from(0, spec.parts);
    places.push_back(at.quotient * out_columns + first_column + at.remainder);
    runs.push_back(read(run));
  }
  for (int i = 0; i < spec.unroll(); ++i)
    when(first + i * threads < size, [&] { out.store_vector(places[i] * words, runs[i]); });
}

bool fits_together(const Join& join, const DeviceInfo& device) {
  const auto is_plain = [&](const Array& x) { return x.dtype() == join.out.dtype() && x.is_contiguous(); };
  return is_plain(join.out) && std::all_of(join.parts.begin(), join.parts.end(), is_plain) &&
         join.out.nbytes() <= std::min<std::int64_t>(device.max_buffer_bytes, std::int64_t{1} << 30);
}

/// A copy for each part is slow where parts are small or their rows short, and no faster where they are aligned.
bool together_pays(const Join& join, const DeviceInfo& device) {
  const std::int64_t count = std::ssize(join.parts);
  return device.is_gpu && count > 1 &&
         (join.out.nbytes() / count < 4 << 20 || join.row_bytes(join.out) / count < 128 || join.run_bytes() == 16);
}

void copy_together(const Join& join) {
  const Device device = join.out.device();
  const int count = static_cast<int>(std::min<std::size_t>(join.parts.size(), 32));
  const TogetherSpec spec{std::min(count <= 2   ? 2
                                   : count <= 8 ? 8
                                                : 32,
                                   device.info().max_buffers - 1),
                          join.run_bytes()};
  const std::int64_t rows = join.rows;
  std::int64_t first_column = 0;
  for (std::size_t next = 0; next < join.parts.size();) {
    Arguments arguments{join.out};
    arguments.reserve(2 * spec.parts + 8);
    std::int64_t columns = 0;
    // The last launch is filled up with parts of no width.
    for (int i = 0; i < spec.parts; ++i) {
      const Array& part = join.parts[std::min(next, join.parts.size() - 1)];
      if (next < join.parts.size()) columns += join.row_bytes(join.parts[next++]) / spec.run_bytes;
      arguments.emplace_back(part);
      arguments.emplace_back(columns);
    }
    arguments.insert(arguments.end(), {rows * columns, first_column, join.row_bytes(join.out) / spec.run_bytes});
    Divisor::append(arguments, std::max<std::int64_t>(columns, 1), int32);
    Kernel("concat", together_kernel)
        .launch(device, spec, ceil_div(rows * columns, threads * spec.unroll()), arguments);
    first_column += columns;
  }
}

void copy_each(const Join& join) {
  std::int64_t start = 0;
  for (const Array& x : join.parts) {
    join.out.slice(join.axis, start, start + x.shape(join.axis)).assign(x);
    start += x.shape(join.axis);
  }
}

constexpr runtime::Variant<Join> variants[] = {
    {"together", fits_together, copy_together, together_pays},
    {"each", [](const Join&, const DeviceInfo&) { return true; }, copy_each},
};

}  // namespace

void copy_parts(std::span<const Array> parts, int axis, const Array& out) {
  if (out.size() == 0) return;
  const std::int64_t rows =
      std::accumulate(out.shape().begin(), out.shape().begin() + axis, std::int64_t{1}, std::multiplies());
  runtime::dispatch("concat", out.device(), variants, Join{parts, axis, out, rows});
}

}  // namespace warploom::ops
