// The elementwise kernel for every layout but a transposition: threads walk the output in memory order.
#include <algorithm>

#include "core/shape.hpp"
#include "ops/elementwise/map_plan.hpp"
#include "runtime/choice.hpp"
#include "runtime/context.hpp"
#include "runtime/view.hpp"
#include "warploom/kernel/language.hpp"

namespace warploom::ops {
namespace {

using namespace kernel;

/// How one array's elements lie under a thread's run of positions.
enum class Walk : std::uint8_t {
  flat,            ///< offset = position, and the run is one access
  flat_unaligned,  ///< offset = position
  single,          ///< one element for all positions
  // The rest need the Indexer.
  row,         ///< the run is one access
  row_single,  ///< one element for the run
  scattered,   ///< an offset for each element
};

bool is_indexed(Walk walk) { return walk >= Walk::row; }

struct StreamingSpec {
  Function function;
  std::vector<DType> dtypes;
  std::vector<Walk> walks;
  DType index_dtype = int32;
  int rank_class = 1;
  int threads = 256;
  int width = 1;
  int unroll = 1;
  auto operator<=>(const StreamingSpec&) const = default;

  Tiling tiling() const { return {threads, threads * width * unroll}; }
};

class StreamingKernel {
 public:
  explicit StreamingKernel(const StreamingSpec& spec)
      : spec_(spec),
        operands_(spec.function, spec.dtypes),
        length_(scalar("length", spec.index_dtype)),
        whole_tiles_(scalar("whole_tiles", int32)) {
    if (const auto indexed = std::count_if(spec.walks.begin(), spec.walks.end(), is_indexed); indexed > 0) {
      indexer_.emplace("array", spec.rank_class, static_cast<int>(indexed), spec.index_dtype);
    }
  }

  void trace() {
    set_workgroup_size(spec_.threads);
    if (is_long(spec_.function)) {
      const Expr position = global_id(spec_.index_dtype);
      when(position < length_, [&] { apply({position}, 1); });
      return;
    }
    const Expr group = group_id();
    const int step = spec_.threads * spec_.width;
    const auto index = [&](const Expr& x) { return cast(x, spec_.index_dtype); };

    when(group < whole_tiles_, [&] {
      const Expr first = index(group) * (step * spec_.unroll) + local_id() * spec_.width;
      Exprs starts;
      for (int i = 0; i < spec_.unroll; ++i) starts.push_back(first + i * step);
      apply(starts, spec_.width);
    }).otherwise([&] {
      comment("What is left after the whole tiles: one element for each thread.");
      const Expr position =
          index(whole_tiles_) * (step * spec_.unroll) + (group - whole_tiles_) * spec_.threads + local_id();
      when(position < length_, [&] { apply({position}, 1); });
    });
  }

 private:
  Expr offset(int array, const Expr& position) const {
    const Walk walk = spec_.walks[array];
    if (!is_indexed(walk)) return walk == Walk::single ? Expr(0) : position;
    return indexer_->offsets(position)[std::count_if(spec_.walks.begin(), spec_.walks.begin() + array, is_indexed)];
  }

  bool is_one_access(int array) const { return spec_.walks[array] == Walk::flat || spec_.walks[array] == Walk::row; }

  Exprs load(int array, const Expr& start, int width) const {
    const Buffer& buffer = operands_.buffer(array);
    if (is_one_access(array)) return buffer.load_vector(offset(array, start), width);
    const bool is_single = spec_.walks[array] == Walk::single || spec_.walks[array] == Walk::row_single;
    Exprs elements;
    for (int i = 0; i < width; ++i)
      elements.push_back(is_single && i > 0 ? elements[0] : buffer.load(offset(array, start + i)));
    return elements;
  }

  void store(int array, const Expr& start, const Exprs& elements) const {
    const Buffer& buffer = operands_.buffer(array);
    if (is_one_access(array)) return buffer.store_vector(offset(array, start), elements);
    for (std::size_t i = 0; i < elements.size(); ++i) buffer[offset(array, start + i)] = elements[i];
  }

