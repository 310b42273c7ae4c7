#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/require.hpp"
#include "dist/values.hpp"
#include "ops/common/arrays.hpp"
#include "ops/elementwise/map.hpp"
#include "ops/search/index/state.hpp"
#include "runtime/op_entry.hpp"
#include "runtime/recording.hpp"
#include "runtime/view.hpp"
#include "warploom/creation.hpp"

namespace warploom::ops::search {

Numbers read_ids(std::string_view op, const Array& ids) {
  require(ids.ndim() <= 1, "{}: ids must be one integer or a list of them; got the shape {}", op, ids.shape());
  if (ids.size() == 0) return {};
  require(is_integer(ids.dtype()), "{}: ids must be integers; got {}", op, ids.dtype());
  Numbers list = ids.to("cpu").to_vector<std::int64_t>();
  const std::int64_t least = std::ranges::min(list);
  require(least >= 0, "{}: ids must be from 0 to 2^63 - 1; got {}", op, least);
  return list;
}

void require_distinct(std::string_view op, Numbers ids) {
  std::ranges::sort(ids);
  const auto repeated = std::ranges::adjacent_find(ids);
  if (repeated != ids.end()) fail("{}: the id {} is repeated", op, *repeated);
}

}  // namespace warploom::ops::search

namespace warploom::search {

using namespace ops::search;
using dist::describe_values;

Index::State::State(std::string_view op, const Array& rows, const IndexOptions& options)
    : metric_name(options.metric),
      metric(parse_metric(op, options.metric)),
      group(options.group),
      local(options.local && options.group.size() > 1),
      device(options.device.value_or(rows.device())),
      dtype(rows.dtype()),
      dimension(rows.shape(1)),
      shard(device) {
  // It measures its rows once, and a replay could change them.
  runtime::refuse_while_recording("make an Index, though it can call knn");
  require_comparable(op, device, metric, metric == Metric::hamming ? uint8 : float32, dtype, dimension);
}

void Index::State::add(std::string_view op, const Array& rows, const Array& ids, bool shares) {
  Labels own{added};
  group.require_agreement(op, [&] {
    runtime::refuse_while_recording("add to an Index");
    require_vectors(op, "rows", rows, true);
    require(rows.shape(-1) == dimension, "{}: rows and the base must have the same dimension; got {} and {}", op,
            rows.shape(-1), dimension);
    require(rows.dtype() == dtype, "{}: rows must have the base's dtype, {}; got {}", op, dtype, rows.dtype());
    if (ids.defined()) {
      own.ids = read_ids(op, ids);
      require(ids.size() == as_matrix(rows).shape(0), "{}: there must be an id for each row; got {} for {} rows", op,
              ids.size(), as_matrix(rows).shape(0));
    }
    if (local) return std::string(ids.defined() ? "ids" : "no ids");
    return describe_values(group, "rows (without local=True)", rows) + describe_values(group, "ids", ids);
  });
  const Array matrix = as_matrix(rows);
  const Numbers counts = local ? dist::all_gather_list(group, Numbers{matrix.shape(0)}) : Numbers{matrix.shape(0)};
  const std::int64_t count = std::reduce(counts.begin(), counts.end());
  const Numbers all_ids = local ? dist::all_gather_list(group, own.ids) : own.ids;
  require_unused(op, all_ids, count);

  if (local) {
    own.first_serial += std::reduce(counts.begin(), counts.begin() + group.rank());
    append(op, matrix, own, 0, matrix.shape(0), shares);
  } else {
    append_share(op, matrix, own, shares);
  }
  size += count;
  added += count;
  if (!all_ids.empty()) greatest_id = std::max(greatest_id, std::ranges::max(all_ids));
}

/// With no ids, it checks those that `count` rows would get.
void Index::State::require_unused(std::string_view op, const Numbers& ids, std::int64_t count) const {
  group.require_agreement(op, [&] {
    require_distinct(op, ids);
    for (const std::int64_t id : ids) require(!shard.contains(id), "{}: the id {} is already in the index", op, id);
    for (std::int64_t id = added; ids.empty() && id < added + count && id <= greatest_id; ++id) {
      require(!shard.contains(id), "{}: without ids, a row would get the id {}, which is already in the index", op, id);
    }
    return std::string();
  });
}

void Index::State::append_share(std::string_view op, const Array& rows, const Labels& labels, bool shares) {
  const std::int64_t ranks = group.size(), share = (group.rank() + additions) % ranks, count = rows.shape(0);
  // A view of one share would keep all of them alive.
  append(op, rows, labels, count * share / ranks, count * (share + 1) / ranks, shares && ranks == 1);
  ++additions;
}

void Index::State::append(std::string_view op, const Array& rows, const Labels& labels, std::int64_t first,
                          std::int64_t last, bool shares) {
  std::vector<Segment> segments;
  // If one rank has no room, none may go on.
  group.require_agreement(op, [&] {
    segments = shard.prepare(rows, labels, first, last, shares);
    return std::string();
  });
  shard.append(std::move(segments));
}

void Index::State::require_request(std::string_view op, const Array& queries, const Array& mask,
                                   const std::function<std::string()>& describe) const {
  group.require_agreement(op, [&] {
    require_vectors(op, "queries", queries, true);
    require_dimension(op, "queries", queries, dimension);
    const std::string others = describe();
    require_mask(op, queries, mask, added);
    const Device given = ops::common_device(op, {queries, mask});
    require(given == device, "{}: the index is on {}, but the queries are on {}; move them with to()", op, device,
            given);
    require_comparable(op, device, metric, queries.dtype(), dtype, dimension);
    return others + describe_values(group, "queries", queries) + describe_values(group, "mask", mask);
  });
}

Neighbors Index::State::search(const Array& queries, std::int64_t k, const Array& mask) {
  Search search(queries, k, metric, mask, dtype);
  shard.visit(search);
  search.merge_across(group);
  const Neighbors found = search.result();
  if (greatest_id < 0) return found;
  const Array ids = shard.look_up_ids(found.indices);
  if (group.size() > 1) group.all_reduce({ids}, {"max"});
  static const ops::ElementFunction id_or_serial(
      "id_or_serial", [](std::span<const Expr> x) { return Exprs{select(x[0] < 0, x[1], x[0])}; });
  return {found.scores, ops::map(id_or_serial, {ids, found.indices}, ids)};
}

std::vector<bool> Index::State::contains(const Numbers& ids) const {
  std::vector<std::uint8_t> held(ids.size());
  std::ranges::transform(ids, held.begin(), [&](std::int64_t id) { return shard.contains(id); });
  if (group.size() == 1) return {held.begin(), held.end()};
  const Array anywhere(held, "cpu");
  group.all_reduce({anywhere}, {"max"});
  return anywhere.to_vector<bool>();
}

Numbers Index::State::known_ids(std::string_view op, const Array& ids) const {
  Numbers list;
  group.require_agreement(op, [&] {
    runtime::refuse_while_recording("look up the ids of an Index");
    list = read_ids(op, ids);
    return describe_values(group, "ids", ids);
  });
  const std::vector<bool> known = contains(list);
  for (std::size_t i = 0; i < list.size(); ++i) require(known[i], "{}: the id {} is not in the index", op, list[i]);
  return list;
}

Array Index::State::gather(std::span<const std::int64_t> ids) const {
  const Shape shape{std::ssize(ids), dimension};
  const Array rows = group.size() == 1 ? empty(shape, {dtype, device}) : zeros(shape, {dtype, device});
  const std::int64_t most = rows_within_reach(device.info(), std::max<std::int64_t>(dimension, 8), dtype);
  for (std::int64_t first = 0; first < shape[0]; first += most)
    shard.gather(ids.subspan(first, std::min(most, shape[0] - first)), rows.slice(0, first, first + most));
  // Each row has one owner, and as bytes it keeps every bit.
  if (group.size() > 1) group.all_reduce({runtime::reinterpret(rows, uint8, {rows.nbytes()}, {1})}, {"max"});
  return rows;
}

Labels Index::State::labels() const {
  Labels own = shard.labels();
  if (group.size() == 1) return own;
  const Numbers serials = dist::all_gather_list(group, own.serials), ids = dist::all_gather_list(group, own.ids);
  Numbers order(serials.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t i) { return serials[i]; });
  Labels all;
  for (const std::int64_t i : order) {
    all.serials.push_back(serials[i]);
    all.ids.push_back(ids[i]);
  }
  return all;
}

