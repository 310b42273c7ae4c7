#pragma once

#include "ops/ode/batch.hpp"

// Events, inside a kernel: finding where each g crosses zero on a step's interpolant, and what happens there.
namespace warploom::ops::ode {

/// A step that has passed its error test.
struct AcceptedStep {
  Expr from, to, size;
  Polynomial interpolant;
  /// The state at its end.
  Exprs y;
  /// From f and the interpolant's slope at a point, the better slope.
  std::function<Exprs(const Exprs& f, const Exprs& interpolated)> best_slope;

  /// At a fraction of the step.
  Point at(const Expr& fraction) const;
};

/// Each system's part of the work buffer has, for each event, its count and then `stored` times with their states.
struct EventLog {
  static std::int64_t length(const BatchSpec& spec, std::int64_t stored);
  /// Clears the logs of a batch, and copies them to its solution.
  static void clear(const Batch& batch, const Array& logs);
  static void copy_out(const Batch& batch, const Array& logs);
};

class Events {
 public:
  /// Declares the parameters that say where the logs start, and how many times of each event they store.
  explicit Events(const System& system);

  /// Those that last between launches.
  std::vector<const kernel::Variable*> variables() const;
  static int variable_count(const BatchSpec& spec) { return 2 * static_cast<int>(spec.events.size()); }

  /// Notes each g's side at the start of the solve.
  void start(const Exprs& slope) const;
  /// Logs the step's events up to the first that cuts it short, if any does.
  void scan(const AcceptedStep& step) const;
  Expr has_cut() const { return is_cut_; }
  /// Where, as a fraction of the step.
  Expr cut() const { return cut_; }

  /// Moves the system to the cut and applies the actions. Gives the status to go on with.
  Expr act(const AcceptedStep& step) const;
  /// Notes each g's side after that.
  void restart(const Exprs& slope) const;

 private:
  struct Watch {
    const EventSpec& spec;
    /// g at the last sample. On a root it is `assumed` instead, with the sign of the side that g is heading for.
    kernel::Var<> value;
    /// Until this time g may still be on the other side, by rounding.
    kernel::Var<> grace;
    /// g just past the root, in the step that was cut.
    kernel::Var<> past_root;
    kernel::Var<bool> has_fired;
    /// Whether g was moving away from its root at the cut, so that only its rounding crossed.
    kernel::Var<bool> was_leaving;
  };

  Exprs values(const Point& at) const;
  Expr rate(const Watch& watch, const Place& at, const Exprs& slope) const;
  Expr is_assumed(const Watch& watch) const;
  void scan_part(const AcceptedStep& step, const Expr& from, const Expr& to) const;
  void fire_first(const AcceptedStep& step, const Expr& from, const Expr& to, const Exprs& at_end,
                  const kernel::Vars& pending) const;
  void log(int event, const Point& at) const;
  Exprs slope_at_cut(const AcceptedStep& step) const;
  Expr clearance(const Point& root, const Exprs& slope, const Expr& least) const;
  Exprs carry_column(const AcceptedStep& step, const Point& before, const Exprs& after, const Expr& ends) const;

  const System& system_;
  const BatchSpec& spec_;
  Expr logs_start_, stored_;
  std::vector<Watch> watches_;
  kernel::Var<bool> is_cut_{false, "is_cut"};
  kernel::Var<bool> chatters_{false, "chatters"};
  kernel::Var<> cut_;
};

}  // namespace warploom::ops::ode
