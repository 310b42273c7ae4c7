#pragma once

#include <memory>
#include <span>

#include "dist/engine.hpp"

namespace warploom::dist {

/// MPI, loaded at run time, on a communicator of our own. Arrays that are not in host memory pass through it.
class Mpi final : public Engine {
 public:
  /// Starts MPI unless the program has. Throws Unsupported if the library is absent.
  Mpi();
  ~Mpi() override;

  int rank() const { return rank_; }
  int size() const { return size_; }
  int local_rank() const { return local_rank_; }
  /// False once anyone has finalized it.
  bool is_running() const;
  /// Leaves that to the program, if the program started MPI.
  void finalize();

  void all_reduce(const Array& x, Reduction reduction) override;
  void broadcast(const Array& x, int root) override;
  void all_gather(const Array& x, const Array& result) override;

  void broadcast_bytes(std::span<std::byte> bytes, int root);
  /// This rank's part is already in its place.
  void all_gather_bytes(std::span<std::byte> all);

 private:
  struct Api;
  std::unique_ptr<Api> api_;
  void* communicator_ = nullptr;
  bool started_here_ = false;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
};

}  // namespace warploom::dist