Index::Index(const Array& base, const IndexOptions& options) {
  options.group.require_agreement("Index", [&] {
    require_vectors("Index", "base", base, false);
    state_ = std::make_shared<State>("Index", base, options);
    return fmt::format("rows of {} {} by {}\nlocal = {}", base.shape(1), base.dtype(), options.metric, options.local);
  });
  state_->add("Index", base, options.ids, true);
}

void Index::add(const Array& rows, const AddOptions& options) {
  const std::lock_guard lock(state_->mutex);
  // Callers refill the arrays that they add.
  state_->add("Index.add", rows, options.ids, false);
  state_->shard.tidy();
}

void Index::remove(const Array& ids) {
  const std::lock_guard lock(state_->mutex);
  const Numbers list = state_->known_ids("Index.remove", ids);
  require_distinct("Index.remove", list);
  state_->shard.remove(list);
  state_->size -= std::ssize(list);
  state_->shard.tidy();
}

Neighbors Index::search(const Array& queries, std::int64_t k, const SearchOptions& options) const {
  constexpr std::string_view op = "Index.search";
  const runtime::OpEntry entry(op);
  const std::lock_guard lock(state_->mutex);
  const std::int64_t size = state_->size;
  state_->require_request(op, queries, options.mask, [&] {
    require(k >= 0 && (k <= size || options.pad),
            "{}: k must be from 0 to the number of rows in the base, {}; got {}{}", op, size, k,
            k > size ? ". With pad=True, -1 fills the rest" : "");
    return group().size() == 1 ? std::string() : fmt::format("k = {}\n", k);
  });
  const Neighbors found = state_->search(queries, std::min(k, size), options.mask);
  if (k <= size) return found;
  const auto padded = [&](const Array& x, Scalar value) {
    const Array result = full(x.ndim() == 1 ? Shape{k} : Shape{x.shape(0), k}, value, {x.dtype(), x.device()});
    result.slice(-1, 0, size).assign(x);
    return result;
  };
  return {padded(found.scores, is_distance(state_->metric) ? INFINITY : -INFINITY), padded(found.indices, -1)};
}

Array Index::reconstruct(const Array& ids) const {
  const std::lock_guard lock(state_->mutex);
  const Array rows = state_->gather(state_->known_ids("Index.reconstruct", ids));
  return ids.ndim() == 0 ? rows.select(0, 0) : rows;
}

bool Index::contains(std::int64_t id) const {
  const std::lock_guard lock(state_->mutex);
  group().require_agreement("Index.contains", [&] { return fmt::format("the id {}", id); });
  return state_->contains({id})[0];
}

Array Index::ids() const {
  const std::lock_guard lock(state_->mutex);
  return Array(state_->labels().ids, device());
}

std::int64_t Index::size() const {
  const std::lock_guard lock(state_->mutex);
  return state_->size;
}

std::int64_t Index::added() const {
  const std::lock_guard lock(state_->mutex);
  return state_->added;
}

std::int64_t Index::dimension() const { return state_->dimension; }
const std::string& Index::metric() const { return state_->metric_name; }
DType Index::dtype() const { return state_->dtype; }
Device Index::device() const { return state_->device; }
const dist::Group& Index::group() const { return state_->group; }

}  // namespace warploom::search
