#include "ops/ode/tables.hpp"

#include <algorithm>
#include <utility>

#include "core/powers_of_two.hpp"
#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/reduce/reducers.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/launch.hpp"
#include "warploom/kernel/workgroup.hpp"
#include "warploom/ode.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace ops::ode {
namespace {

using namespace kernel;

constexpr std::int64_t max_rows = std::int64_t{1} << 28;

thread_local Tables::Collector* collecting = nullptr;

void check_table(DType x, const Array& xp, const Array& fp, bool may_have_systems) {
  if (may_have_systems && (xp.ndim() == 2 || fp.ndim() == 2)) {
    const auto is_column = [&](const Array& column) { return column.ndim() == 1 || column.ndim() == 2; };
    require(
        is_column(xp) && is_column(fp) && xp.shape(-1) == fp.shape(-1) && xp.shape(-1) >= 1 && xp.shape(-1) <= max_rows,
        "interp: xp and fp must each be [rows] or [systems, rows], with the same length, from 1 to 2^28; got {} and {}",
        xp.shape(), fp.shape());
  } else {
    require(xp.ndim() == 1 && xp.shape() == fp.shape() && xp.size() >= 1 && xp.size() <= max_rows,
            "interp: xp and fp must have one axis and the same length, from 1 to 2^28; got {} and {}", xp.shape(),
            fp.shape());
  }
  require(!is_complex(x) && !is_complex(xp.dtype()) && !is_complex(fp.dtype()),
          "interp: x, xp and fp must be real; got {}, {} and {}", x, xp.dtype(), fp.dtype());
}

int padded_rows(const Array& column) { return std::max(power_of_two_up_to(column.shape(-1)), 2); }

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
  /// That of x and xp.
  DType position_dtype = float32;
  DType index_dtype = int32;
  int rows = 2;
  auto operator<=>(const InterpSpec&) const = default;
};

constexpr int interp_threads = 256;

void interp_kernel(const InterpSpec& spec) {
  set_workgroup_size(interp_threads);
  const Buffer x = input("x", spec.position_dtype);
  const Buffer xp = input("xp", spec.position_dtype);
  const Buffer fp = input("fp", spec.dtype);
  const Buffer y = output("y", spec.dtype);
  const Expr last_row = scalar("last_row", int32);
  const Expr count = scalar("count", spec.index_dtype);
  const auto padded = [&](const Buffer& column) -> Column {
    return [&](const Expr& row) { return column.load(kernel::min(row, last_row)); };
  };
  const Expr i = global_id(spec.index_dtype);
  when(i < count, [&] {
    const Expr at = x.load(i);
    // Distances from x have room for the digits that the positions themselves would lose.
    const Column from_x = [&](const Expr& row) { return cast(reduce::difference(padded(xp)(row), at), spec.dtype); };
    y[i] = spec.position_dtype == spec.dtype ? look_up_in(at, spec.rows, padded(xp), padded(fp))
                                             : look_up_in(constant(0, spec.dtype), spec.rows, from_x, padded(fp));
  });
}

