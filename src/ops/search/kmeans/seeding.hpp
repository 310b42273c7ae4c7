#pragma once

#include "warploom/kmeans.hpp"

// Choosing rows as centres. x is this rank's rows, in float32 or float64, and every rank gets the same result.
namespace warploom::ops::search {

/// Adds x up over the ranks, in place.
Array summed_over_ranks(const dist::Group& group, const Array& x);

/// k different rows, each as likely as any other.
Array random_centres(const Array& x, std::int64_t k, std::int64_t seed, const dist::Group& group);

/// Greedy k-means++ (Arthur and Vassilvitskii, 2007). For each centre, a few rows are drawn with chances in proportion
/// to their squared distances from the centres so far, and the one that lowers the inertia most is kept.
Array spread_centres(const Array& x, std::int64_t k, std::int64_t seed, const dist::Group& group);

}  // namespace warploom::ops::search
