#include "ops/optim/array_set.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "runtime/view.hpp"
#include "warploom/copy.hpp"

namespace warploom::ops::optim {
namespace {

/// Members that will share an arena.
struct Lodging {
  std::vector<Member*> members;
  std::int64_t length = 0;
};

void allocate_arena(const Lodging& lodging, DType dtype, Streams wanted, std::vector<Array>& arenas) {
  const Device device = lodging.members.front()->param.device();
  auto arena = std::make_shared<Planes>();
  for (int plane = 0; plane < plane_count; ++plane) {
    if (!has(wanted, plane)) continue;
    const Array flat = fill(empty({lodging.length}, {.dtype = dtype, .device = device}), 0);
    (*arena)[plane] = flat;
    arenas.push_back(flat);
    for (Member* member : lodging.members) {
      const Array& param = member->param;
      member->planes[plane] = runtime::as_strided(flat, param.shape(), state_strides(param), member->offset);
    }
  }
  for (Member* member : lodging.members) member->arena = arena;
}

}  // namespace

Form Member::form(DType grad_dtype) const {
  Form form{.param_dtype = param.dtype(), .grad_dtype = grad_dtype, .stochastic = stochastic};
  for (int plane = 0; plane < plane_count; ++plane) {
    if (planes[plane].defined()) form.planes |= streams(plane);
  }
  return form;
}

Strides state_strides(const Array& param) {
  const Shape& shape = param.shape();
  if (param.is_contiguous()) return row_major_strides(shape);
  // Each stride is the product of the lengths of the axes that lie inside its own.
  const auto rank = [&](int axis) { return std::pair(std::abs(param.stride(axis)), -axis); };
  Strides strides = Strides::filled(shape.size(), 1);
  for (int outer = 0; outer < shape.size(); ++outer) {
    for (int inner = 0; inner < shape.size(); ++inner) {
      if (rank(inner) < rank(outer)) strides[outer] *= shape[inner];
    }
  }
  return strides;
}

bool lies_as(const Array& x, const Strides& strides) {
  const runtime::View& view = x.view();
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != strides[axis]) return view.size == 0;
  }
  return true;
}

std::vector<Array> allocate_planes(std::span<Member> members, std::span<const Streams> wanted) {
  constexpr std::int64_t alignment = 64;
  const std::int64_t arena_bytes =
      std::min(members.front().param.device().info().max_buffer_bytes, std::int64_t{1} << 30);
  std::vector<Array> arenas;
  std::map<std::pair<DType, Streams>, Lodging> open;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const DType dtype = compute_dtype(members[i].param.dtype());
    const std::int64_t length = round_up(std::max<std::int64_t>(members[i].param.size(), 1), alignment);
    Lodging& lodging = open[{dtype, wanted[i]}];
    if (!lodging.members.empty() && (lodging.length + length) * itemsize(dtype) > arena_bytes) {
      allocate_arena(lodging, dtype, wanted[i], arenas);
      lodging = {};
    }
    members[i].offset = lodging.length;
    lodging.members.push_back(&members[i]);
    lodging.length += length;
  }
  for (const auto& [kind, lodging] : open) allocate_arena(lodging, kind.first, kind.second, arenas);
  return arenas;
}

std::unique_ptr<ArraySet> ArraySet::create(std::vector<Member> members) {
  const bool pointers = members.front().param.device().info().capabilities.pointers;
  return pointers ? table_set(std::move(members)) : bound_set(std::move(members));
}

ArraySet::ArraySet(std::vector<Member> members) : members_(std::move(members)), presence_(members_.size(), '0') {
  for (const Member& member : members_) strides_.push_back(state_strides(member.param));
}

void ArraySet::set_addresses(std::span<const std::int64_t> /*addresses*/) {
  fail<Unsupported>("optim: arrays on {} have no addresses", device());
}

const std::vector<std::int32_t>& ArraySet::tile_starts(int tile) {
  if (const auto found = tile_starts_.find(tile); found != tile_starts_.end()) return found->second;
  std::vector<std::int32_t> starts{0};
  for (const Member& member : members_) {
    const std::int64_t end = starts.back() + std::max<std::int64_t>(1, ceil_div(member.param.size(), tile));
    require<Unsupported>(end < std::numeric_limits<std::int32_t>::max() / 2,
                         "optim: the parameters make over 2^30 tiles of {} elements; use several optimizers", tile);
    starts.push_back(static_cast<std::int32_t>(end));
  }
  return tile_starts_[tile] = std::move(starts);
}

}  // namespace warploom::ops::optim
