#include "ops/ode/sensitivities.hpp"

#include "ops/ode/batch.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/reduce.hpp"
#include "warploom/views.hpp"

namespace warploom::ops::ode {

void add_sensitivities(Solution& solution, const Solution& columns, int parameters) {
  const std::int64_t systems = solution.y.shape(0);
  const std::int64_t n = solution.y.shape(1);
  const std::int64_t count = parameters + n;
  const Array status = reshape(columns.status, {systems, count});
  const Array has_succeeded = solution.success();

  // A column that ended elsewhere than its system did says nothing about the system's last state.
  const Array ends_alike = logical_and(equal(status, expand_dims(solution.status, 1)), expand_dims(has_succeeded, 1));
  const Array last = matrix_transpose(reshape(columns.y, {systems, count, 2 * n}).slice(2, n));
  const Array dy = where(expand_dims(ends_alike, 1), last, std::numeric_limits<double>::quiet_NaN());
  solution.dy_dparams = dy.slice(2, 0, parameters);
  solution.dy_dy0 = dy.slice(2, parameters);

  const Array dys = moveaxis(reshape(columns.ys, {systems, count, columns.ys.shape(1), n}), 1, 3);
  solution.dys_dparams = dys.slice(3, 0, parameters);
  solution.dys_dy0 = dys.slice(3, parameters);

  const Array failure = max(where(reshape(columns.success(), {systems, count}), 0, status), {.axis = 1});
  solution.status = where(logical_and(has_succeeded, not_equal(failure, 0)), failure, solution.status);
}

}  // namespace warploom::ops::ode
