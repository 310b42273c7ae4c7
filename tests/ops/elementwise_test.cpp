#include <gtest/gtest.h>

#include <vector>

#include "warploom/creation.hpp"
#include "warploom/elementwise.hpp"
#include "warploom/math.hpp"

namespace {

namespace wl = warploom;
using Floats = std::vector<float>;

wl::Array one_to_four() { return wl::arange(1, 5, {.dtype = wl::float32, .device = "cpu"}); }

TEST(Elementwise, OperatorsHavePythonsMeaning) {
  const wl::Array x = wl::arange(-2, 2, {.device = "cpu"});
  EXPECT_EQ((x / 2).to_vector<float>(), (Floats{-1, -0.5, 0, 0.5}));
  EXPECT_EQ((x % 3).to_vector<float>(), (Floats{1, 2, 0, 1}));
  EXPECT_EQ((1 - x * -x).to_vector<float>(), (Floats{5, 2, 1, 2}));
  EXPECT_EQ(((x < 0) | (x == 1)).to_vector<bool>(), (std::vector<bool>{true, true, false, true}));
}

TEST(Elementwise, CompoundOperatorsWriteThroughViews) {
  const wl::Array x = one_to_four();
  x.slice(0, 2) *= 10;
  x += 1;
  EXPECT_EQ(x.to_vector<float>(), (Floats{2, 3, 31, 41}));
  EXPECT_THROW(x.astype(wl::int32) /= 2, wl::InvalidArgument);
}

TEST(Elementwise, KeywordsAreOptionFields) {
  const wl::Array x = one_to_four();
  EXPECT_EQ(wl::clip(x, {.max = 3}).to_vector<float>(), (Floats{1, 2, 3, 3}));
  EXPECT_EQ(wl::clip(x, 2, 3).to_vector<float>(), (Floats{2, 2, 3, 3}));
  EXPECT_EQ(wl::gelu(x * 60, {.approximate = "tanh"}).to_vector<float>(), (Floats{60, 120, 180, 240}));
}

TEST(Elementwise, OpsAndActivationsAreFoundByName) {
  EXPECT_TRUE(wl::is_elementwise("gelu"));
  EXPECT_FALSE(wl::is_elementwise("softmax"));
  EXPECT_THROW(wl::elementwise("softmax", {one_to_four()}), wl::KernelNotFound);
  EXPECT_THROW(wl::elementwise("add", {one_to_four()}), wl::InvalidArgument);
  EXPECT_EQ(wl::to_string(wl::parse_activation("gemm", "silu")), "swish");
  EXPECT_THROW(wl::parse_activation("gemm", "elu"), wl::InvalidArgument);
}

}  // namespace
