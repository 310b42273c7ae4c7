#include "warploom/reduce.hpp"

#include "ops/reduce/engine.hpp"
#include "runtime/op_entry.hpp"
#include "warploom/standard_math.hpp"

namespace warploom {
namespace {

using ops::reduce::Kind;

Array run(const ops::reduce::Reduction& reduction, const Array& x, const Array& out) {
  // Where integers give a real result, it has the default precision.
  const bool widens = default_dtype() == float64 && !is_inexact(x.dtype()) &&
                      is_inexact(ops::reduce::reducer(reduction.kind).result_dtype(x.dtype()));
  const Operand operands[] = {widens ? x.astype(float64) : x};
  return ops::reduce::reduce(reduction, {operands}, out);
}

Array run(std::string_view op, Kind kind, const Array& x, const ReduceOptions& options) {
  const runtime::OpEntry entry(op, x, options.axis.listed(), options.keepdims, options.out);
  if (entry) return entry.result();
  return run({kind, options.axis, options.keepdims}, x, options.out);
}

Array run(std::string_view op, Kind kind, const Array& x, const VarianceOptions& options) {
  const runtime::OpEntry entry(op, x, options.axis.listed(), options.keepdims, options.correction, options.out);
  if (entry) return entry.result();
  return run({kind, options.axis, options.keepdims, options.correction}, x, options.out);
}

}  // namespace

Array sum(const Array& x, const ReduceOptions& options) { return run("sum", Kind::sum, x, options); }
Array added::prod(const Array& x, const ReduceOptions& options) { return run("prod", Kind::prod, x, options); }
Array mean(const Array& x, const ReduceOptions& options) { return run("mean", Kind::mean, x, options); }
Array min(const Array& x, const ReduceOptions& options) { return run("min", Kind::min, x, options); }
Array max(const Array& x, const ReduceOptions& options) { return run("max", Kind::max, x, options); }
Array argmin(const Array& x, const ReduceOptions& options) { return run("argmin", Kind::argmin, x, options); }
Array argmax(const Array& x, const ReduceOptions& options) { return run("argmax", Kind::argmax, x, options); }
Array any(const Array& x, const ReduceOptions& options) { return run("any", Kind::any, x, options); }
Array all(const Array& x, const ReduceOptions& options) { return run("all", Kind::all, x, options); }
Array logsumexp(const Array& x, const ReduceOptions& options) { return run("logsumexp", Kind::logsumexp, x, options); }
Array var(const Array& x, const VarianceOptions& options) { return run("var", Kind::var, x, options); }
Array std(const Array& x, const VarianceOptions& options) { return run("std", Kind::std, x, options); }

Array added::count_nonzero(const Array& x, const ReduceOptions& options) {
  const runtime::OpEntry entry("count_nonzero", x, options.axis.listed(), options.keepdims, options.out);
  return entry ? entry.result() : sum(x.astype(bool_), options);
}

Array norm(const Array& x, const NormOptions& options) {
  const runtime::OpEntry entry("norm", x, options.axis.listed(), options.keepdims, options.ord, options.out);
  if (entry) return entry.result();
  return run({ops::reduce::norm_kind(options.ord), options.axis, options.keepdims}, x, options.out);
}

}  // namespace warploom
