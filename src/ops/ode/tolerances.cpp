#include "ops/ode/tolerances.hpp"

#include <cmath>

#include "core/require.hpp"
#include "core/warning.hpp"
#include "warploom/fuse.hpp"
#include "warploom/math.hpp"

namespace warploom::ops::ode {

void require_tolerance(std::string_view op, std::string_view name, double value) {
  require(value >= 0 && std::isfinite(value), "{}: {} must be finite and not negative; got {}", op, name, value);
}

double least_atol(DType dtype) { return real_dtype(dtype) == float32 ? 0x1p-125 : 0x1p-1021; }

ToleranceRange::ToleranceRange(std::string_view op, const Tableau& tableau, DType dtype)
    :  // A Rosenbrock method's weights reach 165, and magnify the noise.
      least_rtol((real_dtype(dtype) == float32 ? 1e-8 : 1e-17) * (tableau.is_implicit() ? 100 : 1)),
      least_atol(ode::least_atol(dtype)),
      greatest_atol(real_dtype(dtype) == float32 ? 0x1p120 : 0x1p1000),
      op_(op),
      method_(tableau.name),
      dtype_(real_dtype(dtype)) {}

void ToleranceRange::check_rtol(double finest) const {
  // The slack lets an array of float32 hold the least rtol.
  if (finest == 0 || finest >= 0.999 * least_rtol) return;
  warn(fmt::format("{}: rtol {:g} is finer than {} can reach in {}, so {:g} is used{}", op_, finest, method_, dtype_,
                   least_rtol, dtype_ == float32 ? "; a y0 of float64 gives more digits" : ""));
}

void ToleranceRange::check_atol(const Operand& rtol, const Operand& atol, const Array& first, const Array& last) const {
  if (last.size() == 0 || last.device().info().offline) return;
  static const auto is_too_fine = fuse(
      [](const Expr& relative, const Expr& absolute, const Expr& before, const Expr& after, const Expr& least) {
        return any((relative == 0) & (absolute < least * maximum(abs(before), abs(after))));
      },
      "ode_tolerance");
  if (!is_too_fine(rtol, atol, first, last, least_rtol).item<bool>()) return;
  warn(fmt::format("{}: atol is finer than {} can reach in {} for states of this size, so an rtol of {:g} was added",
                   op_, method_, dtype_, least_rtol));
}

}  // namespace warploom::ops::ode
