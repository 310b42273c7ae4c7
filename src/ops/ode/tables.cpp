#include "ops/ode/tables.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/launch.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/ode.hpp"

namespace warploom {
namespace ops::ode {
namespace {

using namespace kernel;

constexpr std::int64_t max_rows = std::int64_t{1} << 28;

thread_local Tables* collecting = nullptr;

void check_table(DType x, const Array& xp, const Array& fp) {
  require(xp.ndim() == 1 && xp.shape() == fp.shape() && xp.size() >= 1 && xp.size() <= max_rows,
          "interp: xp and fp must have one axis and the same length, from 1 to 2^28; got {} and {}", xp.shape(),
          fp.shape());
  require(!is_complex(x) && !is_complex(xp.dtype()) && !is_complex(fp.dtype()),
          "interp: x, xp and fp must be real; got {}, {} and {}", x, xp.dtype(), fp.dtype());
}

int padded_rows(const Array& column) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::max<std::int64_t>(column.size(), 2))));
}

using Column = std::function<Expr(const Expr& row)>;

/// A binary search with no loop and no branch, over a power of two of rows.
Expr look_up_in(const Expr& x, int rows, const Column& xp, const Column& fp) {
  Expr row = constant(0, int32);
  for (int gap = rows / 2; gap > 0; gap /= 2) row = select(xp(row + gap) <= x, row + gap, row);
  row = kernel::min(row, rows - 2);
  const Expr x0 = xp(row);
  const Expr x1 = xp(row + 1);
  const Expr f0 = fp(row);
  const Expr f1 = fp(row + 1);
  const Expr between = fma(cast((x - x0) / (x1 - x0), f0.dtype()), f1 - f0, f0);
  return select(x >= x1, f1, select(x <= x0, f0, between));
}

struct InterpSpec {
  DType dtype = float32;
  DType index_dtype = int32;
  int rows = 2;
  auto operator<=>(const InterpSpec&) const = default;
};

constexpr int interp_threads = 256;

void interp_kernel(const InterpSpec& spec) {
  set_workgroup_size(interp_threads);
  const Buffer x = input("x", spec.dtype);
  const Buffer xp = input("xp", spec.dtype);
  const Buffer fp = input("fp", spec.dtype);
  const Buffer y = output("y", spec.dtype);
  const Expr last_row = scalar("last_row", int32);
  const Expr count = scalar("count", spec.index_dtype);
  const auto padded = [&](const Buffer& column) -> Column {
    return [&](const Expr& row) { return column.load(kernel::min(row, last_row)); };
  };
  const Expr i = global_id(spec.index_dtype);
  when(i < count, [&] { y[i] = look_up_in(x.load(i), spec.rows, padded(xp), padded(fp)); });
}

}  // namespace

void upload_reals(const Array& destination, std::span<const double> values) {
  if (destination.dtype() == float64) {
    runtime::upload(destination, std::as_bytes(values));
  } else {
    const std::vector<float> narrow(values.begin(), values.end());
    runtime::upload(destination, std::as_bytes(std::span(narrow)));
  }
}

Tables::Collector::Collector(Tables& tables) : outer_(std::exchange(collecting, &tables)) {}
Tables::Collector::~Collector() { collecting = outer_; }

Expr Tables::look_up(const Expr& x, const Array& xp, const Array& fp) {
  check_table(x.dtype(), xp, fp);
  if (columns_.empty()) buffer_ = input("tables", dtype_);
  const int rows = padded_rows(xp);
  const auto add = [&](const Array& column) -> Column {
    columns_.push_back(column);
    return
        [this, first = std::exchange(length_, length_ + rows)](const Expr& row) { return buffer_.load(row + first); };
  };
  Column xs = add(xp);
  const bool is_wide = x.dtype() == float64 && dtype_ == float32;
  if (is_wide) {
    // As for the t of a span far from 0. A second column has the digits that float32 drops.
    const Array exact = xp.astype(float64);
    xs = [high = xs, low = add(exact - exact.astype(float32))](const Expr& row) {
      return cast(high(row), float64) + low(row);
    };
  }
  const Column fs = add(fp);
  require(length_ <= 2 * max_rows, "interp: one right-hand side's tables may have 2^28 rows in all");
  return look_up_in(is_wide ? x : cast(x, dtype_), rows, xs, fs);
}

void Tables::write(const Array& buffer) const {
  std::int64_t first = 0;
  for (const Array& column : columns_) {
    const Array padded = buffer.slice(0, first, first + padded_rows(column));
    if (column.device() == buffer.device()) {
      padded.slice(0, 0, column.size()).assign(column);
      padded.slice(0, column.size()).assign(column.slice(0, -1));
    } else {
      std::vector<double> values = column.to("cpu").to_vector<double>();
      values.resize(padded.size(), double{values.back()});
      upload_reals(padded, values);
    }
    first += padded.size();
  }
}

}  // namespace ops::ode

Expr interp(const Expr& x, const Array& xp, const Array& fp) {
  require<Unsupported>(ops::ode::collecting != nullptr,
                       "interp: takes a traced value only in the right-hand side of ode.solve; call it on arrays, "
                       "outside the fused function");
  return ops::ode::collecting->look_up(x, xp, fp);
}

Array interp(const Array& x, const Array& xp, const Array& fp, const OutOptions& options) {
  using namespace ops;
  using namespace ops::ode;
  const runtime::OpEntry entry("interp", x, xp, fp, options.out);
  if (entry) return entry.result();
  check_table(x.dtype(), xp, fp);
  const Device device = common_device("interp", {x, xp, fp});
  const DType dtype = promote_types(promote_types(x.dtype(), float32), promote_types(xp.dtype(), fp.dtype()));
  require_arithmetic("interp", device, dtype);
  const Output result("interp", options.out, x.shape(), dtype, device, {x, xp, fp}, Output::Layout::row_major);
  const auto prepared = [&](const Array& array) { return contiguous(array.astype(dtype)); };
  kernel::Kernel("interp", interp_kernel)
      .launch(device, {dtype, index_dtype({result.array()}), padded_rows(xp)},
              (x.size() + interp_threads - 1) / interp_threads,
              {prepared(x), prepared(xp), prepared(fp), result.array(), xp.size() - 1, x.size()});
  return result.finish();
}

}  // namespace warploom
