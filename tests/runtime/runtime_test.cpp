#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "core/element.hpp"
#include "core/host/system.hpp"
#include "runtime/dependencies.hpp"
#include "runtime/disk_cache.hpp"
#include "scratch_folder.hpp"
#include "warploom/kernel/language.hpp"
#include "warploom/warploom.hpp"

namespace warploom {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Halves, EveryValueRoundTripsAndTiesGoToEven) {
  for (const DType dtype : {float16, bfloat16}) {
    for (int bits = 0; bits < 0x10000; ++bits) {
      const float value = half_value(bits, dtype);
      if (std::isnan(value)) continue;
      ASSERT_EQ(half_bits(value, dtype), bits);
      const double next = half_value(bits + 1, dtype);
      if (!std::isfinite(next)) continue;
      ASSERT_EQ(half_bits((value + next) / 2, dtype), bits + bits % 2);
    }
  }
  EXPECT_EQ(half_value(0x3c01, float16), 1 + 0x1p-10F);
  EXPECT_EQ(half_bits(65519, float16), 0x7bff);
  EXPECT_EQ(half_bits(65520, float16), 0x7c00);
}

TEST(Memory, FreedBuffersAreReusedAndChangingSizesStayBounded) {
  const Device device = offline_device("cuda:sm_86");
  const void* first = empty({1000}, {.device = device}).data_ptr();
  EXPECT_EQ(empty({999}, {.device = device}).data_ptr(), first);

  constexpr std::int64_t largest = std::int64_t{1} << 30;
  for (std::int64_t bytes = 1; bytes < largest; bytes += bytes / 20 + 1) empty({bytes}, {uint8, device});
  EXPECT_EQ(memory_stats(device).in_use, 0);
  EXPECT_LE(memory_stats(device).cached, 3 * largest);
  empty_cache(device);
  EXPECT_EQ(memory_stats(device).cached, 0);
}

TEST(Memory, ALoopKeepsItsBuffersWhateverWasCachedBefore) {
  const Device device = offline_device("cuda:sm_89");
  constexpr std::int64_t mib = 1 << 20;
  for (std::int64_t bytes = mib; bytes < 90 * mib; bytes += bytes / 20) empty({bytes}, {uint8, device});
  const auto addresses = [&] {
    std::vector<void*> taken;
    for (const std::int64_t size : {100, 120}) taken.push_back(empty({size * mib}, {uint8, device}).data_ptr());
    return taken;
  };
  addresses();
  EXPECT_EQ(addresses(), addresses());
}

