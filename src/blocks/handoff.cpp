#include "warploom/kernel/handoff.hpp"

#include "warploom/kernel/language.hpp"
#include "warploom/kernel/native.hpp"

// Barriers extend the first thread's fences to the whole workgroup.
namespace warploom::kernel {
namespace {

// Before sm_70, no access orders others by itself.
constexpr const char* releasing_add = R"(#if __CUDA_ARCH__ >= 700
red.release.gpu.global.add.s32 [%0], 1;
#else
membar.gl; red.global.add.s32 [%0], 1;
#endif)";
constexpr const char* acquiring_load = R"(#if __CUDA_ARCH__ >= 700
ld.acquire.gpu.global.s32 %0, [%1];
#else
ld.volatile.global.s32 %0, [%1]; membar.gl;
#endif)";
// It takes no shared memory, of which one word more can cost a tuned kernel a resident workgroup or part of its cache.
constexpr const char* barrier_any =
    "{ .reg .pred p; setp.ne.s32 p, %1, 0; bar.red.or.pred p, 0, p; selp.s32 %0, 1, 0, p; }";

Expr address_of(const Counter& counter) { return counter.buffer.address() + cast(counter.index, int64) * 4; }

Expr acquire(const Counter& counter) {
  if (target().capabilities.inline_ptx)
    return native({.text = acquiring_load, .results = {int32}, .inputs = {address_of(counter)}})[0];
  const Expr seen = counter.peek();
  fence();
  return seen;
}

}  // namespace

Expr Counter::draw() const { return buffer.atomic(Atomic::add, index, 1); }
Expr Counter::peek() const { return buffer.atomic(Atomic::add, index, 0); }
Expr Counter::reset() const { return buffer.atomic(Atomic::exchange, index, 0); }

void Counter::when_last(const Expr& ticket, const Expr& count, const std::function<void()>& body) const {
  when(ticket == count - 1, [&] {
    reset();
    body();
  });
}

void Counter::arrive(const Expr& count, const std::function<void()>& body) const {
  fence();
  when_last(draw(), count, [&] {
    fence();
    body();
  });
}

Expr from_first_thread(const std::function<Expr()>& compute) {
  const Shared<int> result(1, {.name = "from_first"});
  when(local_id() == 0, [&] { result[0] = compute(); });
  barrier();
  return result.load(0);
}

Expr take_ticket(const Counter& counter) {
  barrier();
  return assume_uniform(from_first_thread([&] { return counter.draw(); }));
}

void for_each_ticket(const Counter& counter, const Expr& first, const Expr& takers,
                     const std::function<Expr(const Expr&)>& job_of, const std::function<void(const Expr&)>& work) {
  // Two places take turns, so that one barrier is enough.
  const Shared<int> next(2, {.name = "next"});
  const Var<int> turn(0, "turn");
  const Var<int> job(job_of(first), "job");
  loop_while([&] { return job >= 0; },
             [&] {
               const Var<int> ticket(0, "ticket");
               when(local_id() == 0, [&] { ticket = counter.draw(); });
               work(job);
               when(local_id() == 0, [&] { next[turn] = job_of(ticket + takers); });
               barrier();
               job = assume_uniform(next.load(turn));
               turn = turn ^ 1;
             });
}

Expr is_last_to_arrive(const Counter& counter, const Expr& count) {
  barrier();
  return assume_uniform(from_first_thread([&] {
           const Var<int> is_last(0, "is_last");
           counter.arrive(count, [&] { is_last = 1; });
           return is_last.get();
         })) != 0;
}

void count_finished(const Counter& counter) {
  barrier();
  when(local_id() == 0, [&] {
    if (target().capabilities.inline_ptx) {
      native({.text = releasing_add, .inputs = {address_of(counter)}});
    } else {
      fence();
      counter.draw();
    }
  });
}

Expr await_finished(const Counter& counter, const Expr& count, const Expr& patience,
                    const std::function<void()>& give_up) {
  const auto watch = [&] {
    const Var<int> seen(0, "seen");
    for ([[maybe_unused]] const Expr look : loop(0, patience, 1, {.unroll = 1})) {
      seen = acquire(counter);
      break_if(seen >= count);
    }
    when(seen < count, give_up);
    return cast(seen >= count, int32);
  };
  if (!target().capabilities.inline_ptx) {
    // In a loop, the last result may not have been read yet.
    barrier();
    return assume_uniform(from_first_thread(watch)) != 0;
  }
  const Var<int> reached(0, "reached");
  when(local_id() == 0, [&] { reached = watch(); });
  return assume_uniform(native({.text = barrier_any, .results = {int32}, .inputs = {reached}})[0]) != 0;
}

}  // namespace warploom::kernel
