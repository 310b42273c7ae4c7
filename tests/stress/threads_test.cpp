// Threads that share a device. `make sanitize` runs these under ThreadSanitizer.
#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <cmath>
#include <latch>
#include <thread>

#include "warploom/kernel/language.hpp"
#include "warploom/warploom.hpp"

namespace warploom {
namespace {

constexpr int thread_count = 8;

void together(const std::function<void(int)>& work) {
  std::latch start(thread_count);
  std::array<std::thread, thread_count> threads;
  for (int i = 0; i < thread_count; ++i) {
    threads.at(i) = std::thread([&, i] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(i));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void expect_all(const Array& x, float value) {
  EXPECT_THAT(x.astype(float32).to_vector<float>(), testing::Each(testing::FloatNear(value, 1e-4F * value)));
}

/// A call of each family on `x`, which is [12, 12] and filled with `v`.
std::vector<std::function<void()>> calls_on(const Array& x, float v) {
  static const auto shared_fused = fuse([](auto a) { return norm(a + a, {.axis = -1}); });
  const Device device = x.device();
  const Array image = reshape(x, {1, 4, 6, 6});
  return {
      [=] { expect_all(sqrt(x * x), v); },
      [=] { expect_all(sum(broadcast_to(x, {1024, 12, 12}) + x, {.axis = 0}), 2048 * v); },
      [=] { expect_all(random::uniform({50}, {.device = device}) < 1, 1); },
      [=] { expect_all(take(concat({x, x}), arange(200, {.device = device})), v); },
      [=] { expect_all(shared_fused(x), 2 * v * std::sqrt(12.0F)); },
      [=] { expect_all(softmax(x), 1.0F / 12); },
      [=] { expect_all(matmul(x, x), 12 * v * v); },
      [=] { expect_all(conv2d(image, reshape(x, {4, 4, 3, 3})), 36 * v * v); },
      [=] { expect_all(max_pool2d(image, 2), v); },
      [=] { expect_all(fft::irfft(fft::rfft(x)), v); },
      [=] { expect_all(topk(x, 3).values, v); },
      [=] { expect_all(search::knn(x, x + 1, 3, {.metric = "sqeuclidean"}).scores, 12); },
      [=] {
        const Array weights = copy(x);
        optim::SGD({weights}, {.lr = 0.5, .momentum = 0.9}).step({x});
        expect_all(weights, v / 2);
      },
      [=] {
        const auto constant = [](auto /*t*/, auto /*y*/, auto p) { return std::array{p[0]}; };
        expect_all(ode::solve(constant, x.slice(1, 0, 1), {0, 1}, {.params = x.slice(1, 0, 1)}).y, 2 * v);
      },
      [=] {
        Array result;
        capture([&] { result = x + x; })();
        expect_all(result, 2 * v);
      },
      [=] {
        warm([&] { cos(x); });
        expect_all(cos(x - v), 1);
      },
      [=] {
        const auto [out, lse] = attention_with_lse(image, image, image);
        expect_all(attention_backward(image, image, image, image, out, lse).dv, v);
      },
      [=] { expect_all(rope(x, zeros({12}, {.device = device})), v); },
      [=] { expect_all(rms_norm(x), 1); },
      [=] { expect_all(shared_fused.vjp({max(x, {.axis = 1})}, x)[0], 2 * v / std::sqrt(12.0F)); },
      [=] { expect_all(max(cumulative_sum(x, {.axis = 0})), 12 * v); },
      [=] { expect_all(unique_values(sort(x)), v); },
      [=] { expect_all(index_add(x, arange(12, {.device = device}), x), 2 * v); },
      [=] { expect_all(linalg::solve(2 * eye(12, {.device = device}), x), v / 2); },
      [=] { expect_all(quant::matmul(x, quant::quantize(x, "int8")), 12 * v * v); },
      [=] { expect_all(random::categorical(x, {.top_p = 0.5, .seed = 0}) < 12, 1); },
      [=] { expect_all(search::kmeans(x, 1).centres, v); },
      [=] {
        const Array weights = copy(x);
        optim::Muon({weights}, {.lr = 0.5, .weight_decay = 1}).step({x - x});
        expect_all(weights, v / 2);
      },
      [=] { empty_cache(device); },
  };
}

class Threads : public testing::TestWithParam<const char*> {};

TEST_P(Threads, RunEveryFamily) {
  together([&](int thread) {
    const auto value = static_cast<float>(thread + 1);
    const auto calls = calls_on(full({12, 12}, value, {.device = GetParam()}), value);
    // Pairs of threads meet at the same cold kernel, while other pairs launch theirs.
    for (std::size_t i = 0; i < calls.size(); ++i) calls[(i + std::size_t{4} * (thread / 2)) % calls.size()]();
  });
}

TEST_P(Threads, CompileAKernelOnceAndRetryOneThatFailed) {
  static std::atomic<int> traces;
  traces = 0;
  const kernel::Kernel fails_at_first(
      "fails_at_first", +[](const int& threads) {
        if (++traces == 1) throw Unsupported("not yet");
        kernel::set_workgroup_size(threads);
      });
  std::atomic<int> failures = 0;
  together([&](int /*thread*/) {
    try {
      fails_at_first.launch(GetParam(), 32, 1, {});
    } catch (const Unsupported&) {
      ++failures;
    }
  });
  EXPECT_EQ(traces, 2);
  EXPECT_EQ(failures, 1);
}

TEST_P(Threads, ShareAnIndex) {
  const Array row = ones({1, 8}, {.device = GetParam()});
  search::Index index(row, {.metric = "dot"});
  together([&](int /*thread*/) {
    index.add(row);
    expect_all(index.search(row, 2).scores, 8);
  });
  EXPECT_EQ(index.size(), thread_count + 1);
}

TEST_P(Threads, AddAndRemoveVariantsOfAnOpInUse) {
  const Array x = ones({5}, {.device = GetParam()});
  together([&](int thread) {
    const std::string name = "thread" + std::to_string(thread);
    registry::add_variant({.op = "square", .name = name, .run = [&](const auto&) { return registry::Results{x}; }});
    expect_all(square(x), 1);
    registry::remove_variant("square", name);
  });
}

TEST_P(Threads, ReleaseBorrowedMemoryOnce) {
  std::atomic<int> released = 0;
  std::array<float, 4> memory{1, 1, 1, 1};
  together([&](int /*thread*/) {
    expect_all(from_pointer(memory.data(), {4}, float32, GetParam(), {.deleter = [&] { ++released; }}) + 1, 2);
  });
  synchronize(GetParam());
  EXPECT_EQ(released, thread_count);
}

INSTANTIATE_TEST_SUITE_P(OnCpu, Threads, testing::Values("cpu", "cpu:wide32"));

}  // namespace
}  // namespace warploom
