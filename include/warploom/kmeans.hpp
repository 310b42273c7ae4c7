#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "warploom/array.hpp"
#include "warploom/dist.hpp"

namespace warploom::search {

struct KmeansOptions {
  /// How the first centres are drawn from the rows: "k-means++" or "random".
  std::string init = "k-means++";
  /// [k, D]: the first centres, in place of `init`.
  Array centres{};
  /// At most. Each assigns the rows, and then averages them.
  int iterations = 25;
  /// It stops once the centres' squared moves add up to no more than this, times the columns' mean variance.
  double tolerance = 1e-4;
  std::int64_t seed = 0;
  /// Each rank passes its own rows and gets their labels. All get the same centres and inertia.
  dist::Group group{};
  /// Called after each iteration, with its number from 1 and the inertia of its assignment.
  std::function<void(int iteration, double inertia)> progress{};
};

struct Clusters {
  /// [k, D]: float32, or float64 if the rows are.
  Array centres;
  /// int64: each row's nearest centre.
  Array labels;
  /// The sum of the rows' squared distances to those centres.
  double inertia = 0;
};

/// Lloyd's algorithm on [N, D] rows. A cluster that falls empty takes the row that is farthest from its own centre.
/// The same seed gives the same bits on one device. It waits for the device.
Clusters kmeans(const Array& x, std::int64_t k, const KmeansOptions& options = {});

}  // namespace warploom::search
