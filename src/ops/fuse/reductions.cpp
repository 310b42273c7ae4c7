#include "ops/fuse/reductions.hpp"

#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "lang/access.hpp"
#include "ops/reduce/engine.hpp"
#include "ops/rows/traced.hpp"

namespace warploom {
namespace ops::fuse {
namespace {

thread_local Reductions* current_reductions = nullptr;

void require_no_out(std::string_view op, const Array& out) {
  require(!out.defined(), "{}: takes no out inside a fused function; give it to the fused call", op);
}

template <class Options>
Reduced reduced(const char* op, const Expr& x, const Options& options) {
  require_no_out(op, options.out);
  Reduced result{x, op, options.axis, options.keepdims};
  if constexpr (std::is_same_v<Options, VarianceOptions>) result.correction = options.correction;
  if constexpr (std::is_same_v<Options, NormOptions>) result.ord = options.ord;
  return result;
}

rows::Distribution distribution(const char* op, const Expr& x, const SoftmaxOptions& options) {
  require_no_out(op, options.out);
  require<Unsupported>(is_floating(x.dtype()), "{}: x must be real floating point, but is {}; convert it with astype",
                       op, x.dtype());
  return rows::Distribution(x, Reductions::tag({op, options.axis, true}));
}

}  // namespace

reduce::Kind kind_of(const Reduced& reduced) {
  using reduce::Kind;
  if (reduced.op == "norm") return reduce::norm_kind(reduced.ord);
  for (int i = 0; i <= static_cast<int>(Kind::prod); ++i) {
    if (reduce::reducer(static_cast<Kind>(i)).name == reduced.op) return static_cast<Kind>(i);
  }
  fail("fuse: there is no reduction named '{}'", reduced.op);
}

Reductions::Reductions() : trace_(lang::Trace::current().serial()), outer_(std::exchange(current_reductions, this)) {}

Reductions::~Reductions() { current_reductions = outer_; }

int Reductions::tag(const WrittenAxes& axes) {
  require<Unsupported>(current_reductions != nullptr && current_reductions->trace_ == lang::Trace::current().serial(),
                       "{}: only a fused function can reduce a traced value, which here stands for one number. A "
                       "kernel combines its threads' values with workgroup_sum or workgroup_reduce",
                       axes.op);
  std::vector<WrittenAxes>& written = current_reductions->written_;
  const auto same = std::ranges::find_if(written, [&](const WrittenAxes& other) {
    return other.op == axes.op && other.axis.listed() == axes.axis.listed() && other.keepdims == axes.keepdims;
  });
  const auto place = same - written.begin();
  if (same == written.end()) written.push_back(axes);
  return static_cast<int>(place) + 1;
}

}  // namespace ops::fuse

using ops::fuse::reduced;

Reduced::operator Expr() const {
  const ops::reduce::Kind kind = ops::fuse::kind_of(*this);
  ops::reduce::require_reducible(kind, element.dtype(), correction);
  const auto tag = [&](bool keeps) { return ops::fuse::Reductions::tag({op, axis, keeps}); };
  const Expr value = ops::rows::reduced(kind, element, correction, tag(keepdims), tag(true));
  if (axis.listed() || keepdims) return value;
  return lang::Access::make(value.dtype(), lang::Access::parts(value), Firmness::zero_dim);
}

Reduced sum(const Expr& x, const ReduceOptions& options) { return reduced("sum", x, options); }
Reduced mean(const Expr& x, const ReduceOptions& options) { return reduced("mean", x, options); }
Reduced min(const Expr& x, const ReduceOptions& options) { return reduced("min", x, options); }
Reduced max(const Expr& x, const ReduceOptions& options) { return reduced("max", x, options); }
Reduced argmin(const Expr& x, const ReduceOptions& options) { return reduced("argmin", x, options); }
Reduced argmax(const Expr& x, const ReduceOptions& options) { return reduced("argmax", x, options); }
Reduced any(const Expr& x, const ReduceOptions& options) { return reduced("any", x, options); }
Reduced all(const Expr& x, const ReduceOptions& options) { return reduced("all", x, options); }
Reduced logsumexp(const Expr& x, const ReduceOptions& options) { return reduced("logsumexp", x, options); }
Reduced var(const Expr& x, const VarianceOptions& options) { return reduced("var", x, options); }
Reduced std(const Expr& x, const VarianceOptions& options) { return reduced("std", x, options); }
Reduced norm(const Expr& x, const NormOptions& options) { return reduced("norm", x, options); }

Expr softmax(const Expr& x, const SoftmaxOptions& options) {
  return kernel::expect_dtype(ops::fuse::distribution("softmax", x, options).probability(), x.dtype());
}

Expr log_softmax(const Expr& x, const SoftmaxOptions& options) {
  const ops::rows::Distribution row = ops::fuse::distribution("log_softmax", x, options);
  return kernel::expect_dtype(row.log_probability(row.logits), x.dtype());
}

}  // namespace warploom
