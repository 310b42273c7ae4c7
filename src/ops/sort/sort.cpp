#include "warploom/sort.hpp"

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/sort/rows.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/kernel/sort.hpp"
#include "warploom/manipulation.hpp"
#include "warploom/views.hpp"

namespace warploom::added {
namespace {

using namespace kernel;

Array sorted_last_axis(const Array& x, bool descending, bool gives_positions) {
  if (is_complex(x.dtype())) {
    // A stable sort by the real parts keeps the order of the imaginary ones.
    const Array by_imag = sorted_last_axis(imag(x), descending, true);
    const Array by_real = sorted_last_axis(take_along_axis(real(x), by_imag), descending, true);
    const Array order = take_along_axis(by_imag, by_real);
    return gives_positions ? order : take_along_axis(x, order);
  }
  Array result = empty(x.shape(), {gives_positions ? int64 : x.dtype(), x.device()});
  if (x.size() == 0) return result;
  const Shape rows{-1, x.shape(-1)};
  ops::sorting::sort_rows({reshape(ops::contiguous(x), rows), reshape(result, rows), gives_positions, descending});
  return result;
}

Array sorted(std::string_view op, const Array& x, const SortOptions& options, bool gives_positions) {
  const runtime::OpEntry entry(op, x, options.axis, options.descending, options.stable);
  if (entry) return entry.result();
  require(x.ndim() > 0, "{}: x must have an axis; got the shape {}", op, x.shape());
  const int axis = normalize_axis(op, options.axis, x.ndim());
  ops::require_arithmetic(op, x.device(), x.dtype());
  return moveaxis(sorted_last_axis(moveaxis(x, axis, -1), options.descending, gives_positions), -1, axis);
}

/// Beside integers, a narrow float would make neighbours equal, and so the places wrong.
DType compared_dtype(Device device, DType a, DType b) {
  const DType promoted = promote_types(a, b);
  if (!is_floating(promoted) || (!is_integer(a) && !is_integer(b))) return promoted;
  return device.info().capabilities.float64 ? float64 : compute_dtype(promoted);
}

struct SearchSpec {
  DType sorted, values, compared, index_dtype;
  bool goes_right;
  auto operator<=>(const SearchSpec&) const = default;
};

void search_kernel(const SearchSpec& spec) {
  const Buffer sorted = input("sorted", spec.sorted), values = input("values", spec.values);
  const Buffer out = output("out", int64);
  const Expr length = scalar("length", spec.index_dtype), size = scalar("size", spec.index_dtype);
  const auto key_of = [&](const Expr& x) { return sort_key(cast(x, spec.compared)); };
  const Expr own = global_id(spec.index_dtype);
  when(own < size, [&] {
    const Expr key = key_of(values[own]);
    const Var low(constant(0, spec.index_dtype), "low");
    const Var high(length, "high");
    loop_while([&] { return low < high; },
               [&] {
                 const Expr middle = low + ((high - low) >> 1), other = key_of(sorted[middle]);
                 const Expr is_before = spec.goes_right ? other <= key : other < key;
                 low = select(is_before, middle + 1, low);
                 high = select(is_before, high, middle);
               });
    out.store(own, low);
  });
}

}  // namespace

Array sort(const Array& x, const SortOptions& options) { return sorted("sort", x, options, false); }
Array argsort(const Array& x, const SortOptions& options) { return sorted("argsort", x, options, true); }

Array searchsorted(const Array& x1, const Array& x2, const SearchsortedOptions& options) {
  constexpr std::string_view op = "searchsorted";
  const runtime::OpEntry entry(op, x1, x2, options.side, options.sorter);
  if (entry) return entry.result();
  const Device device = ops::common_device(op, {x1, x2, options.sorter});
  require(x1.ndim() == 1, "{}: x1 must have one axis; got the shape {}", op, x1.shape());
  require(options.side == "left" || options.side == "right", "{}: side is left or right, not '{}'", op, options.side);
  const DType dtype = compared_dtype(device, x1.dtype(), x2.dtype());
  require(!is_complex(dtype), "{}: takes no complex numbers; got {}", op, dtype);
  ops::require_arithmetic(op, device, dtype);
  const Array& sorter = options.sorter;
  if (sorter.defined()) {
    require(sorter.shape() == x1.shape() && is_integer(sorter.dtype()),
            "{}: sorter must be integers of x1's shape, {}; got {} {}", op, x1.shape(), sorter.dtype(), sorter.shape());
  }
  const Array sorted = sorter.defined() ? take(x1, sorter) : ops::contiguous(x1), values = ops::contiguous(x2);
  Array out = empty(x2.shape(), {int64, device});
  const SearchSpec spec{x1.dtype(), x2.dtype(), dtype, ops::index_dtype({sorted, values}), options.side == "right"};
  Kernel("searchsorted", search_kernel)
      .launch(device, spec, ceil_div(out.size(), 256), {sorted, values, out, x1.size(), out.size()});
  return out;
}

}  // namespace warploom::added
