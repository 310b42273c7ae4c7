#include "warploom/kernel/handoff.hpp"

#include "warploom/kernel/language.hpp"

namespace warploom::kernel {
namespace {

/// Runs `draw` in one thread, and gives its result to all.
Expr drawn_once(const std::function<Expr()>& draw) {
  const Shared<int> ticket(1, {.name = "ticket"});
  barrier();
  when(local_id() == 0, [&] { ticket[0] = draw(); });
  barrier();
  return assume_uniform(ticket[0]);
}

}  // namespace

Expr take_ticket(const Buffer& counters, const Expr& index) {
  return drawn_once([&] { return counters.atomic(Atomic::add, index, 1); });
}

Expr is_last_to_arrive(const Buffer& counters, const Expr& index, const Expr& count) {
  // The barriers extend the one thread's fences to the whole workgroup.
  return drawn_once([&] {
           fence();
           const Expr ticket = counters.atomic(Atomic::add, index, 1);
           fence();
           when(ticket == count - 1, [&] { counters.atomic(Atomic::exchange, index, 0); });
           return ticket;
         }) == count - 1;
}

}  // namespace warploom::kernel
