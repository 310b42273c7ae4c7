#include "ops/optim/table_tile.hpp"

#include <algorithm>

#include "blocks/sm90/instructions.hpp"
#include "warploom/kernel/native.hpp"

namespace warploom::ops::optim {

using namespace kernel;

Exprs Tables::row(const Expr& array) const {
  Exprs values = rows.load_vector(array * int{row_length}, row_length);
  values.push_back(grad_addresses.load(array));
  return values;
}

TableTile::TableTile(WalkSpec spec, const Tables& tables, const Expr& its_array, const Expr& place, Exprs row)
    : spec_(std::move(spec)), table_(tables.rows), row_(std::move(row)) {
  const int tile = spec_.sweep.tile;
  array = its_array;
  group = cast(row_[form_and_group_column] >> 32, int32);
  siblings = max(cast((row_[size_column] + (tile - 1)) / tile, int32), 1);
  present = row_.back() != no_gradient;
  position_ = cast(place, int64) * tile;
}

Expr TableTile::is_whole() const {
  Expr addresses = constant(0, int32);
  for (int stream = 0; stream < stream_count; ++stream) {
    if (!has(spec_.unaligned, stream)) addresses = addresses | cast(address(stream), int32);
  }
  return (row_[size_column] - position_ >= spec_.sweep.tile) & ((addresses & 15) == 0) & (row_[layout_column] == 0);
}

void TableTile::in_own_form(const std::function<void(const Form&)>& body) const {
  if (spec_.forms.size() == 1) return body(spec_.forms.front());
  for (int i = 0; i < std::ssize(spec_.forms); ++i) {
    when(cast(row_[form_and_group_column], int32) == i, [&] { body(spec_.forms[i]); });
  }
}

void TableTile::prefetch() const {
  if (!target().capabilities.tensor_maps) return;
  when(present & is_whole(), [&] {
    in_own_form([&](const Form& form) {
      for (int stream = 0; stream < stream_count; ++stream) {
        if (!has(spec_.sweep.touches(form) & spec_.sweep.reads, stream)) continue;
        const int bytes = itemsize(form.dtype(stream));
        native({.text = "cp.async.bulk.prefetch.L2.global [%0], %1;",
                .inputs = {(address(stream) + position_ * bytes) & -16, constant(spec_.sweep.tile * bytes, int32)},
                .touches_memory = false});
      }
    });
  });
}

void TableTile::for_each(const Expr& enabled, const MakeVisitor& make_visitor) const {
  const Expr length = select(enabled & present, cast(min(row_[size_column] - position_, spec_.sweep.tile), int32), 0);
  in_own_form([&](const Form& form) {
    const Visitor visit = make_visitor(form);
    const auto flat = [&] { walk_stretch(spec_.sweep, form, stretch(form, length, false), visit); };
    if (!spec_.strided) return flat();
    when(row_[layout_column] == 0, flat).otherwise([&] { walk_strided(form, length, visit); });
  });
}

/// Each buffer starts at the tile, so that indices are int32 however long the array; a strided one, at the array.
Stretch TableTile::stretch(const Form& form, const Expr& length, bool strided) const {
  Stretch stretch{.slots = {Buffers{}}, .position = position_, .length = length, .unaligned = spec_.unaligned};
  const int width = vector_width(target(), form);
  Expr misalignment = constant(0, int32);
  for (int stream = 0; stream < stream_count; ++stream) {
    if (!has(spec_.sweep.touches(form), stream)) continue;
    const int bytes = itemsize(form.dtype(stream));
    Expr start = address(stream);
    if (!has(spec_.unaligned, stream))
      misalignment = misalignment | (cast(start, int32) & (std::min(width * bytes, 16) - 1));
    if (!strided || stream < plane_count) start = start + position_ * bytes;
    stretch.slots[0][stream] = buffer_at(start, form.dtype(stream), stream_name(stream));
    stretch.starts[stream] = constant(0, int32);
  }
  stretch.aligned = misalignment == 0;
  return stretch;
}

void TableTile::walk_strided(const Form& form, const Expr& length, const Visitor& visit) const {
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

std::unique_ptr<Tile> table_tile(const WalkSpec& spec) {
  if (spec.sweep.prefetches) sm90::await_earlier_kernels();
  const Tables tables;
  const Exprs owner = tables.owner(group_id());
  auto tile = std::make_unique<TableTile>(spec, tables, owner[0], owner[1], tables.row(owner[0]));
  tile->number = group_id();
  tile->first_number = group_id() - owner[1];
  if (spec.sweep.prefetches) when(local_id() == 32, [&] { tile->prefetch(); });
  return tile;
}

}  // namespace warploom::ops::optim
