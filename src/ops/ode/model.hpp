#pragma once

#include "ops/ode/traced.hpp"

// The caller's functions and their derivatives, inside a kernel. An undefined Expr is a zero that the trace shows.
//
// With sensitivities a thread follows one column: the change in its system with one parameter, or with one initial
// value. Its state is then y followed by that column, s, for which s' = df/dy s + df/dp.
namespace warploom::ops::ode {

struct EventSpec {
  Traced g;
  /// May be undefined.
  Traced action;
  bool terminal = false;
  int direction = 0;
  auto operator<=>(const EventSpec&) const = default;
};

/// What a system's functions get beside t and y.
struct Context {
  Exprs parameters;
  kernel::Buffer tables;
  Expr own_tables;
  /// Parameters' columns come first, then those of the initial values. Undefined without sensitivities.
  Expr column;
};

/// The caller's t, and a state.
struct Place {
  Expr t;
  Exprs state;
};

class Model {
 public:
  Model(const Traced& f, int equations, Context context);

  /// Takes only y from the state.
  Exprs call(const Traced& function, const Place& at) const;
  /// Its derivative along `direction`, in which this thread's parameter changes too if `moves_parameter`.
  Exprs change(const Traced& function, const Place& at, const Place& direction, bool moves_parameter) const;

  /// The derivative of the whole state.
  Exprs slope(const Place& at) const;
  /// The change in that along `direction`, with 0 for what is not finite.
  Exprs slope_change(const Place& at, const Place& direction) const;
  /// Hands over the entries of df/dy that the trace does not show to be zero, with 0 for those that are not finite.
  void jacobian(const Place& at, const std::function<void(int row, int column, const Expr& entry)>& sink) const;

  const Context& context() const { return context_; }

 private:
  /// A traced function's arguments, then s and the column.
  Exprs arguments(const Place& at) const;
  /// One tangent for each of those.
  Exprs tangents(const Place& direction) const;
  /// For a function of the arguments alone.
  std::span<const Expr> plain(std::span<const Expr> all) const { return all.first(plain_count_); }
  void seed_parameter(Exprs& tangents, const Expr& column) const;
  Expr finite(const Expr& derivative) const;

  const Traced& f_;
  int equations_;
  Context context_;
  std::size_t plain_count_;
  /// Of all the arguments.
  lang::Outline slope_;
};

}  // namespace warploom::ops::ode
