// Where kernels cannot follow pointers, a launch takes a batch of arrays as arguments, each in a slot. Their state lies
// in one arena, so a slot costs two bindings: the parameter and the gradient.
#include <algorithm>
#include <utility>

#include "core/require.hpp"
#include "ops/common/arrays.hpp"
#include "ops/optim/array_set.hpp"
#include "runtime/choice.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;

/// The most that a kernel binds beside its slots: four planes, the step counts and the coefficients.
constexpr int other_bindings = 6;

Buffer declare_stream(const WalkSpec& spec, int stream, const std::string& name) {
  const DType dtype = spec.forms.front().dtype(stream);
  return has(spec.sweep.writes, stream) ? output(name, dtype) : input(name, dtype);
}

void bisect_rows(std::span<const Exprs> rows, const std::function<void(const Exprs&)>& found) {
  if (rows.size() == 1) return found(rows.front());
  const std::size_t half = rows.size() / 2;
  when(group_id() < rows[half][0], [&] { bisect_rows(rows.first(half), found); }).otherwise([&] {
    bisect_rows(rows.subspan(half), found);
  });
}

/// The last of the rows whose first entry is at most this workgroup's number. One thread searches, since compilers turn
/// the branches into a select for every entry of every row.
Exprs own_row(std::span<const Exprs> rows) {
  std::vector<Memory> cells;
  for (const Expr& entry : rows.front()) cells.push_back(shared_memory(entry.dtype(), 1, {.name = "row"}));
  when(local_id() == 0, [&] {
    bisect_rows(rows, [&](const Exprs& row) {
      for (std::size_t i = 0; i < row.size(); ++i) cells[i][0] = row[i];
    });
  });
  barrier();
  Exprs row;
  for (const Memory& cell : cells) row.push_back(cell.load(0));
  return row;
}

class BoundTile final : public Tile {
 public:
  explicit BoundTile(const WalkSpec& spec) : spec_(spec), touched_(spec.sweep.touches(spec.forms.front())) {
    for (int plane = 0; plane < plane_count; ++plane) {
      if (has(touched_, plane)) planes_[plane] = declare_stream(spec, plane, std::string(stream_name(plane)));
    }
    std::vector<Exprs> rows;
    for (int slot = 0; slot < spec.slots; ++slot) {
      auto& buffers = slots_.emplace_back(planes_);
      for (const int stream : {param, grad}) {
        if (has(touched_, stream)) {
          buffers[stream] = declare_stream(spec, stream, fmt::format("{}{}", stream_name(stream), slot));
        }
      }
      Exprs& row = rows.emplace_back();
      for (const std::string_view name :
           {"first_workgroup", "array", "group_and_aligned", "first_tile", "size", "offset"}) {
        row.push_back(scalar(fmt::format("{}{}", name, slot), row.size() < 4 ? int32 : spec.index_dtype));
      }
      row.push_back(constant(slot, int32));
    }
    const Exprs row = own_row(rows);
    const Expr& first_workgroup = row[0];
    array = row[1];
    group_and_aligned_ = row[2];
    first_number = row[3];
    size_ = row[4];
    offset_ = row[5];
    slot_ = row[6];
    const int tile = spec.sweep.tile;
    group = group_and_aligned_ >> 1;
    number = first_number + (group_id() - first_workgroup);
    siblings = max(cast((size_ + (tile - 1)) / tile, int32), 1);
    present = constant(true, bool_);
    position_ = cast(group_id() - first_workgroup, spec.index_dtype) * tile;
  }

  void for_each(const Expr& enabled, const MakeVisitor& make_visitor) const override {
    const Form& form = spec_.forms.front();
    Stretch stretch{.slots = slots_,
                    .slot = slot_,
                    .position = position_,
                    .length = select(enabled, cast(min(size_ - position_, spec_.sweep.tile), int32), 0),
                    .aligned = (group_and_aligned_ & 1) != 0};
    stretch.starts.fill(offset_ + position_);
    stretch.starts[param] = stretch.starts[grad] = position_;
    walk_stretch(spec_.sweep, form, stretch, make_visitor(form));
  }

 private:
  const WalkSpec& spec_;
  Streams touched_;
  Buffers planes_;
  std::vector<Buffers> slots_;
  Expr slot_;
  Expr group_and_aligned_;
  Expr size_;
  Expr offset_;
  Expr position_;
};

/// A kernel grows with its slots, and software drivers compile slowly while launching costs them little.
int choose_slots(const DeviceInfo& device, const Sweep& sweep, std::size_t arrays) {
  const int most = std::max((device.max_buffers - other_bindings) / 2, 1);
  const auto up_to = [&](int slots) { return std::min(slots, most); };
  // On an H100 each launch costs 7 to 10 microseconds. More slots than these take seconds to compile.
  const int preferred = !device.is_gpu ? 3 : arrays <= 16 ? 16 : sweep.unroll > 1 ? 32 : 50;
  return runtime::choose("optim.slots", up_to(preferred), {1, up_to(3), up_to(16), up_to(32), up_to(50)});
}

