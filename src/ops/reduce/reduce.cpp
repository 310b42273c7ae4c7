#include "warploom/reduce.hpp"

#include "ops/reduce/engine.hpp"

namespace warploom {
namespace {

using ops::reduce::Kind;

Array run(const ops::reduce::Reduction& reduction, const Array& x, const Array& out) {
  const Operand operands[] = {x};
  return ops::reduce::reduce(reduction, {operands}, out);
}

Array run(Kind kind, const Array& x, const ReduceOptions& options) {
  return run({kind, options.axis, options.keepdims}, x, options.out);
}

Array run(Kind kind, const Array& x, const VarianceOptions& options) {
  return run({kind, options.axis, options.keepdims, options.correction}, x, options.out);
}

}  // namespace

Array sum(const Array& x, const ReduceOptions& options) { return run(Kind::sum, x, options); }
Array mean(const Array& x, const ReduceOptions& options) { return run(Kind::mean, x, options); }
Array min(const Array& x, const ReduceOptions& options) { return run(Kind::min, x, options); }
Array max(const Array& x, const ReduceOptions& options) { return run(Kind::max, x, options); }
Array argmin(const Array& x, const ReduceOptions& options) { return run(Kind::argmin, x, options); }
Array argmax(const Array& x, const ReduceOptions& options) { return run(Kind::argmax, x, options); }
Array any(const Array& x, const ReduceOptions& options) { return run(Kind::any, x, options); }
Array all(const Array& x, const ReduceOptions& options) { return run(Kind::all, x, options); }
Array logsumexp(const Array& x, const ReduceOptions& options) { return run(Kind::logsumexp, x, options); }
Array var(const Array& x, const VarianceOptions& options) { return run(Kind::var, x, options); }
Array std(const Array& x, const VarianceOptions& options) { return run(Kind::std, x, options); }

Array norm(const Array& x, const NormOptions& options) {
  return run({ops::reduce::norm_kind(options.ord), options.axis, options.keepdims}, x, options.out);
}

}  // namespace warploom
