// Builds the tables that table_tile.hpp describes.
#include <algorithm>

#include "ops/common/layout.hpp"
#include "ops/optim/array_set.hpp"
#include "ops/optim/table_tile.hpp"
#include "runtime/recording.hpp"

namespace warploom::ops::optim {
namespace {

using namespace kernel;

std::int64_t address_of(const Array& x) { return reinterpret_cast<std::intptr_t>(x.data_ptr()); }

bool is_unaligned(std::int64_t address, DType dtype) { return (address & (is_half(dtype) ? 7 : 15)) != 0; }

/// A recorded launch holds its arguments, but not the arrays that their tables point to.
void keep_for_replay(std::span<const Array> arrays) {
  if (runtime::Recording* recording = runtime::Recording::current()) {
    for (const Array& array : arrays) recording->keep(array);
  }
}

class TableSet final : public ArraySet {
 public:
  explicit TableSet(std::vector<Member> members) : ArraySet(std::move(members)) {
    reset_layouts();
    for (const Member& member : members_) {
      extents_.push_back({member.param.size(), is_unaligned(address_of(member.param), member.param.dtype())});
    }
  }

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
    launch({.sweep = sweep, .forms = forms_, .strided = strided_, .unaligned = unaligned_}, tiles.size() / 2,
           {table_, tiles, addresses_});
  }

  bool is_table() const override { return true; }

 private:
  struct GradientLayout {
    DType dtype;
    Strides strides;
  };

  struct Extent {
    std::int64_t size;
    bool is_unaligned;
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
    unaligned_ = mostly_unaligned();
  }

  /// Views into one flat buffer, as data-parallel training makes, are unaligned from the first odd size on.
  Streams mostly_unaligned() const {
    std::int64_t all = 0;
    std::int64_t params = 0;
    std::int64_t grads = 0;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (presence_[i] == '0') continue;
      const Extent& extent = extents_[i];
      all += extent.size;
      if (extent.is_unaligned) params += extent.size;
      if (is_unaligned(host_addresses_[i], layouts_[i].dtype)) grads += extent.size;
    }
    return (8 * params > all ? streams(param) : 0) | (8 * grads > all ? streams(grad) : 0);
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
  std::vector<Extent> extents_;
  Streams unaligned_ = 0;
  Array table_;
  std::map<int, Array> owners_;
  std::vector<std::int64_t> host_addresses_;
  Array addresses_;
};

}  // namespace

std::unique_ptr<ArraySet> table_set(std::vector<Member> members) {
  return std::make_unique<TableSet>(std::move(members));
}

}  // namespace warploom::ops::optim
