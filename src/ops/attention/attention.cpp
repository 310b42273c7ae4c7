#include "warploom/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "ops/attention/problem.hpp"
#include "ops/common/arrays.hpp"
#include "ops/common/shapes.hpp"
#include "runtime/choice.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"
#include "warploom/fuse.hpp"
#include "warploom/views.hpp"

namespace warploom::added {
namespace {

using namespace ops::attending;

/// Kernels add up a few positions in int32.
constexpr std::int64_t most_tokens = std::int64_t{1} << 28;

struct LengthsSpec {
  DType dtype;
  auto operator<=>(const LengthsSpec&) const = default;
};

void lengths_kernel(const LengthsSpec& spec) {
  using namespace kernel;
  const Buffer given = input("given", spec.dtype), lengths = output("lengths", int32), fault = output("fault", int32);
  const Expr count = scalar("count", int32), keys = scalar("keys", int32), i = global_id();
  when(i < count, [&] {
    const Expr length = cast(given[i], int64);
    const Expr fits = (length >= 0) & (length <= keys);
    lengths[i] = select(fits, cast(length, int32), 0);
    when(!fits, [&] { fault[0] = 1; });
  });
}

/// As int32. One that is out of range counts as 0, and is reported by the next wait.
Array checked_lengths(std::string_view op, const Array& given, std::int64_t batches, std::int64_t keys) {
  require(is_integer(given.dtype()) && given.shape() == Shape{batches},
          "{}: lengths must hold one integer for each of the {} sequences; got {} of {}", op, batches, given.shape(),
          given.dtype());
  const Array lengths = empty({batches}, {int32, given.device()});
  const Array fault =
      runtime::fault_flag(given.device(), "attention: a length is negative, or above the number of keys");
  kernel::Kernel("attention_lengths", lengths_kernel)
      .launch(given.device(), {given.dtype()}, ceil_div(batches, 256),
              {ops::contiguous(given), lengths, fault, batches, keys});
  return lengths;
}

Array checked_mask(std::string_view op, const Array& mask, const Shape& scores) {
  require(mask.dtype() == bool_ || is_floating(mask.dtype()), "{}: mask must be bool, or real to be added; got {}", op,
          mask.dtype());
  require(ops::broadcasts_to(mask.shape(), scores),
          "{}: mask is {}, which does not broadcast to [batch, heads, queries, keys] = {}", op, mask.shape(), scores);
  return broadcast_to(mask, scores);
}

Problem checked(std::string_view op, const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  const Device device = ops::common_device(op, {q, k, v, options.mask, options.lengths});
  require(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4,
          "{}: q, k and v must be [batch, heads, tokens, size]; got {}, {} and {}", op, q.shape(), k.shape(),
          v.shape());
  require(is_floating(q.dtype()) && k.dtype() == q.dtype() && v.dtype() == q.dtype(),
          "{}: q, k and v must have one real floating dtype; got {}, {} and {}", op, q.dtype(), k.dtype(), v.dtype());
  ops::require_arithmetic(op, device, q.dtype());
  require(k.shape(0) == q.shape(0) && k.shape(3) == q.shape(3) && q.shape(3) > 0,
          "{}: q is {} and k is {}; they must have the same batch, and the same size of at least 1", op, q.shape(),
          k.shape());
  require(v.shape(0) == k.shape(0) && v.shape(1) == k.shape(1) && v.shape(2) == k.shape(2) && v.shape(3) > 0,
          "{}: k is {} and v is {}; they must have the same batch, heads and tokens, and a size of at least 1", op,
          k.shape(), v.shape());
  require(k.shape(1) > 0 && q.shape(1) % k.shape(1) == 0, "{}: k's {} heads must divide q's {}", op, k.shape(1),
          q.shape(1));
  const std::int64_t folded = q.shape(1) / k.shape(1) * q.shape(2);
  require<Unsupported>(std::max(folded, k.shape(2)) <= most_tokens,
                       "{}: a key head may have at most {} keys, and as many queries; got {} and {}", op, most_tokens,
                       k.shape(2), folded);
  require(options.window.value_or(1) >= 1, "{}: window must be at least 1; got {}", op, options.window.value_or(1));
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape(3))));
  require(std::isfinite(scale), "{}: scale must be finite; got {}", op, scale);

  const std::int64_t everything = q.shape(2) + k.shape(2);
  const std::int64_t reach = options.window ? std::min(*options.window - 1, everything) : everything;
  return {q,
          k,
          v,
          scale,
          reach,
          options.causal ? 0 : reach,
          options.mask.defined() ? checked_mask(op, options.mask, {q.shape(0), q.shape(1), q.shape(2), k.shape(2)})
                                 : Array(),
          options.lengths.defined() ? checked_lengths(op, options.lengths, q.shape(0), k.shape(2)) : Array()};
}

