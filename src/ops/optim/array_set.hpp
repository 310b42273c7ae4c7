#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "ops/optim/walk.hpp"

// The host's side of walking many arrays in few launches.
namespace warploom::ops::optim {

using Planes = std::array<Array, plane_count>;

/// A parameter and its state.
struct Member {
  Array param;
  /// Shaped as the parameter, with `state_strides`. Undefined where not kept.
  Planes planes{};
  int group = 0;
  bool stochastic = false;
  /// The flat arrays in which the planes lie, all at one offset. Only devices without pointers need to know.
  std::shared_ptr<const Planes> arena{};
  std::int64_t offset = 0;

  Form form(DType grad_dtype) const;
};

/// Without gaps, and in the parameter's memory order: kernels walk a parameter in this order.
Strides state_strides(const Array& param);
/// Whether x's elements lie as they would with these strides.
bool lies_as(const Array& x, const Strides& strides);

/// Gives each member the planes wanted for it, filled with zeros. Neighbours share arenas, which are returned.
std::vector<Array> allocate_planes(std::span<Member> members, std::span<const Streams> wanted);

/// In place of the address of a gradient that is left out.
inline constexpr std::int64_t no_gradient = -1;

class ArraySet {
 public:
  /// There is at least one member, and all are on one device.
  static std::unique_ptr<ArraySet> create(std::vector<Member> members);
  virtual ~ArraySet() = default;

  /// Starts a step. The gradients fit their members, and live until `finish`.
  virtual void set_gradients(std::span<const Array> grads) = 0;
  /// Starts a step whose gradients have their parameters' dtypes and lie as the state does. Needs `pointers`.
  virtual void set_addresses(std::span<const std::int64_t> addresses);
  /// Runs one pass. `launch` adds its own arguments after the tile's.
  using Launch = std::function<void(const WalkSpec& spec, std::int64_t workgroups, kernel::Arguments arguments)>;
  virtual void launch(const Sweep& sweep, const Launch& launch) = 0;
  /// Ends the step.
  virtual void finish() {}

  /// Whether a pass is a single launch, in which every tile runs, with a gradient or not.
  virtual bool is_table() const = 0;
  /// For each member, '1' if it has a gradient in this step and '0' if not.
  const std::string& presence() const { return presence_; }
  const std::vector<Member>& members() const { return members_; }
  Device device() const { return members_.front().param.device(); }

  /// The number of each member's first tile, then the count of all. An empty array has a tile, to count its steps.
  const std::vector<std::int32_t>& tile_starts(int tile);

 protected:
  explicit ArraySet(std::vector<Member> members);

  std::vector<Member> members_;
  /// Of each member's state.
  std::vector<Strides> strides_;
  std::string presence_;

 private:
  std::map<int, std::vector<std::int32_t>> tile_starts_;
};

std::unique_ptr<ArraySet> table_set(std::vector<Member> members);
std::unique_ptr<ArraySet> bound_set(std::vector<Member> members);

}  // namespace warploom::ops::optim
