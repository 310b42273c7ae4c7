#include "warploom/kernel/handoff.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "warploom/creation.hpp"
#include "warploom/kernel/collectives.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::kernel {
namespace {

constexpr int workgroups = 300;
constexpr int threads = 64;

void draw_tickets(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Expr ticket = take_ticket({output("counter", int32)});
  output("tickets", int32)[global_id()] = ticket;
}

TEST(Handoff, EachWorkgroupGetsItsOwnTicket) {
  for (const Device device : devices()) {
    const Array tickets = empty({workgroups * threads}, {int32, device});
    Kernel("draw_tickets", draw_tickets).launch(device, {}, workgroups, {zeros({1}, {int32, device}), tickets});
    std::vector<int> drawn = tickets.to_vector<int>();
    std::sort(drawn.begin(), drawn.end());
    for (int i = 0; i < workgroups * threads; ++i) ASSERT_EQ(drawn[i], i / threads) << device.str();
  }
}

void sum_in_one_launch(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer counter = output("counter", int32), parts = output("parts", int32), total = output("total", int32);
  parts[global_id()] = group_id() + scalar("more", int32);
  when(is_last_to_arrive({counter}, group_count()), [&] {
    Var<int> own = 0;
    for (auto i : loop(local_id(), group_count() * threads, threads)) own += parts[i];
    total[0] = workgroup_sum(own);
  });
}

TEST(Handoff, TheLastWorkgroupSeesEveryPartAndResetsTheCounter) {
  for (const Device device : devices()) {
    SCOPED_TRACE(device.str());
    const Array counter = zeros({1}, {int32, device}), parts = zeros({workgroups * threads}, {int32, device});
    const Array total = zeros({1}, {int32, device});
    const auto launch = [&](int more) {
      Kernel("sum", sum_in_one_launch).launch(device, {}, workgroups, {counter, parts, total, more});
    };
    if (!device.info().capabilities.fences) {
      EXPECT_THROW(launch(0), Unsupported);
      continue;
    }
    for (const int more : {1, 5}) {
      launch(more);
      EXPECT_EQ(total.item<int>(), threads * (workgroups * (workgroups - 1) / 2 + workgroups * more));
    }
  }
}

void share_out_jobs(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer counter = output("counter", int32), visits = output("visits", int32);
  const Expr jobs = scalar("jobs", int32);
  for_each_ticket(
      {counter}, group_id(), group_count(), [&](const Expr& ticket) { return select(ticket < jobs, ticket, -1); },
      [&](const Expr& job) { visits.atomic(Atomic::add, job, 1); });
}

TEST(Handoff, EachJobIsDoneOnceByAWholeWorkgroup) {
  for (const Device device : devices()) {
    for (const int jobs : {3, 500}) {
      const Array visits = zeros({jobs}, {int32, device});
      Kernel("share_out", share_out_jobs).launch(device, {}, 7, {zeros({1}, {int32, device}), visits, jobs});
      EXPECT_EQ(visits.to_vector<int>(), std::vector(jobs, threads)) << device.str();
    }
  }
}

/// The last workgroup waits for `awaited` of the others, and then adds up what all of them stored.
void sum_after_waiting(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer counters = output("counters", int32), parts = output("parts", int32), result = output("result", int32);
  const Expr awaited = scalar("awaited", int32), patience = scalar("patience", int32);
  // With tickets, the one that waits knows that the others have started.
  const Expr ticket = take_ticket({counters, 0});
  when(ticket < workgroups, [&] {
    parts[ticket * threads + local_id()] = ticket;
    count_finished({counters, 1});
  }).otherwise([&] {
    when(await_finished({counters, 1}, awaited, patience, [&] { Counter{result, 1}.draw(); }), [&] {
      for (auto i : loop(local_id(), workgroups * threads, threads)) result.atomic(Atomic::add, 0, parts[i]);
    });
  });
}

TEST(Handoff, AWaitSeesWhatWasStoredOrGivesUpOnce) {
  for (const Device device : devices()) {
    if (!device.info().capabilities.fences || device.info().max_loop_iterations != 0) continue;
    const auto sum_and_refusals = [&](int awaited, int patience) {
      const Array result = zeros({2}, {int32, device}), parts = zeros({workgroups * threads}, {int32, device});
      Kernel("sum_after_waiting", sum_after_waiting)
          .launch(device, {}, workgroups + 1, {zeros({2}, {int32, device}), parts, result, awaited, patience});
      return result.to_vector<int>();
    };
    SCOPED_TRACE(device.str());
    EXPECT_EQ(sum_and_refusals(workgroups, 1 << 30), (std::vector{threads * workgroups * (workgroups - 1) / 2, 0}));
    EXPECT_EQ(sum_and_refusals(workgroups + 1, 100), (std::vector{0, 1}));
  }
}

}  // namespace
}  // namespace warploom::kernel
