#pragma once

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

  /// Throws InvalidArgument on every rank unless all give the same lines, quoting the first that differs. A rank whose
  /// own arguments are bad passes the reason as `failure`, so that the others do not wait for it.
  void require_agreement(std::string_view op, std::string_view lines, std::string_view failure = {}) const;

 private:
  std::shared_ptr<World> world_;
};

/// The processes that mpirun started, or this one alone without it. Later calls give the same group.
Group init();

}  // namespace warploom::dist
