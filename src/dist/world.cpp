#include "dist/world.hpp"

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "core/host/system.hpp"
#include "core/log.hpp"
#include "core/require.hpp"
#include "core/warning.hpp"
#include "runtime/choice.hpp"
#include "runtime/recording.hpp"

namespace warploom::dist {
namespace {

bool started_by_launcher() {
  if (!environment("OMPI_COMM_WORLD_SIZE").empty() || !environment("PMIX_RANK").empty()) return true;
  if (const std::string size = environment("PMI_SIZE"); !size.empty() && size != "1") return true;
  // As a world of one, each of these processes would train alone and say nothing.
  const auto refuse = [](const char* launcher, const std::string& size) {
    require<Unsupported>(size.empty() || size == "1", "dist.init: {} started these {} processes; use mpirun", launcher,
                         size);
  };
  refuse("srun without --mpi=pmix or --mpi=pmi2", environment("SLURM_STEP_NUM_TASKS"));
  if (!environment("TORCHELASTIC_RUN_ID").empty()) refuse("torchrun", environment("WORLD_SIZE"));
  return false;
}

/// FNV-1a, which unlike std::hash is the same in every build.
std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

/// The line of `text` in which it first differs from `other`.
std::string_view differing_line(std::string_view text, std::string_view other) {
  const std::size_t same = std::ranges::mismatch(text, other).in1 - text.begin();
  const std::size_t start = text.substr(0, same).rfind('\n') + 1;
  const std::string_view line = text.substr(start, text.find('\n', same) - start);
  return line.empty() ? "nothing more" : line;
}

/// Exit handlers run in reverse order, so this one precedes those of libraries that have already started.
template <void (World::*stop)()>
void call_at_exit(World* world) {
  static World* const target = world;
  static const std::int64_t process = host::process_id();
  std::atexit([] {
    if (host::process_id() != process) return;  // a forked child is no rank
    try {
      (target->*stop)();
    } catch (const Error& error) {
      warn_on_stderr(error.what());
    }
  });
}

}  // namespace

std::shared_ptr<World> World::instance() {
  // Never destroyed, as groups may outlive any order of static destructors.
  static World* const world = []() -> World* {
    if (!started_by_launcher()) return nullptr;
    auto* started = new World;
    call_at_exit<&World::stop>(started);
    return started;
  }();
  return {std::shared_ptr<World>(), world};
}

std::vector<World::Ballot> World::vote(Ballot own) {
  std::vector<Ballot> ballots(mpi_.size());
  ballots[mpi_.rank()] = own;
  mpi_.all_gather_bytes(std::as_writable_bytes(std::span(ballots)));
  return ballots;
}

std::string World::text_of(int rank, std::string own) {
  std::uint64_t length = own.size();
  mpi_.broadcast_bytes(std::as_writable_bytes(std::span(&length, 1)), rank);
  own.resize(length);
  mpi_.broadcast_bytes(std::as_writable_bytes(std::span(own)), rank);
  return own;
}

void World::require_agreement(std::string_view op, const std::function<std::string()>& describe) {
  const std::lock_guard lock(mutex_);
  require<DeviceError>(!broken_, "{}: an earlier transfer failed, and the ranks are out of step", op);
  std::string text;
  std::exception_ptr failure;
  try {
    runtime::refuse_while_recording("exchange data with other ranks");
    text = describe();
  } catch (const std::exception& error) {
    text = error.what();
    failure = std::current_exception();
  }
  const std::vector<Ballot> ballots = vote({hash_of(text), failure ? Status::failed : Status::ready});
  const auto first_rank = [&](const auto& matches) {
    return static_cast<int>(std::ranges::find_if(ballots, matches) - ballots.begin());
  };

  const int exiting = first_rank([](const Ballot& b) { return b.status == Status::exiting; });
  require<DeviceError>(exiting == mpi_.size(), "{}: rank {} has exited", op, exiting);
  if (const int failed = first_rank([](const Ballot& b) { return b.status == Status::failed; }); failed < mpi_.size()) {
    const std::string reason = text_of(failed, text);
    if (failure) std::rethrow_exception(failure);
    fail("{}: rank {} could not take part. {}", op, failed, reason);
  }
  if (const int odd = first_rank([&](const Ballot& b) { return b.hash != ballots[0].hash; }); odd < mpi_.size()) {
    const std::string first = text_of(0, text);
    const std::string other = text_of(odd, text);
    fail("{}: all ranks must make the same call, but rank 0 has {} and rank {} has {}", op,
         differing_line(first, other), odd, differing_line(other, first));
  }
}

void World::collective(std::string_view op, const std::function<std::string(OptionalDevice&)>& describe,
                       const std::function<void(Engine&)>& transfer) {
  const std::lock_guard lock(mutex_);
  OptionalDevice device;
  bool wants_nccl = false;
  require_agreement(op, [&] {
    const std::string text = describe(device);
    wants_nccl = device && prefers_nccl(*device);
    return fmt::format("{}\n{}arrays for {}", op, text, wants_nccl ? "NCCL" : "MPI");
  });
  if (wants_nccl && !nccl_tried_) start_nccl(*device);
  broken_ = true;
  transfer(wants_nccl && nccl_ ? static_cast<Engine&>(*nccl_) : mpi_);
  broken_ = false;
}

bool World::prefers_nccl(Device device) const {
  const bool available = device.backend() == "cuda" && (!nccl_tried_ || (nccl_ && nccl_->device() == device));
  return available && runtime::choose("dist.nccl", 1, {0, 1}) != 0;
}

void World::start_nccl(Device device) {
  nccl_tried_ = true;
  std::unique_ptr<Nccl> nccl;
  Nccl::Id id;
  try {
    require_agreement("dist", [&] {
      nccl = std::make_unique<Nccl>(device);
      if (mpi_.rank() == 0) id = nccl->make_id();
      return "NCCL loaded";
    });
    mpi_.broadcast_bytes(id.bytes, 0);
    require_agreement("dist", [&] {
      nccl->join(id, mpi_.rank(), mpi_.size());
      return "NCCL joined";
    });
  } catch (const Error& error) {
    if (mpi_.rank() == 0)
      warn(fmt::format("CUDA arrays will pass through the host and MPI, as NCCL did not start: {}", error.what()));
    return;
  }
  nccl_ = std::move(nccl);
  call_at_exit<&World::stop_nccl>(this);
}

void World::stop_nccl() {
  if (broken_) return;
  if (mpi_.is_running()) wait_for_all_to_exit();
  nccl_->leave();
}

/// Meanwhile it answers every call of the other ranks, which would otherwise wait for this one for ever.
void World::wait_for_all_to_exit() {
  const auto is_exiting = [](const Ballot& ballot) { return ballot.status == Status::exiting; };
  while (!all_exiting_) all_exiting_ = std::ranges::all_of(vote({.status = Status::exiting}), is_exiting);
}

// A process that ends without finalizing makes mpirun stop the job, which is right for a broken one.
void World::stop() {
  if (broken_ || !mpi_.is_running()) return;
  wait_for_all_to_exit();
  mpi_.finalize();
}

}  // namespace warploom::dist
