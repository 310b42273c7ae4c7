#include "warploom/softmax.hpp"

#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/reduce/engine.hpp"
#include "ops/rows/rows.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

using kernel::Exprs;
using ops::rows::Distribution;
using ops::rows::empty_in_order_of;
using ops::rows::require_floating;
using ops::rows::RowOp;

constexpr ops::rows::ChoiceNames choices{"softmax.threads", "softmax.height", "softmax.unroll", "softmax.cluster"};

/// From the logits, the label, the count of labels to average over, and the label to ignore.
Exprs loss_and_gradient(std::span<const Expr> x) {
  Distribution row(x[0]);
  const Expr label = cast(x[1], int64);
  const Expr in_range = (label >= 0) & (label < ops::rows::line_length(int64));
  row.total = kernel::select(in_range, row.total, std::numeric_limits<double>::quiet_NaN());
  const Expr position = kernel::select(in_range, label, 0);
  const Expr weight = 1 / cast(x[2], row.total.dtype());
  const Expr loss = 0 - row.log_probability(ops::rows::element_at(position, 0, x[0].dtype()));
  const Expr gradient = row.probability(weight) - ops::rows::only_at(position, weight);
  return {kernel::select(label == x[3], 0, loss), kernel::select(label == x[3], 0, gradient)};
}

/// `inputs` have one shape, and the last is x or y.
Array map_rows(std::string_view name, const RowOp& op, std::initializer_list<Operand> inputs,
               const SoftmaxOptions& options) {
  const Array& first = inputs.begin()->array();
  const Array& last = std::rbegin(inputs)->array();
  const Device device = ops::common_device(name, {first, last, options.out});
  const int axis = normalize_axis(name, options.axis, last.ndim());
  const DType dtype = promote_types(first.dtype(), last.dtype());
  // A line is read before any of it is written, so the result may take an input's place exactly.
  const auto hazard = [&](const Array& x) {
    return options.out.defined() && !runtime::same_elements(x, options.out) ? x : Array();
  };
  const Array out = options.out.defined() ? options.out : empty_in_order_of(last, last.shape(), dtype);
  const ops::Output result(name, out, last.shape(), dtype, device, {hazard(first), hazard(last)},
                           ops::Output::Layout::any);
  op.run({name, inputs, {&result.array(), 1}, last.shape(), ops::reduce::AxisSet().set(axis), choices});
  return result.finish();
}

/// The sum of a function of two operands, as a 0-d array of the given dtype.
Array sum_of(const ops::ElementFunction& function, const Array& x, const Operand& other, DType dtype) {
  const Operand operands[] = {x, other};
  const Array sum[] = {empty({}, {.dtype = dtype, .device = x.device()})};
  ops::reduce::reduce_into(ops::reduce::Kind::sum, {operands, function.traced(x.device(), operands)}, x.shape(),
                           ops::reduce::AxisSet().set(), sum);
  return sum[0];
}

Array count_labels(const Array& labels, std::int64_t ignore_index) {
  static const ops::ElementFunction counts(
      "count_labels", [](std::span<const Expr> x) { return kernel::Exprs{cast(x[0], int64) != x[1]}; });
  return sum_of(counts, labels, ignore_index, int64);
}

Array total_loss(const Array& losses, const Operand& count, DType dtype) {
  static const ops::ElementFunction share(
      "total_loss", [](std::span<const Expr> x) { return kernel::Exprs{x[0] / cast(x[1], x[0].dtype())}; });
  return sum_of(share, losses, count, dtype);
}

}  // namespace

Array softmax(const Array& x, const SoftmaxOptions& options) {
  const runtime::OpEntry entry("softmax", x, options.axis, options.out);
  if (entry) return entry.result();
  require_floating("softmax", "x", x);
  static const RowOp op([](std::span<const Expr> v) { return Exprs{Distribution(v[0]).probability()}; });
  return map_rows("softmax", op, {x}, options);
}

Array log_softmax(const Array& x, const SoftmaxOptions& options) {
  const runtime::OpEntry entry("log_softmax", x, options.axis, options.out);
  if (entry) return entry.result();
  require_floating("log_softmax", "x", x);
  static const RowOp op([](std::span<const Expr> v) {
    const Distribution row(v[0]);
    return Exprs{row.log_probability(row.logits)};
  });
  return map_rows("log_softmax", op, {x}, options);
}

Array softmax_backward(const Array& grad, const Array& y, const SoftmaxOptions& options) {
  constexpr std::string_view op = "softmax_backward";
  const runtime::OpEntry entry(op, grad, y, options.axis, options.out);
  if (entry) return entry.result();
  require_floating(op, "grad", grad);
  require_floating(op, "y", y);
  require(grad.shape() == y.shape(), "{}: grad is {} and y is {}; their shapes must be equal", op, grad.shape(),
          y.shape());
  static const RowOp gradient([](std::span<const Expr> v) {
    const Expr g = kernel::widen(v[0]);
    const Expr p = kernel::widen(v[1]);
    return Exprs{p * (g - kernel::line_sum(g * p))};
  });
  return map_rows(op, gradient, {grad, y}, options);
}

CrossEntropyResult cross_entropy(const Array& logits, const Array& labels, const CrossEntropyOptions& options) {
  constexpr std::string_view op = "cross_entropy";
  const runtime::OpEntry entry(op, logits, labels, options.reduction, options.ignore_index, options.axis);
  if (entry) return {entry.result(0), entry.result(1)};
  const Device device = ops::common_device(op, {logits, labels});
  require_floating(op, "logits", logits);
  require(is_integer(labels.dtype()), "{}: labels must be integer class numbers, but are {}", op, labels.dtype());
  const bool averaged = options.reduction == "mean";
  const bool reduced = averaged || options.reduction == "sum";
  require(reduced || options.reduction == "none", "{}: reduction must be 'mean', 'sum' or 'none', but is '{}'", op,
          options.reduction);
  const int axis = normalize_axis(op, options.axis.value_or(logits.ndim() > 1 ? 1 : 0), logits.ndim());
  Shape shape = logits.shape();
  shape.erase(axis);
  require(labels.shape() == shape, "{}: logits are {} with classes along axis {}, so labels must be {}, but are {}", op,
          logits.shape(), axis, shape, labels.shape());
  require(logits.shape(axis) > 0, "{}: needs at least one class, but logits are {}", op, logits.shape());

  const DType dtype = logits.dtype();
  const Array grad = empty_in_order_of(logits, logits.shape(), dtype);
  if (labels.size() == 0 && reduced) {
    const double of_nothing = averaged ? std::numeric_limits<double>::quiet_NaN() : 0.0;
    return {fill(empty({}, {.dtype = dtype, .device = device}), of_nothing), grad};
  }
  const Array losses = empty(shape, {.dtype = reduced ? compute_dtype(dtype) : dtype, .device = device});
  if (labels.size() == 0) return {losses, grad};

  static const RowOp rows(loss_and_gradient);
  const Operand count = averaged ? Operand(count_labels(labels, options.ignore_index)) : Operand(1);
  const Operand operands[] = {logits, expand_dims(labels, axis), count, options.ignore_index};
  const Array outputs[] = {expand_dims(losses, axis), grad};
  rows.run({op, operands, outputs, logits.shape(), ops::reduce::AxisSet().set(axis), choices});
  return {reduced ? total_loss(losses, count, dtype) : losses, grad};
}

}  // namespace warploom
