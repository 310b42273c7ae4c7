// A program written against release 0.1 may have functions of its own, with names that the library has taken since.
#include <gtest/gtest.h>

#include "warploom/warploom.hpp"

namespace {

using warploom::Array;

int attention(const Array& /*q*/, const Array& /*k*/, const Array& /*v*/) { return 1; }
int layer_norm(const Array& /*x*/) { return 2; }
int sort(const Array& /*x*/) { return 3; }
int cumulative_sum(const Array& /*x*/) { return 4; }
int tril(const Array& /*x*/) { return 5; }
int nonzero(const Array& /*x*/) { return 6; }
int prod(const Array& /*x*/) { return 7; }
int asinh(const Array& /*x*/) { return 8; }

TEST(Release, AProgramsOwnFunctionsAreStillTheOnesThatItCalls) {
  const Array x(std::vector<int>{2, 1}, warploom::Device("cpu"));
  EXPECT_EQ((std::vector{attention(x, x, x), layer_norm(x), sort(x), cumulative_sum(x), tril(x), nonzero(x), prod(x),
                         asinh(x)}),
            (std::vector{1, 2, 3, 4, 5, 6, 7, 8}));
  EXPECT_EQ(warploom::sort(x).to_vector<int>(), (std::vector{1, 2}));
}

}  // namespace
