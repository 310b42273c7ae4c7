#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/reduce/reducers.hpp"
#include "ops/scan/lines.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/scan.hpp"
#include "warploom/views.hpp"

namespace warploom::added {
namespace {

using ops::scan::Operation;

Array cumulative(std::string_view op, Operation operation, const Array& x, const CumulativeOptions& options) {
  const runtime::OpEntry entry(op, x, options.axis, options.dtype, options.include_initial, options.out);
  if (entry) return entry.result();
  require(options.axis || x.ndim() <= 1, "{}: x is {}, so give an axis, or flatten it with reshape", op, x.shape());
  Shape shape = x.ndim() == 0 ? Shape{1} : x.shape();
  const int axis = normalize_axis(op, options.axis.value_or(0), shape.size());
  const DType dtype = options.dtype.value_or(ops::reduce::reducer(ops::reduce::Kind::sum).result_dtype(x.dtype()));
  require(dtype != bool_, "{}: the dtype must be a number's; got bool", op);
  ops::require_arithmetic(op, x.device(), dtype);
  ops::require_arithmetic(op, x.device(), x.dtype());

  Shape lines{1, shape[axis], 1};
  for (int i = 0; i < shape.size(); ++i) lines[i < axis ? 0 : 2] *= i == axis ? 1 : shape[i];
  shape[axis] += options.include_initial ? 1 : 0;
  const ops::Output result(op, options.out, shape, dtype, x.device(), {x}, ops::Output::Layout::row_major);
  ops::scan::scan_lines(operation, reshape(ops::contiguous(x), lines),
                        reshape(result.array(), {lines[0], shape[axis], lines[2]}));
  return result.finish();
}

}  // namespace

Array cumulative_sum(const Array& x, const CumulativeOptions& options) {
  return cumulative("cumulative_sum", Operation::sum, x, options);
}

Array cumulative_prod(const Array& x, const CumulativeOptions& options) {
  return cumulative("cumulative_prod", Operation::product, x, options);
}

}  // namespace warploom::added
