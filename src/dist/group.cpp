#include <algorithm>
#include <map>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "dist/world.hpp"
#include "runtime/access.hpp"
#include "runtime/view.hpp"
#include "warploom/dist.hpp"

namespace warploom::dist {
namespace {

/// Arrays under the first size share buckets of up to the second, so that each does not pay a message's latency.
constexpr std::int64_t small_bytes = std::int64_t{1} << 20;
constexpr std::int64_t bucket_bytes = std::int64_t{32} << 20;

Reduction parse_reduction(std::string_view op) {
  constexpr std::string_view names[] = {"sum", "mean", "min", "max"};
  const auto* found = std::ranges::find(names, op);
  require(found != std::end(names), "all_reduce: op must be 'mean', 'sum', 'min' or 'max', but is '{}'", op);
  return static_cast<Reduction>(found - names);
}

void require_reducible(std::size_t index, DType dtype, Reduction reduction, std::string_view name) {
  const bool adds = reduction == Reduction::sum || reduction == Reduction::mean;
  const bool possible = reduction == Reduction::mean ? is_inexact(dtype) : (adds ? dtype != bool_ : !is_complex(dtype));
  require(possible && !is_float8(dtype), "all_reduce: array {} is {}, which has no '{}' in place", index, dtype, name);
}

/// Checks arrays that will be written in place, and lists them for the other ranks.
std::string describe_arrays(std::string_view op, const std::vector<Array>& arrays, OptionalDevice& device) {
  std::string text;
  std::map<std::pair<const void*, std::int64_t>, std::size_t> first_elements;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const Array& x = arrays[i];
    require(x.defined(), "{}: entry {} is not an array", op, i);
    device = device.value_or(x.device());
    require(x.device() == *device, "{}: the arrays must be on one device, but the first is on {} and array {} on {}",
            op, *device, i, x.device());
    require(!runtime::is_read_only(x) && !runtime::overlaps_itself(x), "{}: array {} is read-only or overlaps itself",
            op, i);
    runtime::note_read(x);
    runtime::note_write(x);
    if (x.size() > 0) {
      const bool has_address = device->info().capabilities.pointers;
      const auto [entry, fresh] = first_elements.try_emplace(
          {has_address ? x.data_ptr() : x.view().storage.get(), has_address ? 0 : x.view().offset}, i);
      require(fresh, "{}: arrays must not share memory, but {} and {} do", op, entry->second, i);
    }
    text += fmt::format("array {} as {} {}\n", i, x.dtype(), x.shape());
  }
  return text;
}

/// Arrays that travel as one message.
struct Bucket {
  DType dtype;
  std::vector<Array> arrays{};
  std::int64_t length = 0;

  /// Runs `transfer` on a contiguous array that holds them all, and copies the result back.
  void send(const std::function<void(const Array&)>& transfer) const {
    const Array& first = arrays.front();
    if (arrays.size() == 1 && first.dtype() == dtype && first.is_contiguous()) return transfer(first);
    const Array flat = empty({length}, {.dtype = dtype, .device = first.device()});
    std::vector<Array> places;
    std::int64_t offset = 0;
    for (const Array& x : arrays) {
      places.push_back(runtime::as_strided(flat, x.shape(), row_major_strides(x.shape()), offset));
      places.back().assign(x);
      offset += x.size();
    }
    transfer(flat);
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i].assign(places[i]);
  }
};

/// Depends only on shapes and dtypes, so every rank makes the same.
std::vector<Bucket> make_buckets(const std::vector<Array>& arrays, DType (*travels_as)(DType)) {
  std::vector<Bucket> buckets;
  std::map<DType, std::size_t> open;
  for (const Array& x : arrays) {
    if (x.size() == 0) continue;
    const DType dtype = travels_as(x.dtype());
    if (x.size() * itemsize(dtype) >= small_bytes) {
      buckets.push_back({dtype, {x}, x.size()});
      continue;
    }
    if (!open.contains(dtype) || (buckets[open[dtype]].length + x.size()) * itemsize(dtype) > bucket_bytes) {
      open[dtype] = buckets.size();
      buckets.push_back({dtype});
    }
    buckets[open[dtype]].arrays.push_back(x);
    buckets[open[dtype]].length += x.size();
  }
  return buckets;
}

