#pragma once

#include "ops/ode/batch.hpp"

// The stops and output times of a system that steers itself, inside a kernel.
namespace warploom::ops::ode {

/// A list of times in the work buffer, as one system meets them. A time that never comes stands before and after it.
class TimeList {
 public:
  /// Appends the list to what is uploaded, and its place to the kernel's arguments.
  static void pack(const BatchSpec& spec, std::span<const double> times, std::vector<double>& values,
                   kernel::Arguments& arguments);

  /// Declares those parameters.
  TimeList(const System& system, const std::string& name);

  Expr operator[](const Expr& position) const;
  /// How many of the times satisfy `is_past`, which holds for the first ones.
  Expr count(const std::function<Expr(const Expr&)>& is_past) const;

 private:
  const System& system_;
  Expr start_, length_;
};

/// The way between the two stops that a system's time lies between.
class CurrentLeg {
 public:
  /// Appends the kernel's arguments.
  static void pack(const Batch& batch, std::vector<double>& values, kernel::Arguments& arguments);

  CurrentLeg(const System& system, bool has_stops);

  /// Finds it anew.
  void find() const;
  /// The next stop, or the end of the span.
  Expr end() const { return has_stops_ ? end_.get() : system_.end; }
  /// Keeps f's time on this side of both stops.
  Expr inside(const Expr& time) const;

 private:
  const System& system_;
  bool has_stops_;
  TimeList stops_;
  Margin<Expr> margin_;
  kernel::Var<> end_, earliest_, latest_;
};

}  // namespace warploom::ops::ode
