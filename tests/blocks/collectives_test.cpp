#include "warploom/kernel/collectives.hpp"

#include <gtest/gtest.h>

#include "warploom/kernel/language.hpp"

namespace warploom::kernel {
namespace {

constexpr int turns = 3;
constexpr const char* simulated_gpus[] = {"cpu", "cpu:wide64", "cpu:wide32", "cpu:narrow"};

struct TeamSpec {
  int threads = 256;
  int size = 1;
  int stride = 1;
  auto operator<=>(const TeamSpec&) const = default;
};

std::vector<int> scrambled(int count) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = (i * 7919 + 13) % 1009;
  return values;
}

void reduce_kernel(const TeamSpec& spec) {
  set_workgroup_size(spec.threads);
  const Buffer x = input("x", int32);
  const Buffer sums = output("sums", int32);
  const Buffer flags = output("flags", int32);
  for (auto turn : loop(0, turns)) {
    const Expr i = turn * spec.threads + local_id();
    const Expr value = x[i];
    const Exprs results = team_reduce({spec.size, spec.stride}, {value, value < 9},
                                      [](const Exprs& a, const Exprs& b) { return Exprs{a[0] + b[0], a[1] | b[1]}; });
    sums[i] = results[0];
    flags[i] = results[1];
  }
}

TEST(Collectives, EveryMemberGetsItsTeamsReduction) {
  const TeamSpec specs[] = {{256, 1, 1},  {256, 4, 1},  {256, 32, 1}, {256, 128, 1}, {256, 256, 1}, {256, 32, 8},
                            {256, 4, 64}, {256, 2, 16}, {192, 96, 1}, {210, 7, 3},   {210, 210, 1}};
  for (const Device device : simulated_gpus) {
    for (const TeamSpec& spec : specs) {
      const std::vector<int> values = scrambled(turns * spec.threads);
      const Array x = Array(std::span(values), device);
      const Array sums = empty_like(x);
      const Array flags = empty_like(x);
      Kernel("reduce", reduce_kernel).launch(device, spec, 1, {x, sums, flags});

      std::vector<int> expected_sums(values.size());
      std::vector<int> expected_flags(values.size());
      for (int i = 0; i < std::ssize(values); ++i) {
        const int first = i - i % (spec.size * spec.stride) + i % spec.stride;
        for (int member = 0; member < spec.size; ++member) {
          expected_sums[i] += values[first + member * spec.stride];
          expected_flags[i] |= values[first + member * spec.stride] < 9;
        }
      }
      SCOPED_TRACE(device.str() + ": " + to_string(Dims{spec.threads, spec.size, spec.stride}));
      EXPECT_EQ(sums.to_vector<int>(), expected_sums);
      EXPECT_EQ(flags.to_vector<int>(), expected_flags);
    }
  }
}

void scan_kernel(const TeamSpec& spec) {
  set_workgroup_size(spec.threads);
  const Buffer x = input("x", int32);
  const Buffer out = output("out", int32);
  // Associative but not commutative.
  const auto last_odd = [](const Expr& a, const Expr& b) { return select((b & 1) == 1, b, a); };
  for (auto turn : loop(0, turns)) {
    const Expr i = turn * spec.threads + local_id();
    const Scan sum = team_exclusive_scan(spec.size, x[i], 0, std::plus<>());
    out[i * 3] = sum.before;
    out[i * 3 + 1] = sum.total;
    out[i * 3 + 2] = team_exclusive_scan(spec.size, select((x[i] & 1) == 1, x[i], 0), 0, last_odd).before;
  }
}

TEST(Collectives, ScansGoInThreadOrder) {
  const TeamSpec specs[] = {{256, 1}, {256, 8}, {256, 64}, {256, 256}, {192, 96}, {210, 7}};
  for (const Device device : simulated_gpus) {
    for (const TeamSpec& spec : specs) {
      const std::vector<int> values = scrambled(turns * spec.threads);
      const Array out = empty({3 * std::ssize(values)}, {.dtype = int32, .device = device});
      Kernel("scan", scan_kernel).launch(device, spec, 1, {Array(std::span(values), device), out});

      std::vector<int> expected(3 * values.size());
      for (int first = 0; first < std::ssize(values); first += spec.size) {
        int sum = 0;
        int last_odd = 0;
        for (int i = first; i < first + spec.size; ++i) {
          expected[3 * i] = sum;
          expected[3 * i + 2] = last_odd;
          sum += values[i];
          if (values[i] % 2 == 1) last_odd = values[i];
        }
        for (int i = first; i < first + spec.size; ++i) expected[3 * i + 1] = sum;
      }
      EXPECT_EQ(out.to_vector<int>(), expected) << device.str() << ", teams of " << spec.size;
    }
  }
}

TEST(Collectives, ATeamMustDivideTheWorkgroup) {
  const Array x = empty({turns * 256}, {.dtype = int32, .device = "cpu"});
  EXPECT_THROW(Kernel("reduce", reduce_kernel).launch("cpu", {256, 48, 1}, 1, {x, empty_like(x), empty_like(x)}),
               InvalidArgument);
}

}  // namespace
}  // namespace warploom::kernel