TEST(Memory, ImpossibleSizesAreRefusedAndTheNextCallWorks) {
  EXPECT_THAT([] { empty({std::int64_t{1} << 40, std::int64_t{1} << 40}, {.device = "cpu"}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("overflows")));
  EXPECT_THAT([] { empty({std::int64_t{1} << 50}, {.device = "cpu"}); },
              ThrowsMessage<OutOfMemory>(HasSubstr("4503599627370496 bytes")));
  EXPECT_THAT(ones({2}, {.device = "cpu"}).to_vector<float>(), ElementsAre(1, 1));
}

TEST(Memory, BorrowedMemoryIsViewedInPlaceAndReleasedOnce) {
  float host[] = {0, 1, 2, 3};
  int released = 0;
  {
    const Array reversed =
        from_pointer(host + 3, {2}, float32, "cpu", {.strides = Strides{-2}, .deleter = [&] { ++released; }});
    EXPECT_THAT(reversed.to_vector<float>(), ElementsAre(3, 1));
    reversed.assign(9);
    EXPECT_EQ(released, 0);
  }
  EXPECT_THAT(host, ElementsAre(0, 9, 2, 9));
  EXPECT_EQ(released, 1);
  EXPECT_THAT([&] { from_pointer(host, {4}, float32, "cpu", {.read_only = true}).assign(0); },
              ThrowsMessage<InvalidArgument>(HasSubstr("read-only")));
}

TEST(Memory, SeparateBorrowsOfOneBufferAreKnownToOverlap) {
  std::vector<int> host(5000);
  for (int i = 0; i < 5000; ++i) host[i] = i;
  from_pointer(&host[1], {4999}, int32, "cpu").assign(from_pointer(host.data(), {4999}, int32, "cpu"));
  for (int i = 1; i < 5000; ++i) ASSERT_EQ(host[i], i - 1);
}

int traces = 0;

void store_kernel(const DType& dtype) {
  ++traces;
  kernel::set_workgroup_size(1);
  const kernel::Buffer out = kernel::output("out", dtype);
  out[0] = kernel::scalar("value", dtype);
}

TEST(Launch, TracesOnceForEachSpecAndChecksArguments) {
  const kernel::Kernel store("store", store_kernel);
  const Array out = empty({}, {int32, "cpu"});
  for (int value = 0; value < 3; ++value) store.launch("cpu", int32, 1, {out, value});
  EXPECT_EQ(traces, 1);

  const auto refused = [&](const kernel::Arguments& arguments, const char* message) {
    EXPECT_THAT([&] { store.launch("cpu", int32, 1, arguments); }, ThrowsMessage<InvalidArgument>(HasSubstr(message)));
  };
  refused({out}, "declares 2 parameters, but was given 1");
  refused({out, out}, "'value' takes a number, but was given an array");
  refused({out, std::int64_t{1} << 31}, "cannot hold 2147483648");
  refused({out.to("cpu:narrow"), 1}, "'out' is on cpu:narrow");
  EXPECT_EQ(out.item<int>(), 2);

  const Array z = empty({}, {complex64, "cpu"});
  store.launch("cpu", complex64, 1, {z, Scalar::complex(3, 4)});
  EXPECT_EQ(z.item().imag(), 4);
}

void maximum_kernel(const kernel::NoSpec& /*spec*/) {
  kernel::set_workgroup_size(1);
  kernel::output("greatest", int32).atomic(kernel::Atomic::max, 0, 0x3f800000);
}

TEST(Launch, RefusesAnArrayOfAnotherDtypeUnlessItsBitsAreMeant) {
  const auto launch = [](DType declared, DType given) {
    const Array out = zeros({16}, {given, "cpu:wide32"}).slice(0, 0, {}, 2);
    kernel::Kernel("store", store_kernel).launch(out.device(), declared, 1, {out, 1});
    return out.select(0, 0).item().real();
  };
  using Pairs = std::initializer_list<std::pair<DType, DType>>;
  for (const auto& pair : Pairs{{float32, float64},
                                {float32, int32},
                                {float32, float16},
                                {float16, bfloat16},
                                {int32, int64},
                                {int64, int32},
                                {int32, float32},
                                {complex64, complex128}}) {
    EXPECT_THAT([&] { launch(pair.first, pair.second); },
                ThrowsMessage<InvalidArgument>(HasSubstr("'out' is declared as")));
  }
  EXPECT_EQ(launch(float32, complex64), 1);
  EXPECT_EQ(launch(uint32, float32), 0x1p-149);
  EXPECT_EQ(launch(int16, float16), 0x1p-24);
  EXPECT_EQ(launch(int32, uint8), 1);

  const Array greatest = zeros({}, {float32, "cpu"});
  kernel::Kernel("maximum", maximum_kernel).launch("cpu", {}, 1, {greatest});
  EXPECT_EQ(greatest.item<float>(), 1);
}

TEST(Launch, NewShapesCompileABoundedNumberOfKernels) {
  const Device device = offline_device("cuda");
  const Plan plan = observe_plan([&] {
    for (int rows = 1; rows < 40; rows += 3) {
      for (int columns = 1; columns < 300; columns += 37)
        empty({rows, columns}, {.device = device}) + empty({columns}, {.device = device});
    }
  });
  std::set<std::string> sources;
  for (const PlannedLaunch& launch : plan.launches) sources.insert(launch.source);
  EXPECT_GT(plan.launches.size(), 100);
  EXPECT_LE(sources.size(), 6);
}

TEST(Plans, AForcedChoiceMustBeACandidate) {
  const Array x = empty({64, 64}, {.device = offline_device("cuda")});
  const auto variant = [&](const Array& source) { return observe_plan([&] { copy(source); }).choices.at(0).value; };
  EXPECT_EQ(variant(x.T()), "tiled");
  {
    const ForcedPlan forced(ForcedPlan::Choices{{"elementwise", "streaming"}});
    EXPECT_EQ(variant(x.T()), "streaming");
  }
  const ForcedPlan forced(ForcedPlan::Choices{{"elementwise", "tiled"}});
  EXPECT_THAT([&] { copy(x); }, ThrowsMessage<Unsupported>(HasSubstr("the candidates are streaming")));
}

TEST(Dependencies, ReadersOfOneArrayRunSideBySide) {
  using runtime::Footprint;
  const Footprint launches[] = {
      {{{0, 8, true}}}, {{{0, 8}, {8, 16, true}}}, {{{0, 8}, {16, 24, true}}}, {{{0, 4, true}}}};
  EXPECT_THAT(runtime::find_dependencies(launches),
              ElementsAre(ElementsAre(), ElementsAre(0), ElementsAre(0), ElementsAre(2, 1)));
}

TEST(Dependencies, EveryConflictKeepsItsOrder) {
  std::mt19937 random(1);
  std::vector<runtime::Footprint> launches(200);
  for (runtime::Footprint& launch : launches) {
    const std::uintptr_t place = random() % 40;
    launch = {{{place, place + 1, random() % 2 == 0}}, random() % 50 == 0};
  }
  const std::vector<std::vector<int>> direct = runtime::find_dependencies(launches);
  std::vector<std::set<int>> before(launches.size());
  for (int later = 0; later < std::ssize(launches); ++later) {
    for (const int earlier : direct[later]) {
      before[later].insert(earlier);
      before[later].insert(before[earlier].begin(), before[earlier].end());
    }
    for (int earlier = 0; earlier < later; ++earlier) {
      const auto &a = launches[earlier], &b = launches[later];
      const bool clash = a.ranges[0].begin == b.ranges[0].begin && (a.ranges[0].is_written || b.ranges[0].is_written);
      ASSERT_TRUE(!(clash || a.is_unknown || b.is_unknown) || before[later].contains(earlier))
          << earlier << " and " << later;
    }
  }
}

TEST(Registry, SuggestsTheNearestName) {
  EXPECT_THAT([] { registry::get("sofmax"); }, ThrowsMessage<KernelNotFound>(HasSubstr("did you mean 'softmax'")));
  EXPECT_EQ(registry::get("normal").name(), "random.normal");
}

TEST(Errors, ACompileErrorShowsTheLinesThatItsLogBlames) {
  const CompileError error("k", "kernel.cu(3): error: no such name", "one\ntwo\nthree\nfour\nfive\n");
  EXPECT_THAT(error.what(), AllOf(HasSubstr("no such name"), HasSubstr("     2 | two\n>    3 | three\n     4 | four\n"),
                                  testing::Not(HasSubstr("five"))));
}

class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    before_ = runtime::cache_directory();
    host::set_variable("WARPLOOM_CACHE_DIR", host::to_text(folder.path()));
  }
  void TearDown() override { host::set_variable("WARPLOOM_CACHE_DIR", before_.empty() ? "off" : before_); }
  std::string get(std::string_view first, std::string_view second) {
    return runtime::cached_binary({first, second}, [&] { return "built " + std::to_string(++builds_); });
  }
  ScratchFolder folder;
  std::filesystem::path kernels = folder.path() / "kernels";

 private:
  std::string before_;
  int builds_ = 0;
};

