#pragma once

#include <string_view>

#include "ops/ode/tableau.hpp"
#include "warploom/operand.hpp"

namespace warploom::ops::ode {

/// Refuses a tolerance that is negative or not finite.
void require_tolerance(std::string_view op, std::string_view name, double value);
/// Keeps an error's scale from being 0.
double least_atol(DType dtype);

/// The tolerances that a method can work to in a dtype. One outside this range is moved to its edge.
class ToleranceRange {
 public:
  ToleranceRange(std::string_view op, const Tableau& tableau, DType dtype);

  /// Under this, the error estimate is rounding noise: steps shrink, and their roundings add up to a worse result.
  double least_rtol;
  double least_atol;
  // Past these, an error's scale would overflow.
  static constexpr double greatest_rtol = 0x1p20;
  double greatest_atol;

  /// Warns if the finest rtol given is out of reach.
  void check_rtol(double finest) const;
  /// An rtol of 0 leaves it all to atol, which may be out of reach for states as large as these. Waits for the device.
  void check_atol(const Operand& rtol, const Operand& atol, const Array& first, const Array& last) const;

 private:
  std::string_view op_;
  std::string_view method_;
  DType dtype_;
};

}  // namespace warploom::ops::ode
