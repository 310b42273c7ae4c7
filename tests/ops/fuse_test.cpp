#include "warploom/fuse.hpp"

#include <gtest/gtest.h>

#include "warploom/math.hpp"
#include "warploom/views.hpp"

namespace {

namespace wl = warploom;
using Floats = std::vector<float>;

wl::Array on_cpu(const Floats& values) { return wl::Array(std::span(values), "cpu"); }

TEST(Fuse, NumbersAreArgumentsOfOneTrace) {
  int traces = 0;
  const auto scaled = wl::fuse([&](auto x, auto factor) {
    ++traces;
    return wl::relu(x) * factor;
  });
  const wl::Array x = on_cpu({-1, 2});
  EXPECT_EQ(scaled(x, 2.0).to_vector<float>(), (Floats{0, 4}));
  scaled.into({x}, x, 3.0);
  EXPECT_EQ(x.to_vector<float>(), (Floats{0, 6}));
  EXPECT_EQ(traces, 1);
}

TEST(Fuse, SeveralResultsUnpack) {
  const auto both = wl::fuse([](auto x, auto y) { return std::tuple{x + y, x > y}; });
  const auto [sum, greater] = both(on_cpu({1, 5}), on_cpu({3}));
  EXPECT_EQ(sum.to_vector<float>(), (Floats{4, 8}));
  EXPECT_EQ(greater.to_vector<bool>(), (std::vector{false, true}));
}

TEST(Fuse, MayEndInAReduction) {
  const auto distance = wl::fuse([](auto x, auto y) { return wl::norm(x - y, {.axis = -1}); });
  const wl::Array points = wl::reshape(on_cpu({4, 5, 1, 3}), {2, 2});
  EXPECT_EQ(distance(points, on_cpu({1, 1})).to_vector<float>(), (Floats{5, 2}));
}

TEST(Fuse, UsesItsReductionsAndHasDerivatives) {
  const auto shares = wl::fuse([](auto x, auto w) { return x / wl::sum(x, {.axis = -1, .keepdims = true}) * w; });
  const wl::Array x = wl::reshape(on_cpu({1, 3, 4, 4}), {2, 2});
  const wl::Array w = on_cpu({4, 8});
  EXPECT_EQ(shares(x, w).to_vector<float>(), (Floats{1, 6, 2, 4}));
  const std::vector<wl::Array> gradients = shares.vjp({1}, x, w);
  EXPECT_EQ(gradients[0].to_vector<float>(), (Floats{-0.75, 0.25, -0.25, 0.25}));
  EXPECT_EQ(gradients[1].to_vector<float>(), (Floats{0.75, 1.25}));
  EXPECT_EQ(shares.jvp({std::nullopt, w}, x, w)[0].to_vector<float>(), (Floats{1, 6, 2, 4}));
}

TEST(Reduce, AxesAreOneSeveralOrAll) {
  const wl::Array x = wl::reshape(on_cpu({1, 2, 3, 4}), {2, 2});
  EXPECT_EQ(wl::sum(x, {.axis = 0}).to_vector<float>(), (Floats{4, 6}));
  EXPECT_EQ(wl::sum(x, {.axis = {0, 1}, .keepdims = true}).shape(), (wl::Shape{1, 1}));
  EXPECT_EQ(wl::max(x).item<float>(), 4);
}

}  // namespace