/// `result`, unless that would drop the low digits of integers, such as seconds of Unix time.
DType position_dtype(DType x, DType xp, DType result, const DeviceInfo& device) {
  const auto is_long = [](DType dtype) { return is_integer(dtype) && itemsize(dtype) >= 4; };
  if (result == float64 || !(is_long(x) || is_long(xp))) return result;
  if (is_integer(x) && is_integer(xp)) return promote_types(x, xp);
  return device.capabilities.float64 ? float64 : result;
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

std::vector<double> download_reals(const Array& source) {
  const auto download = [&](auto values) {
    runtime::download(source, std::as_writable_bytes(std::span(values)));
    return std::vector<double>(values.begin(), values.end());
  };
  return source.dtype() == float64 ? download(std::vector<double>(source.size()))
                                   : download(std::vector<float>(source.size()));
}

Tables::Collector::Collector(Tables& tables, const Expr& own_start)
    : tables_(tables), own_start_(own_start), outer_(std::exchange(collecting, this)) {}
Tables::Collector::~Collector() { collecting = outer_; }

Expr Tables::Collector::look_up(const Expr& x, const Array& xp, const Array& fp) {
  check_table(x.dtype(), xp, fp, true);
  if (!buffer_) buffer_ = input("tables", tables_.dtype_);
  const auto loader = [&](const Array& column, std::int64_t place) -> Column {
    const Expr first = column.ndim() == 2 ? own_start_ + place : Expr(place);
    return [this, first](const Expr& row) { return buffer_->load(row + first); };
  };
  Column xs = loader(xp, tables_.add(xp));
  // As for the t of a span far from 0.
  const bool is_wide = x.dtype() == float64 && tables_.dtype_ == float32;
  if (is_wide && xp.dtype() != float32) {
    xs = [high = xs, low = loader(xp, tables_.add_remainder(xp))](const Expr& row) {
      return cast(high(row), float64) + low(row);
    };
  }
  const Column fs = loader(fp, tables_.add(fp));
  return look_up_in(is_wide ? x : cast(x, tables_.dtype_), padded_rows(xp), xs, fs);
}

std::int64_t Tables::add(const Array& column) {
  const bool is_own = column.ndim() == 2;
  (is_own ? own_ : shared_).push_back(column);
  std::int64_t& total = is_own ? own_length_ : shared_length_;
  const std::int64_t place = std::exchange(total, total + padded_rows(column));
  require(length(1) <= 2 * max_rows, "interp: one right-hand side's tables may have 2^28 rows in all");
  return place;
}

std::int64_t Tables::add_remainder(const Array& column) {
  const Array exact = column.astype(float64);
  return add(exact - exact.astype(float32));
}

void Tables::write(const Array& buffer, std::int64_t first_system, std::int64_t systems) const {
  const auto fill = [&](const Array& padded, const Array& column) {
    const Array values = column.device() == buffer.device() ? column : column.astype(dtype_).to(buffer.device());
    padded.slice(-1, 0, values.shape(-1)).assign(values);
    padded.slice(-1, values.shape(-1)).assign(values.slice(-1, -1));
  };
  std::int64_t first = 0;
  for (const Array& column : shared_) {
    const Array padded = buffer.slice(0, first, first + padded_rows(column));
    if (column.device() == buffer.device()) {
      fill(padded, column);
    } else {
      std::vector<double> values = column.to("cpu").to_vector<double>();
      values.resize(padded.size(), double{values.back()});
      upload_reals(padded, values);
    }
    first += padded.size();
  }
  if (own_.empty()) return;
  const Array own = reshape(buffer.slice(0, shared_length_, length(systems)), {systems, own_length_});
  first = 0;
  for (const Array& column : own_) {
    const Array rows = column.shape(0) == 1 ? column : column.slice(0, first_system, first_system + systems);
    fill(own.slice(1, first, first + padded_rows(column)), rows);
    first += padded_rows(column);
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
  check_table(x.dtype(), xp, fp, false);
  const Device device = common_device("interp", {x, xp, fp});
  const DType dtype = promote_types(promote_types(x.dtype(), float32), promote_types(xp.dtype(), fp.dtype()));
  require_arithmetic("interp", device, dtype);
  const Output result("interp", options.out, x.shape(), dtype, device, {x, xp, fp}, Output::Layout::row_major);
  const DType positions = position_dtype(x.dtype(), xp.dtype(), dtype, device.info());
  const auto prepared = [&](const Array& array, DType as) { return contiguous(array.astype(as)); };
  kernel::Kernel("interp", interp_kernel)
      .launch(device, {dtype, positions, index_dtype({result.array()}), padded_rows(xp)},
              (x.size() + interp_threads - 1) / interp_threads,
              {prepared(x, positions), prepared(xp, positions), prepared(fp, dtype), result.array(), xp.size() - 1,
               x.size()});
  return result.finish();
}

}  // namespace warploom
