#include "warploom/normalization.hpp"

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/normalization/host.hpp"
#include "ops/rows/rows.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/math.hpp"

namespace warploom::added {
namespace {

using kernel::Exprs;
using ops::rows::empty_in_order_of;
using ops::rows::require_floating;
using ops::rows::RowOp;

Expr average(const Expr& x) { return ops::rows::reduced(ops::reduce::Kind::mean, x); }

/// The first operands of both directions: x, the weight, the bias and eps. An RMS norm is one that is not centred.
struct Normalized {
  Normalized(std::span<const Expr> operands, bool is_centred)
      : x(kernel::widen(operands[0])),
        weight(cast(operands[1], x.dtype())),
        deviation(is_centred ? ops::reduce::in_order(x - average(x)) : x),
        scale(rsqrt(average(deviation * deviation) + operands[3])) {}

  Expr x, weight, deviation, scale;
};

template <bool IsCentred>
Exprs forward(std::span<const Expr> operands) {
  const Normalized row(operands, IsCentred);
  const Expr scaled = row.deviation * row.scale * row.weight;
  return {IsCentred ? scaled + cast(operands[2], scaled.dtype()) : scaled};
}

/// Its last operand is the result's gradient. Written out, it needs no more stages than the forward function does.
template <bool IsCentred>
Exprs backward(std::span<const Expr> operands) {
  const Normalized row(operands, IsCentred);
  const Expr grad = cast(operands[4], row.x.dtype());
  const Expr pull = grad * row.weight;
  const Expr along = average(pull * row.deviation) * (row.scale * row.scale);
  const Expr across = (IsCentred ? pull - average(pull) : pull) - row.deviation * along;
  return {across * row.scale, grad * (row.deviation * row.scale), grad};
}

std::vector<Operand> checked_operands(std::string_view op, const Array& x, const LayerNormOptions& options) {
  ops::common_device(op, {x, options.weight, options.bias});
  require_floating(op, "x", x);
  require(x.ndim() > 0, "{}: x needs an axis to normalize over, but is 0-d", op);
  require(options.eps >= 0, "{}: eps must not be negative, but is {}", op, options.eps);
  const auto parameter = [&](std::string_view name, const Array& given, double absent) -> Operand {
    if (!given.defined()) return absent;
    require_floating(op, name, given);
    require(given.shape() == Shape{x.shape(-1)}, "{}: x is {}, so {} must be [{}], but is {}", op, x.shape(), name,
            x.shape(-1), given.shape());
    return given;
  };
  return {x, parameter("weight", options.weight, 1), parameter("bias", options.bias, 0), options.eps};
}

ops::reduce::AxisSet last_axis(const Array& x) { return ops::reduce::AxisSet().set(x.ndim() - 1); }

template <bool IsCentred>
Array normalize(std::string_view op, const Array& x, const LayerNormOptions& options) {
  static const RowOp rows(forward<IsCentred>);
  const std::vector<Operand> operands = checked_operands(op, x, options);
  const Array out = options.out.defined() ? options.out : empty_in_order_of(x, x.shape(), x.dtype());
  // A row is read before any of it is written, so the result may take x's place exactly.
  const Array hazard = runtime::same_elements(x, out) ? Array() : x;
  const ops::Output result(op, out, x.shape(), x.dtype(), x.device(), {hazard, options.weight, options.bias},
                           ops::Output::Layout::any);
  rows.run({op,
            operands,
            {&result.array(), 1},
            x.shape(),
            last_axis(x),
            {},
            ops::normalizing::on_host(x, options, IsCentred, result.array())});
  return result.finish();
}

NormGradients gradients(std::string_view op, const RowOp& rows, const Array& grad, const Array& x,
                        const LayerNormOptions& options) {
  std::vector<Operand> operands = checked_operands(op, x, options);
  ops::common_device(op, {grad, x});
  require_floating(op, "grad", grad);
  require(grad.shape() == x.shape(), "{}: grad is {} and x is {}; their shapes must be equal", op, grad.shape(),
          x.shape());
  require(!options.out.defined(), "{}: has several results, and takes no out", op);
  operands[2] = 0;  // No gradient depends on the bias.
  operands.emplace_back(grad);
  const auto like = [](const Array& of) { return of.defined() ? empty_in_order_of(of, of.shape(), of.dtype()) : of; };
  const Array outputs[] = {like(x), like(options.weight), like(options.bias)};
  rows.run({op, operands, outputs, x.shape(), last_axis(x)});
  return {outputs[0], outputs[1], outputs[2]};
}

LayerNormOptions without_bias(const RmsNormOptions& options) { return {options.weight, {}, options.eps, options.out}; }

}  // namespace

Array layer_norm(const Array& x, const LayerNormOptions& options) {
  const runtime::OpEntry entry("layer_norm", x, options.weight, options.bias, options.eps, options.out);
  if (entry) return entry.result();
  return normalize<true>("layer_norm", x, options);
}

Array rms_norm(const Array& x, const RmsNormOptions& options) {
  const runtime::OpEntry entry("rms_norm", x, options.weight, options.eps, options.out);
  if (entry) return entry.result();
  return normalize<false>("rms_norm", x, without_bias(options));
}

NormGradients layer_norm_backward(const Array& grad, const Array& x, const LayerNormOptions& options) {
  const runtime::OpEntry entry("layer_norm_backward", grad, x, options.weight, options.bias, options.eps);
  if (entry) return {entry.result(0), entry.result(1), entry.result(2)};
  static const RowOp rows(backward<true>);
  return gradients("layer_norm_backward", rows, grad, x, options);
}

NormGradients rms_norm_backward(const Array& grad, const Array& x, const RmsNormOptions& options) {
  const runtime::OpEntry entry("rms_norm_backward", grad, x, options.weight, options.eps);
  if (entry) return {entry.result(0), entry.result(1), {}};
  static const RowOp rows(backward<false>);
  return gradients("rms_norm_backward", rows, grad, x, without_bias(options));
}

}  // namespace warploom::added