class BoundSet final : public ArraySet {
 public:
  explicit BoundSet(std::vector<Member> members) : ArraySet(std::move(members)) {}

  void set_gradients(std::span<const Array> grads) override {
    kinds_.clear();
    for (std::size_t i = 0; i < grads.size(); ++i) {
      presence_[i] = grads[i].defined() ? '1' : '0';
      if (!grads[i].defined()) continue;
      const Member& member = members_[i];
      const Form form = member.form(grads[i].dtype());
      auto kind =
          std::ranges::find_if(kinds_, [&](const Kind& k) { return k.form == form && k.arena == member.arena.get(); });
      if (kind == kinds_.end()) kind = kinds_.insert(kind, {form, member.arena.get(), {}});
      kind->entries.push_back({i, staged(member.param, strides_[i]), staged(grads[i], strides_[i])});
    }
    wrote_params_ = false;
  }

  void launch(const Sweep& sweep, const Launch& launch) override {
    const int slots = choose_slots(device().info(), sweep, members_.size());
    for (const Kind& kind : kinds_) {
      const std::span<const Entry> entries = kind.entries;
      for (std::size_t first = 0; first < entries.size(); first += slots) {
        const auto batch = entries.subspan(first, std::min<std::size_t>(slots, entries.size() - first));
        launch_batch({.sweep = sweep, .forms = {kind.form}, .slots = slots}, *kind.arena, batch, launch);
      }
    }
    wrote_params_ |= has(sweep.writes, param);
  }

  void finish() override {
    for (const Kind& kind : std::exchange(kinds_, {})) {
      for (const Entry& entry : kind.entries) {
        const Array& original = members_[entry.member].param;
        if (wrote_params_ && !lies_as(original, strides_[entry.member])) original.assign(entry.param);
      }
    }
  }

  bool is_table() const override { return false; }

 private:
  struct Entry {
    std::size_t member;
    Array param;
    Array grad;
  };
  /// Arrays that can share a launch.
  struct Kind {
    Form form;
    const Planes* arena;
    std::vector<Entry> entries;
  };

  /// x, or a copy of it, laid out as the state is.
  static Array staged(const Array& x, const Strides& strides) {
    if (lies_as(x, strides)) return x;
    Array result = runtime::empty_strided(x.shape(), strides, x.dtype(), x.device());
    result.assign(x);
    return result;
  }

  void launch_batch(WalkSpec spec, const Planes& arena, std::span<const Entry> batch, const Launch& launch) {
    const Streams touched = spec.sweep.touches(spec.forms.front());
    const std::vector<std::int32_t>& starts = tile_starts(spec.sweep.tile);
    Arguments arguments;
    for (int plane = 0; plane < plane_count; ++plane) {
      if (has(touched, plane)) arguments.emplace_back(arena[plane]);
    }
    int workgroups = 0;
    for (const Entry& entry : batch) {
      const std::size_t i = entry.member;
      if (has(touched, param)) arguments.emplace_back(entry.param);
      if (has(touched, grad)) arguments.emplace_back(entry.grad);
      const bool aligned = std::min(runtime::alignment(entry.param), runtime::alignment(entry.grad)) >= 16;
      arguments.insert(arguments.end(), {workgroups, i, 2 * members_[i].group + int{aligned}, starts[i],
                                         entry.param.size(), members_[i].offset});
      workgroups += starts[i + 1] - starts[i];
      // An arena that holds several arrays is short enough for int32.
      if (index_dtype({entry.param}) == int64) spec.index_dtype = int64;
    }
    for (int slot = static_cast<int>(batch.size()); slot < spec.slots; ++slot) {
      if (has(touched, param)) arguments.emplace_back(placeholder(2 * slot, batch[0].param.dtype()));
      if (has(touched, grad)) arguments.emplace_back(placeholder(2 * slot + 1, batch[0].grad.dtype()));
      arguments.insert(arguments.end(), {workgroups, 0, 0, 0, 0, 0});
    }
    launch(spec, workgroups, std::move(arguments));
  }

  /// Fills an unused binding. Each has its own, since WebGPU limits how one buffer may be bound twice.
  const Array& placeholder(int binding, DType dtype) {
    const runtime::PausedRecording paused;
    Array& result = placeholders_[{binding, dtype}];
    if (!result.defined()) result = empty({8}, {dtype, device()});
    return result;
  }

  std::vector<Kind> kinds_;
  bool wrote_params_ = false;
  std::map<std::pair<int, DType>, Array> placeholders_;
};

}  // namespace

std::unique_ptr<Tile> bound_tile(const WalkSpec& spec) { return std::make_unique<BoundTile>(spec); }

std::unique_ptr<ArraySet> bound_set(std::vector<Member> members) {
  return std::make_unique<BoundSet>(std::move(members));
}

}  // namespace warploom::ops::optim
