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

Run load_run(const Sweep& sweep, const Form& form, const Stretch& stretch, const Indices& indices, const Expr& first,
             int width) {
  Run run{indices, std::vector<Element>(width)};
  for (int stream = 0; stream < stream_count; ++stream) {
    if (!has(sweep.touches(form) & sweep.reads, stream)) continue;
    const Exprs values = stretch.buffers[stream].load_vector(indices[stream], width);
    for (int k = 0; k < width; ++k) run.elements[k][stream] = cast(widen(values[k]), form.state_dtype());
  }
  for (int k = 0; k < width; ++k) run.elements[k].position = cast(stretch.position, uint32) + cast(first + k, uint32);
  return run;
}

void finish_run(const Sweep& sweep, const Form& form, const Stretch& stretch, Run& run, const Visitor& visit) {
  for (Element& element : run.elements) visit(element);
  for (int stream = 0; stream < stream_count; ++stream) {
    if (!has(sweep.touches(form) & sweep.writes, stream)) continue;
    Exprs values;
    for (const Element& element : run.elements) values.push_back(element[stream]);
    stretch.buffers[stream].store_vector(run.indices[stream], values);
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

void walk_singly(const Sweep& sweep, const Form& form, const Stretch& stretch, const Expr& first,
                 const std::function<Indices(const Expr&)>& locate, const Visitor& visit) {
  for (const Expr base : loop(first, stretch.length, sweep.threads, {.unroll = 1})) {
    const Expr i = base + local_id();
    when(i < stretch.length, [&] {
      Run run = load_run(sweep, form, stretch, locate(i), i, 1);
      finish_run(sweep, form, stretch, run, visit);
    });
  }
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
  Expr vector_end = constant(0, int32);
  if (width > 1) {
    const int round = sweep.threads * width * sweep.unroll;
    vector_end = select(stretch.aligned, stretch.length & -round, 0);
    for (const Expr base : loop(0, vector_end, round, {.unroll = 1})) {
      std::vector<Run> runs;
      for (int k = 0; k < sweep.unroll; ++k) {
        const Expr i = base + (local_id() + k * sweep.threads) * width;
        runs.push_back(load_run(sweep, form, stretch, locate(i), i, width));
      }
      for (Run& run : runs) finish_run(sweep, form, stretch, run, visit);
    }
  }
  walk_singly(sweep, form, stretch, vector_end, locate, visit);
}

}  // namespace warploom::ops::optim
