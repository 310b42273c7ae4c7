// Where kernels can follow pointers, one launch reaches every array through three tables in device memory: a row for
// each array, the owner of each tile, and the gradients' addresses. Only the last changes from step to step.
#include <algorithm>

#include "ops/common/layout.hpp"
#include "ops/optim/array_set.hpp"
#include "runtime/recording.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;

// A row is int64: the addresses of the planes and the parameter, in the order of Stream, then these.
enum Column : std::uint8_t { size_column = param + 1, form_and_group_column, layout_column, row_length };

// A layout follows the rows: its count of axes, then from the innermost a length and the parameter's and the gradient's
// strides. `layout_column` is where it starts, or 0 for an array that lies as its state does.
constexpr int axis_length = 3;

class TableTile final : public Tile {
 public:
  explicit TableTile(const WalkSpec& spec) : spec_(spec), table_(input("table", int64)) {
    const Buffer owners = input("owners", int32);
    const Buffer grads = input("grad_addresses", int64);
    const Exprs owner = owners.load_vector(2 * group_id(), 2);
    array = owner[0];
    row_ = table_.load_vector(array * int{row_length}, row_length);
    grad_address_ = grads[array];
    const int tile = spec.sweep.tile;
    group = cast(row_[form_and_group_column] >> 32, int32);
    number = group_id();
    first_number = number - owner[1];
    siblings = max(cast((row_[size_column] + (tile - 1)) / tile, int32), 1);
    present = grad_address_ != no_gradient;
    position_ = cast(owner[1], int64) * tile;
  }

  void for_each(const Expr& enabled, const MakeVisitor& make_visitor) const override {
    const Expr length = select(enabled & present, cast(min(row_[size_column] - position_, spec_.sweep.tile), int32), 0);
    for (std::size_t i = 0; i < spec_.forms.size(); ++i) {
      const Form& form = spec_.forms[i];
      const auto walk = [&] {
        const Visitor visit = make_visitor(form);
        const auto flat = [&] { walk_stretch(spec_.sweep, form, stretch(form, length, false), visit); };
        if (!spec_.strided) return flat();
        when(row_[layout_column] == 0, flat).otherwise([&] { walk_strided(form, length, visit); });
      };
      if (spec_.forms.size() == 1) return walk();
      when(cast(row_[form_and_group_column], int32) == static_cast<int>(i), walk);
    }
  }

 private:
  /// Each buffer starts at the tile, so that indices are int32 however long the array; a strided one, at the array.
  Stretch stretch(const Form& form, const Expr& length, bool strided) const {
    Stretch stretch{.slots = {Buffers{}}, .position = position_, .length = length};
    const int width = vector_width(target(), form);
    Expr misalignment = constant(0, int32);
    for (int stream = 0; stream < stream_count; ++stream) {
      if (!has(spec_.sweep.touches(form), stream)) continue;
      const int bytes = itemsize(form.dtype(stream));
      Expr address = stream == grad ? grad_address_ : row_[stream];
      misalignment = misalignment | (cast(address, int32) & (std::min(width * bytes, 16) - 1));
      if (!strided || stream < plane_count) address = address + position_ * bytes;
      stretch.slots[0][stream] = buffer_at(address, form.dtype(stream), stream_name(stream));
      stretch.starts[stream] = constant(0, int32);
    }
    stretch.aligned = misalignment == 0;
    return stretch;
  }

  void walk_strided(const Form& form, const Expr& length, const Visitor& visit) const {
    const Expr layout = cast(row_[layout_column], int32);
    const Expr layout_end = layout + 1 + cast(table_[layout], int32) * axis_length;
    const auto locate = [&](const Expr& i) {
      Var<std::int64_t> rest(position_ + cast(i, int64), "rest");
      Var<std::int64_t> param_offset(0, "param_offset");
      Var<std::int64_t> grad_offset(0, "grad_offset");
      for (const Expr axis : loop(layout + 1, layout_end, axis_length, {.unroll = 1})) {
        const Expr axis_size = table_[axis];
        const Expr outer = rest / axis_size;
        const Expr coordinate = rest - outer * axis_size;
        param_offset += coordinate * table_[axis + 1];
        grad_offset += coordinate * table_[axis + 2];
        rest = outer;
      }
      return std::array<Expr, stream_count>{i, i, i, i, param_offset.get(), grad_offset.get()};
    };
    walk_singly(spec_.sweep, form, stretch(form, length, true), constant(0, int32), locate, visit);
  }

  const WalkSpec& spec_;
  Buffer table_;
  Exprs row_;
  Expr grad_address_;
  Expr position_;
};

std::int64_t address_of(const Array& x) { return reinterpret_cast<std::intptr_t>(x.data_ptr()); }

/// A recorded launch holds its arguments, but not the arrays that their tables point to.
void keep_for_replay(std::span<const Array> arrays) {
  if (runtime::Recording* recording = runtime::Recording::current()) {
    for (const Array& array : arrays) recording->keep(array);
  }
}

class TableSet final : public ArraySet {
 public:
  explicit TableSet(std::vector<Member> members) : ArraySet(std::move(members)) { reset_layouts(); }

