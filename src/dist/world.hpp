#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "dist/mpi.hpp"
#include "dist/nccl.hpp"

namespace warploom::dist {

/// The processes that a launcher started. Before any data moves they compare what each is about to do, so that a
/// mistake, or a rank that has exited, raises an error everywhere and leaves nobody waiting.
class World {
 public:
  /// Null if no launcher started this process.
  static std::shared_ptr<World> instance();

  const Mpi& mpi() const { return mpi_; }

  void require_agreement(std::string_view op, const std::function<std::string()>& describe);
  /// Agrees on the call, then runs `transfer`. `describe` also checks the arguments, and sets the device.
  void collective(std::string_view op, const std::function<std::string(OptionalDevice&)>& describe,
                  const std::function<void(Engine&)>& transfer);

 private:
  enum class Status : std::int64_t { ready, failed, exiting };
  struct Ballot {
    std::uint64_t hash = 0;
    Status status = Status::ready;
  };

  std::vector<Ballot> vote(Ballot own);
  std::string text_of(int rank, std::string own);
  bool prefers_nccl(Device device) const;
  void start_nccl(Device device);
  void stop_nccl();
  void wait_for_all_to_exit();
  void stop();

  std::recursive_mutex mutex_;
  Mpi mpi_;
  std::unique_ptr<Nccl> nccl_;
  bool nccl_tried_ = false;
  /// A transfer threw part of the way through, so the ranks are out of step.
  bool broken_ = false;
  bool all_exiting_ = false;
};

}  // namespace warploom::dist