TEST_F(DiskCache, IsKeyedOnEveryPart) {
  EXPECT_EQ(get("ab", "c"), "built 1");
  EXPECT_EQ(get("a", "bc"), "built 2");
  EXPECT_EQ(get("ab", "c"), "built 1");
}

TEST_F(DiskCache, RebuildsADamagedEntry) {
  get("a", "b");
  const std::filesystem::path entry = *std::filesystem::directory_iterator(kernels);
  std::filesystem::resize_file(entry, std::filesystem::file_size(entry) - 1);
  EXPECT_EQ(get("a", "b"), "built 2");
  EXPECT_EQ(get("a", "b"), "built 2");
}

TEST_F(DiskCache, EvictsOnlyItsOwnEntries) {
  get("old", "entry");
  const std::filesystem::path own = *std::filesystem::directory_iterator(kernels);
  std::filesystem::last_write_time(own, std::filesystem::last_write_time(own) - std::chrono::hours(1));
  const std::filesystem::path foreign[] = {kernels / "weights.bin", kernels / std::string(32, 'a')};
  for (const std::filesystem::path& path : foreign) {
    std::ofstream(path) << "a user's";
    std::filesystem::resize_file(path, 600 << 20);  // past the limit, though it takes no room
  }
  for (int i = 0; i < 256; ++i) get("new", std::to_string(i));
  EXPECT_FALSE(std::filesystem::exists(own));
  for (const std::filesystem::path& path : foreign) EXPECT_TRUE(std::filesystem::exists(path));
}

TEST_F(DiskCache, AFolderThatCannotBeWrittenOnlyCostsTime) {
  std::ofstream(kernels) << "a file in the folder's place";
  EXPECT_EQ(get("a", "b"), "built 1");
  EXPECT_EQ(get("a", "b"), "built 2");
}

}  // namespace
}  // namespace warploom
