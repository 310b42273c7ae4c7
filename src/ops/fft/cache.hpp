#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "ops/fft/plan.hpp"
#include "warploom/array.hpp"

// Each device keeps its plans and tables, and drops those longest unused once there are too many or they take too much
// of its memory. Any thread may call these.
namespace warploom::ops::fft {

std::vector<int> cached_split(Device device, const SplitRequest& request);
TilePlan cached_tile(Device device, const TileRequest& request);

enum class Table : std::uint8_t { tile, permutation, roots, chirp, chirp_spectrum };
/// `key` holds all that `make` depends on.
Array cached_table(Device device, Table table, std::vector<std::int64_t> key, const std::function<Array()>& make);

}  // namespace warploom::ops::fft
