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
  const Expr ticket = take_ticket(output("counter", int32));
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
  when(is_last_to_arrive(counter, 0, group_count()), [&] {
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

}  // namespace
}  // namespace warploom::kernel
