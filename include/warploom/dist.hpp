#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "warploom/array.hpp"

// Several processes working together, on MPI and, for CUDA arrays, NCCL.
namespace warploom::dist {

class World;

struct AllReduceOptions {
  /// "mean", "sum", "min" or "max".
  std::string op = "mean";
};

struct BroadcastOptions {
  int root = 0;
};

/// A cheap handle to the processes of one job. Every rank makes the same calls in the same order, on arrays of the same
/// shapes and dtypes. If they differ, or one rank's arguments are bad, every rank throws and no array changes.
class Group {
 public:
  /// This process alone.
  Group() = default;
  explicit Group(std::shared_ptr<World> world) : world_(std::move(world)) {}

  int rank() const;
  int size() const;
  /// This process's place among those on its machine, for picking a GPU.
  int local_rank() const;

  /// In place. Every rank ends with the same bits.
  void all_reduce(const std::vector<Array>& arrays, const AllReduceOptions& options = {}) const;
  /// In place.
  void broadcast(const std::vector<Array>& arrays, const BroadcastOptions& options = {}) const;
  /// Every rank's x, stacked along a new first axis.
  Array all_gather(const Array& x) const;
  /// Returns once every rank has called it.
  void barrier() const;

  /// Throws on every rank unless `describe` returns the same text on all, and quotes the first line that differs. If it
  /// throws on one rank, as for a bad argument, the others throw too instead of waiting.
  void require_agreement(std::string_view op, const std::function<std::string()>& describe) const;

 private:
  std::shared_ptr<World> world_;
};

/// The processes that mpirun started, or this one alone without it. Later calls give the same group.
Group init();

}  // namespace warploom::dist
