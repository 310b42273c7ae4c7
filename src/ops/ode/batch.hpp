#pragma once

#include <chrono>
#include <optional>

#include "ops/ode/model.hpp"
#include "ops/ode/stepper.hpp"
#include "ops/ode/tables.hpp"
#include "ops/ode/terms.hpp"
#include "ops/ode/timeline.hpp"
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/launch.hpp"

// Many small systems, one to a thread: what the two kernels share. In fixed.cpp the host lays out one grid of steps for
// all systems; in adaptive.cpp each system steers itself.
namespace warploom::ops::ode {

using warploom::ode::Progress;
using warploom::ode::Solution;

/// The status of a system that the next launch carries on with.
inline constexpr int running = -1;
constexpr int code(Status status) { return static_cast<int>(status); }

struct BatchSpec {
  Traced f{};
  std::vector<EventSpec> events{};
  Method method = Method::dopri5;
  DType dtype = float32;
  /// That of f's t.
  DType time_dtype = float32;
  int equations = 0;
  int parameters = 0;
  bool has_outputs = false;
  /// Each system's own tables then start with its t0 and t1.
  bool has_own_spans = false;
  /// Those, the stops and the output times each have a second word, with the digits that float32 drops.
  bool splits_times = false;
  /// A thread follows one column of a system's sensitivities (model.hpp), and reports that instead of y.
  bool has_columns = false;
  bool has_dense_lu = false;
  int threads = 0;
  Inlining inlining = Inlining::each_time;
  auto operator<=>(const BatchSpec&) const = default;

  /// Threads for each system, and the values in each one's state.
  int columns() const { return has_columns ? parameters + equations : 1; }
  int states() const { return has_columns ? 2 * equations : equations; }

  /// Roughly the instructions in one stage, and in one step.
  int stage_cost() const;
  int step_cost() const;
  /// The iterations of all loops in one step, at most, but for those over outputs.
  int step_iterations() const;
};

/// As many systems as one launch can index. Every array has an axis for them; in the solution it is one for threads.
struct Batch {
  BatchSpec spec;
  const Timeline& timeline;
  const Tables& tables;
  /// Among all of the solve's systems.
  std::int64_t first_system = 0;
  Array y0;
  Array params;
  Solution solution;
  int max_events = 0;
  Progress progress;

  Device device() const { return y0.device(); }
  std::int64_t systems() const { return y0.shape(0); }
  std::int64_t threads() const { return systems() * spec.columns(); }
  std::int64_t workgroups() const { return (threads() + spec.threads - 1) / spec.threads; }

  /// Everything else that a kernel needs shares one buffer, since WebGPU has only eight: the tables, then `length`
  /// elements of the kernel's own, then any dense matrices.
  Array make_work(std::int64_t length) const;
  /// Some of the kernel's own elements.
  Array part_of(const Array& work, std::int64_t first, std::int64_t length) const;
  /// For the parameters that `System` declares.
  kernel::Arguments arguments(const Array& work, bool resumes) const;

 private:
  std::int64_t matrices_length() const;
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
  /// Loads the system, runs its phases unless it has ended, and stores it. While it is running, the t that is stored is
  /// the fraction done.
  void run(const Phases& phases);

  /// Inside the phases.
  const Model& model() const { return *model_; }
  Place place(const Point& at) const { return {callers_time(at.time), at.state}; }
  Exprs f(const Point& at) const { return model().slope(place(at)); }

  Expr reported_time(const Expr& at) const;
  /// A time of the caller's, in a system that has its own span.
  Expr own_time(const Expr& high, const Expr& low) const;
  /// A few of the last places of the present time.
  Expr smallest_step() const;

  /// Stores the state at the next of the output times, or at all of them up to a position.
  void emit(const Exprs& state) const;
  void emit_until(const Expr& limit, const Exprs& state) const;
  void skip_until(const Expr& limit) const;

  /// The kernel's own elements of the work buffer.
  Expr load(const Expr& position) const { return work.load(work_start_ + position); }
  void store(const Expr& position, const Expr& value) const { work.store(work_start_ + position, value); }
  /// Where this thread's dense matrix starts in it. A workgroup's matrices are interleaved.
  Expr matrix() const;

  const BatchSpec& spec;
  kernel::Buffer work;
  Expr index;
  Expr direction, origin, start, end;
  Expr outputs;
  /// What a column's atol is multiplied by: the change with a large parameter is small in proportion.
  Expr column_unit;
  kernel::Vars y;
  kernel::Var<> time;
  kernel::Var<int> steps{0, "steps"};
  kernel::Var<int> status{running, "status"};
  kernel::Var<int> next_output{0, "next_output"};

 private:
  /// The caller's y0 or params, with any strides.
  struct Rows {
    void declare(const std::string& name, DType dtype);
    Expr load(const Expr& row, const Expr& column) const;
    Exprs load_row(const Expr& row, int length) const;
    kernel::Buffer buffer;
    Expr row_stride, column_stride;
  };

  void load_own_span();
  void load_model();
  Exprs initial_state() const;
  Expr callers_time(const Expr& at) const;
  void load_progress() const;
  void store_progress() const;

  Rows y0_, params_;
  std::optional<Model> model_;
  kernel::Buffer y_, t_, steps_, status_, ys_;
  Expr work_start_, matrices_start_, count_, resumes_, row_, own_tables_, t1_, origin_high_, origin_low_;
  Expr ys_system_stride_, ys_time_stride_;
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

/// `scales` were taken out of f.
void solve_fixed(const Batch& batch, const Scales& scales);
/// `out_of_steps` if any system may have run out.
enum class Ending : std::uint8_t { finished, out_of_steps, dropped };
/// `confirm`, if given, runs while the device works on the first launch, and returns whether the solve is wanted.
Ending solve_adaptive(const Batch& batch, const Tolerances& tolerances, const std::function<bool()>& confirm);
/// The elements of the work buffer that it takes for each thread, at most.
std::int64_t adaptive_work(const BatchSpec& spec, int max_events);

}  // namespace warploom::ops::ode
