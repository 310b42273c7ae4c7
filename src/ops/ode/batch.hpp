#pragma once

#include <chrono>

#include "ops/ode/stepper.hpp"
#include "ops/ode/tables.hpp"
#include "ops/ode/terms.hpp"
#include "ops/ode/timeline.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/function.hpp"
#include "warploom/kernel/launch.hpp"

// Many small systems, one to a thread: what the kernels of fixed and of adaptive steps share.
namespace warploom::ops::ode {

using warploom::ode::Progress;
using warploom::ode::Solution;

/// The status of a system that the next launch carries on with.
inline constexpr int running = -1;
constexpr int code(Status status) { return static_cast<int>(status); }

struct BatchSpec {
  /// Of t, the state and the parameters.
  kernel::Function f;
  Method method = Method::dopri5;
  DType dtype = float32;
  /// That of f's t.
  DType time_dtype = float32;
  bool reads_time = false;
  int equations = 0;
  int parameters = 0;
  bool has_outputs = false;
  int threads = 0;
  /// Roughly the instructions in f.
  int f_cost = 0;
  Inlining inlining = Inlining::each_time;
  auto operator<=>(const BatchSpec&) const = default;

  /// Roughly the instructions in one step.
  int step_cost() const;
};

/// As many systems as one launch can index. Every array has an axis for them.
struct Batch {
  BatchSpec spec;
  const Timeline& timeline;
  const Tables& tables;
  /// Taken out of f, under fixed steps only.
  const Scales& scales;
  Array y0;
  Array params;
  Solution solution;
  Progress progress;

  Device device() const { return y0.device(); }
  std::int64_t systems() const { return y0.shape(0); }
  std::int64_t workgroups() const { return (systems() + spec.threads - 1) / spec.threads; }

  /// Everything else that a kernel needs shares one buffer, since WebGPU has only eight: the tables, then `length`
  /// elements of the kernel's own.
  Array make_work(std::int64_t length) const;
  /// Writes the first of those elements.
  void upload(const Array& work, std::span<const double> values) const;
  /// For the parameters that `System` declares.
  kernel::Arguments arguments(const Array& work, bool resumes) const;
};

/// One thread's system, inside a kernel.
class System {
 public:
  /// Declares the first parameters.
  explicit System(const BatchSpec& spec);

  struct Phases {
    /// In the first launch, once y0 is loaded.
    kernel::Body start;
    /// In a later one, once the state and steps are loaded. It restores the time.
    kernel::Body resume;
    /// Takes this launch's steps.
    kernel::Body advance;
  };
  /// Loads the system, runs its phases unless it has ended, and stores it.
  void run(const Phases& phases);

  Exprs f(const Expr& at, const Exprs& state) const;
  /// Stores the state at the next of the output times.
  void emit(const Exprs& state) const;
  /// The kernel's own elements of the work buffer.
  Expr load(const Expr& position) const { return work_.load(work_start_ + position); }
  void store(const Expr& position, const Expr& value) const { work_.store(work_start_ + position, value); }

  Expr index;
  Expr direction;
  Expr end;
  kernel::Vars y;
  kernel::Var<> time;
  kernel::Var<int> steps{0, "steps"};
  kernel::Var<int> status{running, "status"};
  kernel::Var<int> next_output{0, "next_output"};

 private:
  /// The caller's y0 or params, with any strides.
  struct Rows {
    void declare(const std::string& name, DType dtype);
    Exprs load(const Expr& row, int length) const;
    kernel::Buffer buffer;
    Expr row_stride, column_stride;
  };

  Expr callers_time(const Expr& at) const;
  void load_progress() const;
  void store_progress() const;

  const BatchSpec& spec_;
  Rows y0_, params_;
  Exprs p_;
  kernel::Buffer work_, y_, t_, steps_, status_, ys_;
  Expr work_start_, count_, resumes_, origin_, start_, t1_;
  Expr ys_system_stride_, ys_time_stride_, initial_outputs_, outputs_;
};

Expr all_finite(const Exprs& values);

/// Sizes launches to take about a tenth of a second: far below a display driver's watchdog, and soon enough for Ctrl-C.
/// Where a solve is cut changes none of its bits.
class Pacer {
 public:
  explicit Pacer(const Batch& batch);
  /// The steps that suit a launch, by a cautious guess.
  static int estimate(const Batch& batch);
  /// For each system, in the next launch.
  int steps() const { return steps_; }
  /// Call once the device has finished a launch.
  void adapt();

 private:
  int steps_;
  int most_steps_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

/// Each holds one number, or one for each equation.
struct Tolerances {
  std::vector<double> relative;
  std::vector<double> absolute;
};

void solve_fixed(const Batch& batch);
void solve_adaptive(const Batch& batch, const Tolerances& tolerances);

}  // namespace warploom::ops::ode
