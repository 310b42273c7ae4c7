// Corners of the kernel language that the ops seldom reach, on every device present.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "warploom/creation.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom {
namespace {

using namespace kernel;
using testing::ElementsAre;

constexpr int threads = 64;

template <class Body>
void on_every_device(const Body& body) {
  for (const Device device : devices()) {
    SCOPED_TRACE(device.str());
    body(device);
  }
}

template <class T>
std::vector<T> run(Device device, void (*definition)(const NoSpec&), std::int64_t length) {
  const Array out = zeros({length}, {.dtype = dtype_of<T>, .device = device});
  Kernel("corner", definition).launch(device, {}, 1, {out});
  return out.to_vector<T>();
}

void atomics(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer out = output("out", int32);
  const Shared<std::uint32_t> flags(4);
  const Expr id = local_id();
  when(id == 0, [&] { flags.store_vector(0, Exprs{0, 0xffff, 7, 0}); });
  barrier();
  out.atomic(Atomic::add, 0, id);
  out.atomic(Atomic::min, 1, -id);
  out.atomic(Atomic::max, 2, id - 3);
  flags.atomic(Atomic::bit_or, 0, cast(id, uint32) << 1);
  flags.atomic(Atomic::bit_and, 1, ~cast(id, uint32));
  when(id == 5, [&] { out[3] = flags.atomic(Atomic::exchange, 2, 9); });
  barrier();
  when(id == 0, [&] { out.store_vector(4, flags.load_vector(0, 4)); });
}

void swaps(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer out = output("out", int32);
  // Exactly one thread finds the 0, and none finds a 7.
  when(out.compare_and_swap(0, 0, -5) == 0, [&] { out.atomic(Atomic::add, 1, 1); });
  out.atomic(Atomic::add, 3, out.compare_and_swap(2, 7, 9));
}

TEST(Dialects, CompareAndSwapStoresOnlyWhatWasExpected) {
  on_every_device([](Device device) { EXPECT_THAT(run<int>(device, swaps, 4), ElementsAre(-5, 1, 0, 0)); });
}

TEST(Dialects, AtomicsShareMemoryWithVectors) {
  on_every_device([](Device device) {
    EXPECT_THAT(run<int>(device, atomics, 8), ElementsAre(2016, -63, 60, 7, 126, 0xffc0, 9, 0));
  });
}

/// Stores of 1, 1, 2, 4, 8 and 16 bytes by different threads, read back by others after a barrier.
void every_width(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer out = output("out", int8);
  const auto for_each_run = [](int first_thread, const auto& body) {
    for (int first = 0, thread = first_thread; first < 32; first = std::max(1, 2 * first), ++thread) {
      when(local_id() == thread, [&] { body(first, std::max(1, first)); });
    }
  };
  for_each_run(0, [&](int first, int count) {
    Exprs values;
    for (int i = first; i < first + count; ++i) values.emplace_back(i - 16);
    out.store_vector(first, values);
  });
  barrier();
  for_each_run(40, [&](int first, int count) { out.store_vector(32 + first, out.load_vector(first, count)); });
}

TEST(Dialects, OneBufferTakesAccessesOfEveryWidth) {
  std::vector<std::int8_t> want(64);
  for (int i = 0; i < 64; ++i) want[i] = static_cast<std::int8_t>(i % 32 - 16);
  on_every_device([&](Device device) { EXPECT_EQ(run<std::int8_t>(device, every_width, 64), want); });
}

void long_integers(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer out = output("out", int64);
  const Shared<std::int64_t> passed(2 * threads);
  const Local<std::int64_t> own(4);
  const Expr id = cast(local_id(), int64);
  const std::int64_t start = (std::int64_t{1} << 32) - 2;
  for (const Expr i : loop(constant(start, int64), start + 4)) own[i - start] = i * id;
  passed.store_vector(2 * id, Exprs{own[id & 3], -id});
  barrier();
  out[id] = passed[2 * (id ^ 1)] + passed[2 * id + 1];
}

TEST(Dialects, Int64CountsLoopsAndIndexesEveryMemory) {
  std::vector<std::int64_t> want;
  for (std::int64_t id = 0; id < threads; ++id) want.push_back(((1LL << 32) - 2 + ((id ^ 1) & 3)) * (id ^ 1) - id);
  on_every_device([&](Device device) { EXPECT_EQ(run<std::int64_t>(device, long_integers, threads), want); });
}

void subgroups(const NoSpec& /*spec*/) {
  set_workgroup_size(threads);
  const Buffer out = output("out", int64);
  const Expr id = local_id();
  const Expr wide = cast(id, int64) * ((std::int64_t{1} << 32) + 1);
  out[id] = shuffle(wide, 2) + cast(shuffle_xor(cast(id, float32), 1), int64) + select(subgroup_any(id == 1), 1000, 0);
}

TEST(Dialects, SubgroupsHaveTheWidthThatIsReported) {
  on_every_device([](Device device) {
    const int width = device.info().subgroup_width;
    if (width == 0) return;
    std::vector<std::int64_t> want;
    for (int id = 0; id < threads; ++id) {
      want.push_back((id / width * width + 2) * ((1LL << 32) + 1) + (id ^ 1) + (id < width ? 1000 : 0));
    }
    EXPECT_EQ(run<std::int64_t>(device, subgroups, threads), want);
  });
}

/// WGSL refuses these as constant expressions, even in a branch that no thread takes.
void faults_not_reached(const NoSpec& /*spec*/) {
  set_workgroup_size(1);
  const Buffer out = output("out", int32);
  const Shared<int> tile(4);
  const Expr loaded = out[0];
  tile[0] = loaded - 7;
  when(loaded == 1, [&] { out[1] = tile[4] + out[-1] + loaded / 0; });
  out[2] = tile[0] % 4;
  out[3] = select(constant(3e38, float32) * 10 > cast(loaded, float32), 1, 0);
}

TEST(Dialects, ConstantsMayFaultWhereNothingRuns) {
  on_every_device(
      [](Device device) { EXPECT_THAT(run<int>(device, faults_not_reached, 4), ElementsAre(0, 0, -3, 1)); });
}

void rounding_error(const NoSpec& /*spec*/) {
  set_workgroup_size(1);
  const Buffer out = output("out", float32);
  const Expr x = out[0] + (1 + 0x1p-12);
  const Expr small = out[1] + 0x1p-30;
  out[2] = opaque(x * x) - (1 + 0x1p-11);
  out[3] = small - opaque(opaque(x + small) - x);
  // Two in a row must not undo each other.
  const Var product(opaque(x * x));
  out[4] = opaque(product) - (1 + 0x1p-11);
}

TEST(Dialects, OpaqueStopsContractionAndReassociation) {
  on_every_device(
      [](Device device) { EXPECT_THAT(run<float>(device, rounding_error, 5), ElementsAre(0, 0, 0, 0x1p-30F, 0)); });
}

}  // namespace
}  // namespace warploom