/// Narrow numbers are summed wide, and rounded once.
DType reduced_as(DType dtype) { return dtype == bool_ ? int32 : compute_dtype(dtype); }

/// A contiguous array, with complex numbers as pairs of reals.
Array as_reals(const Array& x) {
  return is_complex(x.dtype()) ? runtime::reinterpret(x, real_dtype(x.dtype()), {2 * x.size()}, {1}) : x;
}

/// A process that is alone only checks its arguments.
void run_collective(World* world, std::string_view op, const std::function<std::string(OptionalDevice&)>& describe,
                    const std::function<void(Engine&)>& transfer) {
  if (world != nullptr && world->mpi().size() > 1) return world->collective(op, describe, transfer);
  OptionalDevice device;
  describe(device);
}

}  // namespace

Group init() { return Group(World::instance()); }

int Group::rank() const { return world_ ? world_->mpi().rank() : 0; }
int Group::size() const { return world_ ? world_->mpi().size() : 1; }
int Group::local_rank() const { return world_ ? world_->mpi().local_rank() : 0; }

void Group::all_reduce(const std::vector<Array>& arrays, const AllReduceOptions& options) const {
  Reduction reduction{};
  const auto describe = [&](OptionalDevice& device) {
    reduction = parse_reduction(options.op);
    const std::string text = describe_arrays("all_reduce", arrays, device);
    for (std::size_t i = 0; i < arrays.size(); ++i) require_reducible(i, arrays[i].dtype(), reduction, options.op);
    return fmt::format("op '{}'\n{} arrays\n{}", options.op, arrays.size(), text);
  };
  run_collective(world_.get(), "all_reduce", describe, [&](Engine& engine) {
    for (const Bucket& bucket : make_buckets(arrays, reduced_as)) {
      bucket.send([&](const Array& flat) { engine.all_reduce(as_reals(flat), reduction); });
    }
  });
}

void Group::broadcast(const std::vector<Array>& arrays, const BroadcastOptions& options) const {
  const int root = options.root;
  const auto describe = [&](OptionalDevice& device) {
    require(root >= 0 && root < size(), "broadcast: root must be one of the {} ranks, but is {}", size(), root);
    return fmt::format("root {}\n{} arrays\n{}", root, arrays.size(), describe_arrays("broadcast", arrays, device));
  };
  run_collective(world_.get(), "broadcast", describe, [&](Engine& engine) {
    for (const Bucket& bucket : make_buckets(arrays, [](DType dtype) { return dtype; })) {
      bucket.send([&](const Array& flat) { engine.broadcast(flat, root); });
    }
  });
}

Array Group::all_gather(const Array& x) const {
  Array result;
  Array own;
  const auto describe = [&](OptionalDevice& device) {
    require(x.defined(), "all_gather: x is not an array");
    require(x.ndim() < max_ndim, "all_gather: the result has one more axis than x, which already has {}", x.ndim());
    device = x.device();
    Shape shape = x.shape();
    shape.insert(0, size());
    result = empty(shape, {.dtype = x.dtype(), .device = device});
    own = result.select(0, rank());
    own.assign(x);
    return fmt::format("{} {}\n", x.dtype(), x.shape());
  };
  run_collective(world_.get(), "all_gather", describe, [&](Engine& engine) {
    if (x.size() > 0) engine.all_gather(own, result);
  });
  return result;
}

void Group::barrier() const {
  require_agreement("barrier", [] { return "barrier"; });
}

void Group::require_agreement(std::string_view op, const std::function<std::string()>& describe) const {
  if (size() == 1) return void(describe());
  world_->require_agreement(op, describe);
}

}  // namespace warploom::dist
