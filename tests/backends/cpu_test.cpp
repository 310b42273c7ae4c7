#include <gmock/gmock.h>
#include <gtest/gtest.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>
#include <thread>

#include "backends/cpu/cpu.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom {
namespace {

using namespace kernel;
using testing::AllOf;
using testing::HasSubstr;

template <class T>
Array upload(const std::vector<T>& values, Device device = "cpu") {
  return Array(std::span(values), device);
}

template <class T>
std::vector<T> download(const Array& array) {
  std::vector<T> values(array.nbytes() / sizeof(T));
  array.copy_to_host(std::as_writable_bytes(std::span(values)));
  return values;
}

std::vector<int> count_up(int count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// Arithmetic. ---------------------------------------------------------------------------------------------------------

/// Every operation that has a vector form, on operands for which the IR defines its result.
Exprs operations_on(const Expr& a, const Expr& b, const Expr& c) {
  const DType dtype = a.dtype();
  Exprs results = {a + b,
                   a - b,
                   a * b,
                   -a,
                   a == b,
                   a != b,
                   a < b,
                   a <= b,
                   select(a < a * a, b, c),
                   intrinsic(Intrinsic::abs, a),
                   cast(a, float32),
                   cast(a, float64)};
  if (is_floating(dtype)) {
    const Expr small = select(intrinsic(Intrinsic::abs, a) < 2e9, a, 0);
    const Expr ordered = (a < b) | (b < a);
    results.insert(results.end(), {a / b, fma(a, b, c), select(ordered, min(a, b), 0), select(ordered, max(a, b), 0),
                                   cast(small, int32), cast(small, int64)});
    for (const Expr& beyond : {b < a, a < b}) results.push_back(select(intrinsic(Intrinsic::is_nan, a) | beyond, a, b));
    for (int k = 0; k <= static_cast<int>(Intrinsic::is_nan); ++k) results.push_back(intrinsic(Intrinsic(k), a));
  } else {
    const Expr count = cast(b & (8 * itemsize(dtype) - 1), uint32);
    const Expr divisor = select(b == 0, 7, b);
    results.insert(results.end(), {a / divisor, a % divisor, min(a, b), max(a, b), a & b, a | b, a ^ b, ~a, a << count,
                                   a >> count, cast(a, int32), cast(a, int64)});
  }
  for (const DType half : {float16, bfloat16}) {
    if (dtype == float32) results.push_back(unpack_half(pack_halves(a, b, half), 1, half));
    if (dtype == uint32) results.push_back(unpack_half(a, 0, half));
  }
  if (dtype == uint32) results.insert(results.end(), {multiply_high(a, b), count_leading_zeros(a)});
  return results;
}

struct ArithmeticSpec {
  DType dtype = float32;
  /// A bit for each operand that all threads share.
  int scalars = 0;
  auto operator<=>(const ArithmeticSpec&) const = default;
};
constexpr int trials = 384;
constexpr int most_results = 32;

/// Workgroup g gives trial g to one of its threads, and the neighbouring trials' operands to the others.
void arithmetic_kernel(const ArithmeticSpec& spec) {
  set_workgroup_size(128);
  const Buffer operands = input("operands", spec.dtype), out = output("out", int64);
  const Expr own = group_id() / 128 * 128 + local_id();
  const auto operand = [&](int k) {
    return operands.load(k * trials + ((spec.scalars >> k & 1) != 0 ? group_id() : own));
  };
  const Exprs results = operations_on(operand(0), operand(1), operand(2));
  when(own == group_id(), [&] {
    for (int k = 0; k < std::ssize(results); ++k) {
      const Expr& x = results[k];
      out[k * trials + own] =
          is_floating(x.dtype()) ? select(x != x, -1, bitcast(cast(x, float64), int64)) : cast(x, int64);
    }
  });
}

template <class T>
void compare_lanes_with_scalars() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> edges = {0, 1, 2, 3, 31, 65520, T(-1), T(-7), Limits::min(), Limits::max(), Limits::lowest()};
  if constexpr (std::is_floating_point_v<T>) {
    edges.insert(edges.end(), {-0.0, 0.5, -2.5, 0.1, 3e-8, 1.00390625, 8388609, Limits::denorm_min(),
                               Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()});
  } else {
    edges.insert(edges.end(), {0x7c00, 0x7e01, 0x12345678, 16777217, T(0x9e3779b97f4a7c15)});
  }
  std::mt19937 random(1);
  std::vector<T> operands(3 * trials);
  for (T& operand : operands) operand = edges[random() % edges.size()];

  const auto run = [&](int scalars) {
    const Array out = upload(std::vector<std::int64_t>(most_results * trials));
    Kernel("arithmetic", arithmetic_kernel).launch("cpu", {dtype_of<T>, scalars}, trials, {upload(operands), out});
    return download<std::int64_t>(out);
  };
  const auto expected = run(7);
  for (int scalars = 0; scalars < 7; ++scalars) {
    const auto actual = run(scalars);
    for (int k = 0; k < std::ssize(actual); ++k) {
      ASSERT_EQ(actual[k], expected[k]) << to_string(dtype_of<T>) << " operation " << k / trials << ", scalars "
                                        << scalars << ", of " << operands[k % trials] << " and "
                                        << operands[trials + k % trials];
    }
  }
}

TEST(CpuArithmetic, VectorsAgreeWithScalarsAtTheEdges) {
  compare_lanes_with_scalars<std::int32_t>();
  compare_lanes_with_scalars<std::uint32_t>();
  compare_lanes_with_scalars<std::int64_t>();
  compare_lanes_with_scalars<float>();
  compare_lanes_with_scalars<double>();
}

struct Trial {
  void (*trace)(const Buffer& x, const Buffer& out) = nullptr;
  int threads = 256;
  auto operator<=>(const Trial& other) const {
    return std::pair(reinterpret_cast<std::uintptr_t>(trace), threads) <=>
           std::pair(reinterpret_cast<std::uintptr_t>(other.trace), other.threads);
  }
};

void body_kernel(const Trial& body) {
  set_workgroup_size(body.threads);
  const Buffer x = input("x", int32);
  body.trace(x, output("out", int32));
}

/// Runs a kernel on x = 0, 1, 2, ..., with an element for each thread.
std::vector<int> run(Device device, const Trial& body, int workgroups = 1) {
  const int count = body.threads * workgroups;
  const Array out = upload(std::vector<int>(count), device);
  Kernel("trial", body_kernel).launch(device, body, workgroups, {upload(count_up(count), device), out});
  return download<int>(out);
}

void expect_each(const std::vector<int>& actual, int (*expected)(int)) {
  for (int k = 0; k < std::ssize(actual); ++k) ASSERT_EQ(actual[k], expected(k)) << "at " << k;
}

TEST(CpuArithmetic, DivisionNeverTraps) {
  const auto body = [](const Buffer& x, const Buffer& out) {
    const Expr lowest = x[0] + std::numeric_limits<int>::min(), divisor = x[local_id()] - 1;
    const Expr wide = (cast(lowest, int64) << 32) / cast(divisor, int64);
    out[local_id()] = select(divisor == 0, x[1] / x[0] + cast(wide, int32), lowest / divisor);
  };
  const std::vector<int> out = run("cpu", {body});
  EXPECT_EQ(out[0], std::numeric_limits<int>::min());
  EXPECT_EQ(out[3], -(1 << 30));
}

// Memory and lanes together. ------------------------------------------------------------------------------------------

TEST(CpuMemory, ALoadKeepsItsValueWhenTheMemoryChanges) {
  const auto body = [](const Buffer& x, const Buffer& out) {
    const Shared<int> tile(1024);
    tile[local_id()] = x[local_id()];
    barrier();
    const Expr own = tile[local_id()];
    barrier();
    tile[1023 - local_id()] = own;
    barrier();
    const Expr reversed = tile[local_id()];
    tile[local_id()] = 5;
    out[local_id()] = reversed + tile[local_id()];
  };
  for (const char* device : {"cpu", "cpu:wide32"})
    expect_each(run(device, {body, 1024}), [](int k) { return 1028 - k; });
}

TEST(CpuMemory, AnUnsignedClampCatchesNegativeIndices) {
  const auto body = [](const Buffer& x, const Buffer& out) {
    out[local_id()] = x[cast(min(cast(local_id() - 5, uint32), constant(100, uint32)), int32)];
  };
  expect_each(run("cpu", {body}), [](int k) { return k < 5 ? 100 : std::min(k - 5, 100); });
}

TEST(CpuMemory, LocalArraysPointersAndWideAccesses) {
  const auto body = [](const Buffer& x, const Buffer& out) {
    const Local<int> own(4);
    const Exprs four = x.load_vector(local_id() / 4 * 4, 4);
    for (auto k : loop(0, 4)) own[k] = 0;
    own.store_vector(0, four);
    const Buffer mine = buffer_at(out.address() + 4 * cast(local_id(), int64), int32);
    mine[0] = own[local_id() % 4];
  };
  for (const char* device : {"cpu", "cpu:wide64"}) expect_each(run(device, {body}), [](int k) { return k; });
}

TEST(CpuMemory, AtomicsCountEveryThreadOfEveryWorkgroup) {
  const auto body = [](const Buffer& x, const Buffer& out) {
    out.atomic(Atomic::add, 0, 1);
    out.atomic(Atomic::max, 1, x[global_id()]);
    out.atomic(Atomic::min, 2, -x[global_id()]);
  };
  const std::vector<int> out = run("cpu", {body, 1024}, 512);
  EXPECT_EQ(std::vector(out.begin(), out.begin() + 3), (std::vector{1 << 19, (1 << 19) - 1, 1 - (1 << 19)}));
}

TEST(CpuMemory, LargeOutputsBypassTheCachesAndStillArrive) {
  const auto body = [](const Buffer& x, const Buffer& out) { out[global_id()] = x[global_id()] + 1; };
  const std::vector<int> out = run("cpu", {body, 1024}, 4096);
  EXPECT_EQ(std::accumulate(out.begin(), out.end(), std::int64_t{0}), (std::int64_t{1} << 21) * ((1 << 22) + 1));
}

TEST(CpuMemory, AnAbsurdSizeIsOutOfMemory) {
  const auto driver = std::move(backends::cpu::discover().front());
  EXPECT_THROW(driver->allocate(std::int64_t{1} << 50), OutOfMemory);
  driver->release(driver->allocate(256));
}

TEST(CpuSimulator, SubgroupsHaveTheProfilesWidth) {
  const auto body = [](const Buffer& x, const Buffer& out) {
    const Expr own = x[local_id()];
    out[local_id()] = shuffle(own, 3) * 1000 + shuffle_xor(own, 5) + select(subgroup_any(own == 70), 500, 0);
  };
  expect_each(run("cpu:wide32", {body}),
              [](int k) { return (k / 32 * 32 + 3) * 1000 + (k ^ 5) + (k / 32 == 2) * 500; });
  expect_each(run("cpu:wide64", {body}),
              [](int k) { return (k / 64 * 64 + 3) * 1000 + (k ^ 5) + (k / 64 == 1) * 500; });
  EXPECT_THROW(backends::cpu::make_simulator("wide"), Unsupported);
}

// Checks. -------------------------------------------------------------------------------------------------------------

std::string fault_of(const Trial& body, Device device = "cpu:wide32") {
  try {
    run(device, body);
  } catch (const DeviceError& error) {
    return error.what();
  }
  return "no fault";
}

TEST(CpuChecks, NameTheKernelTheLineAndTheThread) {
  const int line = __LINE__ + 1;
  const auto body = [](const Buffer& x, const Buffer& out) { out[local_id()] = x[local_id() + 1]; };
  EXPECT_THAT(fault_of({body}), AllOf(HasSubstr("kernel trial"), HasSubstr("cpu_test.cpp:" + std::to_string(line)),
                                      HasSubstr("thread 255 of workgroup 0 reads x[256], out of range [0, 256)")));
}

TEST(CpuChecks, BoundEveryKindOfMemory) {
  using B = const Buffer&;
  EXPECT_THAT(fault_of({[](B, B out) { out[local_id() - 1] = 0; }}), HasSubstr("writes out[-1], out of range"));
  EXPECT_THAT(fault_of({[](B, B) { Shared<int>(8, {.name = "s"})[local_id()] = 0; }}), HasSubstr("s[8], out of range"));
  EXPECT_THAT(fault_of({[](B, B) { Local<int>(8, "own")[local_id()] = 0; }}), HasSubstr("own[8], out of range"));
  EXPECT_THAT(fault_of({[](B, B out) { buffer_at(out.address(), int32)[1 << 28] = 0; }}), HasSubstr("out of range"));
  EXPECT_THAT(fault_of({[](B x, B out) { out[0] = x.load_vector(2, 4)[0]; }}), HasSubstr("misaligned for 16 bytes"));
}

TEST(CpuChecks, FindMissingBarriers) {
  const auto early_read = [](const Buffer& x, const Buffer& out) {
    const Shared<int> tile(256);
    tile[local_id()] = x[local_id()];
    out[local_id()] = tile[local_id() ^ 1];
  };
  const auto early_write = [](const Buffer& x, const Buffer& out) {
    const Shared<int> tile(256);
    tile[local_id()] = x[local_id()];
    barrier();
    out[local_id()] = tile[255];
    when(local_id() == 255, [&] { tile[255] = 0; });
  };
  EXPECT_THAT(fault_of({early_read}), HasSubstr("in a race with thread 1, which writes it"));
  EXPECT_THAT(fault_of({early_write}), HasSubstr("in a race with thread 254, which reads it"));
}

TEST(CpuChecks, FindFalsePromisesAndLongLoops) {
  using B = const Buffer&;
  EXPECT_THAT(fault_of({[](B x, B out) { out[0] = assume_uniform(x[local_id()]); }}), HasSubstr("assume_uniform"));
  const auto long_loop = [](B x, B out) {
    for (auto k : loop(0, x[0] + 65536)) out[0] = k;
  };
  EXPECT_THAT(fault_of({long_loop, 1}, "cpu:narrow"), HasSubstr("more than the 65535 loop iterations"));
  EXPECT_EQ(fault_of({long_loop, 1}), "no fault");
}

TEST(CpuChecks, PoisonFreshSharedMemory) {
  const auto body = [](const Buffer&, const Buffer& out) {
    out[local_id()] = cast(intrinsic(Intrinsic::is_nan, Shared<float>(256)[local_id()]), int32);
  };
  expect_each(run("cpu:wide32", {body}), [](int) { return 1; });
}

// Threads. ------------------------------------------------------------------------------------------------------------

bool long_launch_is_right() {
  const auto body = [](const Buffer& x, const Buffer& out) {
    for (auto k : loop(0, 16)) out[global_id()] += x[global_id()] + k;
  };
  const std::vector<int> out = run("cpu", {body, 1024}, 16);
  return std::all_of(out.begin(), out.end(), [&](const int& sum) { return sum == 16 * (&sum - out.data()) + 120; });
}

TEST(CpuThreads, SeveralThreadsMayLaunchAtOnce) {
  std::vector<std::thread> threads;
  for (int k = 0; k < 4; ++k) {
    threads.emplace_back([] {
      for (int repeat = 0; repeat < 10; ++repeat) EXPECT_TRUE(long_launch_is_right());
    });
  }
  for (std::thread& thread : threads) thread.join();
}

#ifndef _WIN32
TEST(CpuThreads, AForkedChildCanLaunch) {
  ASSERT_TRUE(long_launch_is_right());
  const pid_t child = fork();
  if (child == 0) _exit(long_launch_is_right() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

}  // namespace
}  // namespace warploom