  void set_gradients(std::span<const Array> grads) override {
    std::vector<std::int64_t> addresses(grads.size(), no_gradient);
    keep_for_replay(grads);
    for (std::size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined()) continue;
      addresses[i] = address_of(grads[i]);
      if (grads[i].dtype() == layouts_[i].dtype && lies_as(grads[i], layouts_[i].strides)) continue;
      layouts_[i] = {grads[i].dtype(), grads[i].strides()};
      plain_layouts_ = false;
      table_ = {};
    }
    upload_tables(addresses);
  }

  void set_addresses(std::span<const std::int64_t> addresses) override {
    if (!plain_layouts_) reset_layouts();
    upload_tables(addresses);
  }

  void launch(const Sweep& sweep, const Launch& launch) override {
    for (std::size_t i = 0; runtime::Recording::current() != nullptr && i < members_.size(); ++i) {
      keep_for_replay(members_[i].planes);
      keep_for_replay({&members_[i].param, 1});
    }
    const Array& tiles = owners(sweep.tile);
    launch({.sweep = sweep, .forms = forms_, .strided = strided_}, tiles.size() / 2, {table_, tiles, addresses_});
  }

  bool is_table() const override { return true; }

 private:
  struct GradientLayout {
    DType dtype;
    Strides strides;
  };

  void reset_layouts() {
    layouts_.clear();
    for (std::size_t i = 0; i < members_.size(); ++i) layouts_.push_back({members_[i].param.dtype(), strides_[i]});
    plain_layouts_ = true;
    table_ = {};
  }

  // Changed tables go to fresh arrays, so that a recorded launch keeps the ones that it was made with.
  void upload_tables(std::span<const std::int64_t> addresses) {
    if (!table_.defined()) build_table();
    if (std::ranges::equal(addresses, host_addresses_)) return;
    addresses_ = Array(addresses, device());
    host_addresses_.assign(addresses.begin(), addresses.end());
    for (std::size_t i = 0; i < addresses.size(); ++i) presence_[i] = addresses[i] == no_gradient ? '0' : '1';
  }

  void build_table() {
    // Sorted, so that the order of the parameters does not change the kernel.
    forms_.clear();
    for (std::size_t i = 0; i < members_.size(); ++i) forms_.push_back(members_[i].form(layouts_[i].dtype));
    const std::vector<Form> form_of = forms_;
    std::ranges::sort(forms_);
    forms_.erase(std::unique(forms_.begin(), forms_.end()), forms_.end());

    std::vector<std::int64_t> table(members_.size() * row_length);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const Member& member = members_[i];
      const std::int64_t layout = append_layout(table, i);
      std::int64_t* row = &table[i * row_length];
      for (int plane = 0; plane < plane_count; ++plane) {
        if (member.planes[plane].defined()) row[plane] = address_of(member.planes[plane]);
      }
      row[param] = address_of(member.param);
      row[size_column] = member.param.size();
      row[form_and_group_column] = (std::ranges::find(forms_, form_of[i]) - forms_.begin()) | std::int64_t{member.group}
                                                                                                  << 32;
      row[layout_column] = layout;
    }
    strided_ = table.size() > members_.size() * row_length;
    table_ = Array(std::span(table), device());
  }

  std::int64_t append_layout(std::vector<std::int64_t>& table, std::size_t i) const {
    const Array& x = members_[i].param;
    if (x.size() <= 1) return 0;
    Layout layout{x.shape(), {strides_[i], x.strides(), layouts_[i].strides}};
    layout.sort_axes_by(0);
    layout.merge_axes();
    if (layout.shape.size() == 1 && layout.strides[1][0] == 1 && layout.strides[2][0] == 1) return 0;
    const auto start = static_cast<std::int64_t>(table.size());
    table.push_back(layout.shape.size());
    for (int axis = layout.shape.size() - 1; axis >= 0; --axis) {
      table.insert(table.end(), {layout.shape[axis], layout.strides[1][axis], layout.strides[2][axis]});
    }
    return start;
  }

  /// For each tile, its array and its place among that array's tiles.
  const Array& owners(int tile) {
    Array& result = owners_[tile];
    if (result.defined()) return result;
    const std::vector<std::int32_t>& starts = tile_starts(tile);
    std::vector<std::int32_t> pairs;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      for (int k = 0; k < starts[i + 1] - starts[i]; ++k) pairs.insert(pairs.end(), {static_cast<int>(i), k});
    }
    return result = Array(std::span(pairs), device());
  }

  std::vector<GradientLayout> layouts_;
  bool plain_layouts_ = true;
  std::vector<Form> forms_;
  bool strided_ = false;
  Array table_;
  std::map<int, Array> owners_;
  std::vector<std::int64_t> host_addresses_;
  Array addresses_;
};

}  // namespace

std::unique_ptr<Tile> table_tile(const WalkSpec& spec) { return std::make_unique<TableTile>(spec); }

std::unique_ptr<ArraySet> table_set(std::vector<Member> members) {
  return std::make_unique<TableSet>(std::move(members));
}

}  // namespace warploom::ops::optim
