#pragma once

#include <span>
#include <string_view>

#include "ops/ode/tableau.hpp"
#include "warploom/ode.hpp"

// The parts of a Runge-Kutta step on whole arrays. Each is one kernel.
namespace warploom::ops::ode {

/// The caller's f, whose results are checked and made safe to keep.
class Slopes {
 public:
  Slopes(std::string_view op, const warploom::ode::ArrayFunction& f) : op_(op), f_(f) {}
  Array operator()(double t, const Array& y);

 private:
  std::string_view op_;
  const warploom::ode::ArrayFunction& f_;
  // An f may return the same memory each time. The first result is copied, and the second shows whether it does.
  int calls_ = 0;
  Array first_result_;
  bool reuses_memory_ = false;
};

struct ArrayStep {
  Array y;
  std::vector<Array> k;
};

/// f at the fraction `c` of the step.
using ArrayStageFunction = std::function<Array(double c, const Array& y)>;

/// `slope` is f at the start, and h has the sign of the direction.
ArrayStep take_step(const Tableau& tableau, const ArrayStageFunction& f, const Array& y, const Array& slope, double h,
                    const Array& out = {});

/// y + h * sum(weights * k).
Array advance(const Array& y, double h, const Weights& weights, std::span<const Array> k, const Array& out = {});

struct ErrorScale {
  Operand rtol;
  Operand atol;
  Array before;
  Array after;
};

/// The root mean square of h * sum(weights * k) / (atol + rtol * max(|before|, |after|)), and NaN if `after` is not
/// finite. Waits for the device.
double scaled_norm(double h, const Weights& weights, std::span<const Array> k, const ErrorScale& scale);

}  // namespace warploom::ops::ode
