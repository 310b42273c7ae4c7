#include "warploom/search.hpp"

#include <gtest/gtest.h>

#include "warploom/copy.hpp"
#include "warploom/creation.hpp"
#include "warploom/views.hpp"

namespace warploom {
namespace {

/// Row i is the one number i.
Array number_line(std::int64_t rows) { return reshape(arange(rows, {float32, "cpu"}), {rows, 1}); }

TEST(StreamingSearch, RanksAllRowsSoFar) {
  const Array base = number_line(10);
  search::StreamingSearch search(full({1}, 5.75, {float32, "cpu"}), 3);
  search.feed(base.slice(0, 0, 2));
  EXPECT_THROW(search.result(), InvalidArgument);
  search.feed(base.slice(0, 2, 6));
  EXPECT_EQ(search.result().indices.to_vector<std::int64_t>(), (std::vector<std::int64_t>{5, 4, 3}));
  // A result is the caller's to overwrite.
  fill(search.result().indices, 0);

  EXPECT_THROW(search.feed(base.astype(float16)), InvalidArgument);
  search.feed(base.slice(0, 6));
  const auto [scores, indices] = search.result();
  EXPECT_EQ(indices.to_vector<std::int64_t>(), (std::vector<std::int64_t>{6, 5, 7}));
  EXPECT_EQ(scores.to_vector<float>(), (std::vector<float>{0.25, 0.75, 1.25}));
}

}  // namespace
}  // namespace warploom
