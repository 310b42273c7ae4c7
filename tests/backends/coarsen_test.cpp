// A workgroup of 256 threads on a device that has fewer.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "warploom/creation.hpp"
#include "warploom/error.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom {
namespace {

using namespace kernel;

/// Values, variables and local memory that live across barriers, in a loop that is left from inside a branch.
void rotate(const int& threads) {
  set_workgroup_size(threads);
  const Buffer out = output("out", int32);
  const Shared<int> ring(threads);
  const Local<int> seen(4);
  const Expr id = local_id();
  const Expr square = id * id + group_id();
  const Var<int> held(id);
  for (const Expr turn : loop(0, 100)) {
    ring[id] = held;
    barrier();
    held = ring.load((id + 77) % threads);
    for (const Expr step : loop(0, 9)) {
      break_if(step == id % 5);
      held += step;
    }
    seen[turn & 3] = held;
    barrier();
    when(turn > 2, [&] { break_if(assume_uniform(turn + held * 0) == 5); });
  }
  out[global_id()] = seen.load(id & 3) * 1000 + square;
}

std::vector<int> rotated(Device device, int threads) {
  const Array out = zeros({2 * threads}, {.dtype = int32, .device = device});
  Kernel("rotate", rotate).launch(device, threads, 2, {out});
  return out.to_vector<int>();
}

TEST(Coarsening, GivesWhatTheWholeWorkgroupWould) {
  for (const int threads : {98, 128, 200, 256}) EXPECT_EQ(rotated("cpu:small", threads), rotated("cpu", threads));
}

TEST(Coarsening, RefusesWhatIsLargerThanTheDefaultOrDoesNotDivide) {
  for (const int threads : {512, 251}) {
    EXPECT_THAT([&] { rotated("cpu:small", threads); },
                testing::ThrowsMessage<Unsupported>(testing::HasSubstr("threads in a workgroup")));
  }
}

}  // namespace
}  // namespace warploom
