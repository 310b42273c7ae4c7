#include "ops/optim/walk.hpp"

#include <algorithm>

namespace warploom::ops::optim {
namespace {

using namespace kernel;
using Indices = std::array<Expr, stream_count>;

/// Neighbouring elements that one thread holds.
struct Run {
  Indices indices;
  std::vector<Element> elements;
};

/// Runs `access` on the stretch's slot, found by bisection. Only accesses are repeated for each slot, since compiling
/// whole loops for each takes drivers seconds.
void in_slot(const Expr& slot, std::span<const Buffers> slots, int first,
             const std::function<void(const Buffers&)>& access) {
  if (slots.size() == 1) return access(slots.front());
  const int half = static_cast<int>(slots.size()) / 2;
  when(slot < first + half, [&] { in_slot(slot, slots.first(half), first, access); }).otherwise([&] {
    in_slot(slot, slots.subspan(half), first + half, access);
  });
}

/// The streams whose buffer depends on the slot.
Streams slotted(const Stretch& stretch) { return stretch.slots.size() > 1 ? streams(param, grad) : 0; }

template <class Action>
void for_each_stream(Streams set, const Action& act) {
  for (int stream = 0; stream < stream_count; ++stream) {
    if (has(set, stream)) act(stream);
  }
}

Run load_run(const Sweep& sweep, const Form& form, const Stretch& stretch, const Indices& indices, const Expr& first,
             int width) {
  Run run{indices, std::vector<Element>(width)};
  const auto load = [&](const Buffers& buffers, int stream) {
    if (!has(stretch.unaligned, stream)) return buffers[stream].load_vector(indices[stream], width);
    Exprs values;
    for (int k = 0; k < width; ++k) values.push_back(buffers[stream].load(indices[stream] + k));
    return values;
  };
  const auto keep = [&](int stream, const Exprs& values) {
    for (int k = 0; k < width; ++k) run.elements[k][stream] = cast(widen(values[k]), form.state_dtype());
  };
  const Streams reads = sweep.touches(form) & sweep.reads;
  for_each_stream(reads & ~slotted(stretch), [&](int stream) { keep(stream, load(stretch.slots.front(), stream)); });
  if (const Streams picked = reads & slotted(stretch); picked != 0) {
    std::array<Vars, stream_count> loaded;
    for_each_stream(picked, [&](int stream) {
      loaded[stream] = make_vars(width, constant(0, compute_dtype(form.dtype(stream))), stream_name(stream));
    });
    in_slot(stretch.slot, stretch.slots, 0, [&](const Buffers& buffers) {
      for_each_stream(picked, [&](int stream) {
        const Exprs values = load(buffers, stream);
        for (int k = 0; k < width; ++k) loaded[stream][k] = widen(values[k]);
      });
    });
    for_each_stream(picked, [&](int stream) { keep(stream, read(loaded[stream])); });
  }
  for (int k = 0; k < width; ++k) run.elements[k].position = cast(stretch.position, uint32) + cast(first + k, uint32);
  return run;
}

void finish_run(const Sweep& sweep, const Form& form, const Stretch& stretch, Run& run, const Visitor& visit) {
  for (Element& element : run.elements) visit(element);
  for_each_stream(sweep.touches(form) & sweep.writes, [&](int stream) {
    Exprs values;
    for (const Element& element : run.elements) values.push_back(element[stream]);
    const std::span slots(stretch.slots.data(), has(slotted(stretch), stream) ? stretch.slots.size() : 1);
    in_slot(stretch.slot, slots, 0, [&](const Buffers& buffers) {
      if (!has(stretch.unaligned, stream)) return buffers[stream].store_vector(run.indices[stream], values);
      for (int k = 0; k < std::ssize(values); ++k) buffers[stream].store(run.indices[stream] + k, values[k]);
    });
  });
}

/// A run of `width` for each thread at a time, from `first` to `end`.
void walk_runs(const Sweep& sweep, const Form& form, const Stretch& stretch, const Expr& first, const Expr& end,
               int width, const Locate& locate, const Visitor& visit) {
  for (const Expr base : loop(first, end, sweep.threads * width, {.unroll = 1})) {
    const Expr i = base + local_id() * width;
    when(i < end, [&] {
      Run run = load_run(sweep, form, stretch, locate(i), i, width);
      finish_run(sweep, form, stretch, run, visit);
    });
  }
}

}  // namespace

DType Form::dtype(int stream) const {
  if (stream == param) return param_dtype;
  return stream == grad ? grad_dtype : state_dtype();
}

std::unique_ptr<Tile> Tile::declare(const WalkSpec& spec) {
  set_workgroup_size(spec.sweep.threads);
  return spec.slots == 0 ? table_tile(spec) : bound_tile(spec);
}

int vector_width(const DeviceInfo& device, const Form& form) {
  return std::max(1, device.vector_bytes / itemsize(form.state_dtype()));
}

std::string_view stream_name(int stream) {
  constexpr std::string_view names[] = {"first_moment", "second_moment", "extra_moment", "master", "param", "grad"};
  return names[stream];
}

void walk_singly(const Sweep& sweep, const Form& form, const Stretch& stretch, const Expr& first, const Locate& locate,
                 const Visitor& visit) {
  walk_runs(sweep, form, stretch, first, stretch.length, 1, locate, visit);
}

void walk_stretch(const Sweep& sweep, const Form& form, const Stretch& stretch, const Visitor& visit) {
  const auto locate = [&](const Expr& i) {
    Indices indices;
    for (int stream = 0; stream < stream_count; ++stream) {
      if (has(sweep.touches(form), stream)) indices[stream] = stretch.starts[stream] + i;
    }
    return indices;
  };
  const int width = vector_width(target(), form);
  const auto whole = [&](int multiple) { return select(stretch.aligned, stretch.length & -multiple, 0); };
  Expr done = constant(0, int32);
  if (width > 1 && sweep.unroll > 1) {
    const int round = sweep.threads * width * sweep.unroll;
    done = sweep.whole_only ? constant(sweep.tile, int32) : whole(round);
    for (const Expr base : loop(0, done, round, {.unroll = 1})) {
      std::vector<Run> runs;
      for (int k = 0; k < sweep.unroll; ++k) {
        const Expr i = base + (local_id() + k * sweep.threads) * width;
        runs.push_back(load_run(sweep, form, stretch, locate(i), i, width));
        for (int j = 0; j < width; ++j) runs.back().elements[j].lane = k * width + j;
      }
      for (Run& run : runs) finish_run(sweep, form, stretch, run, visit);
    }
  }
  if (sweep.whole_only) return;
  if (width > 1) {
    walk_runs(sweep, form, stretch, done, whole(width), width, locate, visit);
    done = whole(width);
  }
  walk_singly(sweep, form, stretch, done, locate, visit);
}

}  // namespace warploom::ops::optim
