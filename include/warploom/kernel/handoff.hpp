#pragma once

#include <functional>

#include "warploom/kernel/memory.hpp"

// Passing work and results between the workgroups of one launch. Nothing here waits without bound for another
// workgroup, which a device need not have started.
namespace warploom::kernel {

/// An int32 that workgroups share, and that is 0 when the launch starts. One thread calls each method.
struct Counter {
  Buffer buffer;
  Expr index = 0;

  /// Adds 1, and returns a ticket: the number of those that came earlier. It orders no other access.
  Expr draw() const;
  Expr peek() const;
  /// Sets it back to 0, for the next launch, and returns what it held.
  Expr reset() const;
  /// If this is the last of `count` tickets, resets the counter and runs `body`. Work that is put between `draw` and
  /// this call hides the atomic's latency.
  void when_last(const Expr& ticket, const Expr& count, const std::function<void()>& body) const;
  /// Draws a ticket and calls `when_last`, whose `body` sees what the others stored before they came. Needs `fences`.
  void arrive(const Expr& count, const std::function<void()>& body) const;
};

// The whole workgroup calls each function below together, and all its threads get the same result.

/// Runs `compute`, which gives an int32, in one thread. In a loop, a barrier must come between two calls.
Expr from_first_thread(const std::function<Expr()>& compute);

/// Numbers the workgroups from 0 in the order in which they come here. One that holds a ticket knows that those with
/// lower tickets have started.
Expr take_ticket(const Counter& counter);

/// Shares out jobs, so that faster workgroups take more. Each of `takers` workgroups starts with its own ticket
/// `first`, below `takers`, and draws the next while it works. `job_of` maps a ticket to an int32, or to -1 to stop.
void for_each_ticket(const Counter& counter, const Expr& first, const Expr& takers,
                     const std::function<Expr(const Expr& ticket)>& job_of,
                     const std::function<void(const Expr& job)>& work);

/// True in the last of `count` workgroups to come here. That one sees what the others stored before they came, so it
/// can combine their results in a fixed order. It also resets the counter. Needs `fences`; without them, combine the
/// results in a second launch.
Expr is_last_to_arrive(const Counter& counter, const Expr& count);

/// Counts this workgroup as finished, for `await_finished`. Both need `fences`.
void count_finished(const Counter& counter);
/// Whether `count` workgroups have finished within `patience` looks. If so, this one sees what they stored. If not, one
/// thread runs `give_up`, which can leave the work to a later launch.
Expr await_finished(const Counter& counter, const Expr& count, const Expr& patience,
                    const std::function<void()>& give_up);

}  // namespace warploom::kernel