  /// Loads every run before it computes the first, so that the loads overlap.
  void apply(const Exprs& starts, int width) const {
    const int arrays = static_cast<int>(spec_.walks.size());
    std::vector<std::vector<Exprs>> runs(starts.size(), std::vector<Exprs>(arrays));
    for (std::size_t run = 0; run < starts.size(); ++run) {
      for (int array = operands_.output_count(); array < arrays; ++array)
        runs[run][array] = load(array, starts[run], width);
    }
    for (std::size_t run = 0; run < starts.size(); ++run) {
      operands_.compute(runs[run], width);
      for (int array = 0; array < operands_.output_count(); ++array) store(array, starts[run], runs[run][array]);
    }
  }

  const StreamingSpec& spec_;
  MapOperands operands_;
  Expr length_, whole_tiles_;
  std::optional<Indexer> indexer_;
};

void streaming_kernel(const StreamingSpec& spec) { StreamingKernel(spec).trace(); }

Walk classify(const MapProblem& problem, int array, int width) {
  const Strides& strides = problem.layout.strides[array];
  if (is_still(strides)) return Walk::single;
  if (strides == row_major_strides(problem.layout.shape)) {
    const Array& x = problem.arrays[array];
    return width == 1 || runtime::alignment(x) >= std::min(16, width * itemsize(x.dtype())) ? Walk::flat
                                                                                            : Walk::flat_unaligned;
  }
  if (problem.layout.shape.back() % width != 0) return Walk::scattered;
  if (strides.back() == 0) return Walk::row_single;
  return allows_vectors(problem, array, problem.layout.shape.size() - 1, width) ? Walk::row : Walk::scattered;
}

void choose_tile(StreamingSpec& spec, const DeviceInfo& device) {
  if (device.vector_bytes == 0) {
    // The interpreter pays for each instruction of each workgroup.
    spec.threads = std::min(device.max_workgroup_size, 1024);
    return;
  }
  if (is_long(spec.function)) {
    spec.width = 1;
    return;
  }
  // On an H100, one 16-byte access for each thread and array is fastest (3,014 GB/s, against 2,977 with four), so only
  // narrower runs are unrolled.
  int widest_run = 1;
  for (const DType dtype : spec.dtypes) widest_run = std::max(widest_run, itemsize(dtype) * spec.width);
  const int unroll = device.is_gpu ? std::clamp(device.vector_bytes / widest_run, 1, 8) : 1;
  spec.threads = device.max_workgroup_size >= 512 ? runtime::choose("elementwise.threads", 512, {128, 256, 512})
                                                  : runtime::choose("elementwise.threads", 256, {128, 256});
  spec.unroll = runtime::choose("elementwise.unroll", unroll, {1, 2, 4, 8});
}

}  // namespace

DenseKernel dense_kernel(std::string_view op, Device device, const Function& function,
                         const std::vector<DType>& dtypes) {
  StreamingSpec spec{.function = function,
                     .dtypes = dtypes,
                     .walks = std::vector(dtypes.size(), Walk::flat),
                     .width = preferred_width(device.info(), dtypes)};
  choose_tile(spec, device.info());
  return {device.context().kernels().get(Kernel(op, streaming_kernel), &spec), spec.tiling()};
}

void launch_streaming(const MapProblem& problem) {
  StreamingSpec spec{.function = problem.function, .dtypes = problem.dtypes(), .index_dtype = problem.index_dtype};
  spec.width = preferred_width(problem.device.info(), spec.dtypes);
  const int arrays = static_cast<int>(problem.arrays.size());

  // Runs of lone stores would spread each warp's writes over many lines.
  if (const Walk first = classify(problem, 0, spec.width); first != Walk::flat && first != Walk::row) spec.width = 1;
  Layout indexed{problem.layout.shape, {}};
  spec.walks.reserve(arrays);
  for (int array = 0; array < arrays; ++array) {
    spec.walks.push_back(classify(problem, array, spec.width));
    if (is_indexed(spec.walks.back())) indexed.strides.push_back(problem.layout.strides[array]);
  }
  const std::int64_t length = problem.arrays[0].size();
  choose_tile(spec, problem.device.info());

  Arguments arguments = MapOperands::arguments(problem);
  arguments.emplace_back(length);
  arguments.emplace_back(spec.tiling().whole_tiles(length));
  if (!indexed.strides.empty()) {
    spec.rank_class = indexed.rank_class();
    Indexer::append(arguments, indexed, spec.rank_class, spec.index_dtype);
  }
  Kernel(problem.op, streaming_kernel).launch(problem.device, spec, spec.tiling().workgroups(length), arguments);
}

}  // namespace warploom::ops