/// A model that made x by splitting its last axis into heads can then join this one's without a copy.
Array empty_in_order_of(const Array& x, std::int64_t size) {
  const Shape shape{x.shape(0), x.shape(1), x.shape(2), size};
  const std::int64_t heads = shape[1], tokens = shape[2];
  const Strides strides =
      x.stride(1) >= x.stride(2) ? row_major_strides(shape) : Strides{tokens * heads * size, size, heads * size, 1};
  return runtime::empty_strided(shape, strides, x.dtype(), x.device());
}

void solve(const Problem& problem) {
  static constexpr runtime::Variant<Problem> variants[] = {
      {"flash", flash_accepts, run_flash},
      {"host", host_accepts, run_host, host_suits},
      {"blocked", [](const Problem&, const DeviceInfo&) { return true; }, run_blocked}};
  runtime::dispatch("attention", problem.device(), variants, problem);
}

AttentionResult forward(const Array& q, const Array& k, const Array& v, const AttentionOptions& options,
                        bool with_lse) {
  Problem problem = checked("attention", q, k, v, options);
  problem.out = empty_in_order_of(q, v.shape(3));
  if (with_lse) problem.lse = empty(ops::batch_shape(q, 1), {compute_dtype(q.dtype()), q.device()});
  if (q.size() > 0 && k.size() > 0) {
    solve(problem);
  } else {
    fill(problem.out, 0);
    if (with_lse) fill(problem.lse, -std::numeric_limits<double>::infinity());
  }
  return {problem.out, problem.lse};
}

}  // namespace

Array attention(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  const runtime::OpEntry entry("attention", q, k, v, options.causal, options.scale, options.mask, options.window,
                               options.lengths, false);
  return entry ? entry.result() : forward(q, k, v, options, false).out;
}

AttentionResult attention_with_lse(const Array& q, const Array& k, const Array& v, const AttentionOptions& options) {
  const runtime::OpEntry entry("attention", q, k, v, options.causal, options.scale, options.mask, options.window,
                               options.lengths, true);
  if (entry && entry.results().size() == 2) return {entry.result(0), entry.result(1)};
  return forward(q, k, v, options, true);
}

AttentionGradients attention_backward(const Array& grad, const Array& q, const Array& k, const Array& v,
                                      const Array& out, const Array& lse, const AttentionOptions& options) {
  constexpr std::string_view op = "attention_backward";
  const runtime::OpEntry entry(op, grad, q, k, v, out, lse, options.causal, options.scale, options.mask, options.window,
                               options.lengths);
  if (entry) return {entry.result(0), entry.result(1), entry.result(2)};
  Problem problem = checked(op, q, k, v, options);
  ops::common_device(op, {q, grad, out, lse});
  const Shape shape{q.shape(0), q.shape(1), q.shape(2), v.shape(3)};
  require(grad.shape() == shape && out.shape() == shape && lse.shape() == ops::batch_shape(q, 1),
          "{}: grad and out must be {}, and lse {}; got {}, {} and {}", op, shape, ops::batch_shape(q, 1), grad.shape(),
          out.shape(), lse.shape());
  require(grad.dtype() == q.dtype() && out.dtype() == q.dtype() && is_floating(lse.dtype()),
          "{}: grad and out must be {}, as q is, and lse real; got {}, {} and {}", op, q.dtype(), grad.dtype(),
          out.dtype(), lse.dtype());

  problem.gradients = {empty_in_order_of(q, q.shape(3)), empty_in_order_of(k, k.shape(3)),
                       empty_in_order_of(v, v.shape(3))};
  const auto& [dq, dk, dv] = problem.gradients;
  if (q.size() == 0 || k.size() == 0) {
    for (const Array& gradient : {dq, dk, dv}) fill(gradient, 0);
    return problem.gradients;
  }
  static const auto row_products =
      fuse([](const Expr& a, const Expr& b) { return sum(kernel::widen(a) * kernel::widen(b), {.axis = -1}); },
           "attention_delta");
  problem.grad = grad;
  problem.lse = ops::contiguous(lse.astype(compute_dtype(q.dtype())));
  problem.delta = ops::contiguous(row_products(grad, out));
  solve(problem);
  return problem.gradients;
}

}  // namespace warploom::added
