#include "ops/search/index/segment.hpp"

#include <algorithm>

#include "core/shape.hpp"
#include "warploom/creation.hpp"
#include "warploom/manipulation.hpp"

namespace warploom::ops::search {
namespace {

struct LookUpSpec {
  bool lists_serials;
  auto operator<=>(const LookUpSpec&) const = default;
};

void look_up_kernel(const LookUpSpec& spec) {
  const Buffer wanted = input("wanted", int64);
  const Buffer found = output("found", int64);
  const Buffer ids = input("ids", int64);
  const Expr count = scalar("count", int32);
  const Expr length = scalar("length", int32);
  const Expr first_serial = scalar("first_serial", int64);
  const Buffer serials = spec.lists_serials ? input("serials", int64) : Buffer();
  when(global_id() < count, [&] {
    const Expr serial = wanted[global_id()];
    if (!spec.lists_serials) {
      const Expr row = serial - first_serial;
      when((row >= 0) & (row < length), [&] { found.store(global_id(), ids[cast(row, int32)]); });
      return;
    }
    // A binary search for the last row whose serial is no greater.
    const Var<int> row(0, "row");
    const Var<int> span(length, "span");
    loop_while([&] { return span > 1; },
               [&] {
                 const Expr half = span >> 1;
                 row = select(serials[row + half] <= serial, row + half, row);
                 span -= half;
               });
    when(serials[row] == serial, [&] { found.store(global_id(), ids[row]); });
  });
}

/// Empties the lists that say nothing.
Labels shortened(Labels labels, std::int64_t length) {
  labels.first_serial = labels.serial(0);
  if (labels.serial(length - 1) == labels.first_serial + length - 1) labels.serials = Numbers();
  std::int64_t same = 0;
  while (same < std::ssize(labels.ids) && labels.ids[same] == labels.serial(same)) ++same;
  if (same == length) labels.ids = Numbers();
  return labels;
}

}  // namespace

Labels Labels::slice(std::int64_t first, std::int64_t last) const {
  const auto part = [&](const Numbers& all) {
    return all.empty() ? Numbers() : Numbers(all.begin() + first, all.begin() + last);
  };
  return {serial(first), part(serials), part(ids)};
}

Segment::Segment(const Array& rows, Labels labels) : labels_(shortened(std::move(labels), rows.shape(0))) {
  const auto uploaded = [&](const Numbers& list) { return list.empty() ? Array() : Array(list, rows.device()); };
  chunk_ = {rows, labels_.first_serial, uploaded(labels_.serials)};
  ids_ = uploaded(labels_.ids);
}

Segment Segment::compacted(std::span<const Segment> segments) {
  std::vector<Array> parts;
  Labels labels;
  for (const Segment& segment : segments) {
    Numbers kept;
    for (std::int64_t row = 0, length = segment.length(); row < length; ++row) {
      if (!segment.has(row)) continue;
      kept.push_back(row);
      labels.serials.push_back(segment.labels_.serial(row));
      labels.ids.push_back(segment.labels_.id(row));
    }
    const Array& rows = segment.rows();
    parts.push_back(segment.removed_count_ == 0 ? rows : take(rows, Array(kept, rows.device()), {.axis = 0}));
  }
  return {parts.size() == 1 ? parts[0] : concat(parts), std::move(labels)};
}

std::optional<std::int64_t> Segment::find(std::int64_t serial) const {
  const Numbers& serials = labels_.serials;
  const std::int64_t row =
      serials.empty() ? serial - labels_.first_serial : std::ranges::lower_bound(serials, serial) - serials.begin();
  if (row < 0 || row >= length() || labels_.serial(row) != serial || !has(row)) return std::nullopt;
  return row;
}

void Segment::remove(const Numbers& rows) {
  const Device device = chunk_.rows.device();
  if (!chunk_.present.defined()) chunk_.present = ones({length()}, {bool_, device});
  removed_.resize(length());
  put(chunk_.present, Array(rows, device), false);
  for (const std::int64_t row : rows) removed_[row] = true;
  removed_count_ += std::ssize(rows);
}

void Segment::look_up_ids(const Array& serials, const Array& ids) const {
  if (!ids_.defined()) return;
  const std::int64_t most = rows_within_reach(ids.device().info(), 1, int64);
  for (std::int64_t first = 0; first < ids.size(); first += most) {
    const Array found = ids.slice(0, first, first + most);
    Arguments arguments{
        serials.slice(0, first, first + most), found, ids_, found.size(), length(), labels_.first_serial};
    if (chunk_.indices.defined()) arguments.emplace_back(chunk_.indices);
    Kernel("index_look_up_ids", look_up_kernel)
        .launch(ids.device(), {chunk_.indices.defined()}, ceil_div(found.size(), 256), arguments);
  }
}

}  // namespace warploom::ops::search
