// The format of a saved Index, which docs/search.md describes.
#include <algorithm>

#include "core/require.hpp"
#include "dist/values.hpp"
#include "io/array_reader.hpp"
#include "io/sealed.hpp"
#include "ops/search/index/state.hpp"

namespace warploom::search {
namespace {

using namespace ops::search;

constexpr io::SealedFormat format{"warploom.search.Index", 1, "a saved Index"};

/// Refuses contents that no Index could have had.
Labels read_labels(std::string_view op, const IndexContents& contents) {
  require_vectors(op, "rows", contents.rows, false);
  const Shape shape{contents.rows.shape(0)};
  for (const Array& x : {contents.ids, contents.serials}) {
    require(x.dtype() == int64 && x.shape() == shape, "{}: ids and serials must be int64 {}; got {} {}", op, shape,
            x.dtype(), x.shape());
  }
  Labels labels{0, contents.serials.to_vector<std::int64_t>(), read_ids(op, contents.ids)};
  require_distinct(op, labels.ids);
  std::int64_t previous = -1;
  for (const std::int64_t serial : labels.serials) {
    require(serial > previous, "{}: serials must ascend from 0; got {} after {}", op, serial, previous);
    previous = serial;
  }
  require(contents.added > previous && contents.added <= std::int64_t{1} << 62,
          "{}: the number of rows added must be from {} to 2^62; got {}", op, static_cast<std::uint64_t>(previous) + 1,
          contents.added);
  return labels;
}

/// The checksum covers an array's bytes, and through this also what they mean.
std::string form_of(DType dtype, const Shape& shape) { return fmt::format("{} {}", dtype, shape); }

IndexContents read_contents(std::string_view op, const std::string& path) {
  const io::SealedFile file(op, path, format);
  file.verify();
  const auto read = [&](const std::string& name) {
    const auto& entries = file.reader().entries();
    if (!entries.contains(name)) file.refuse_as_damaged("it has no " + name);
    io::SafetensorsEntry entry = entries.at(name);
    entry.type = io::loaded_type(entry.type, {.keep_dtypes = true});
    return file.reader().read(entry, Device("cpu"));
  };
  IndexContents contents{file.text("metric"), read("rows"), read("ids"), read("serials"),
                         file.number<std::int64_t>("added")};
  const std::string form = form_of(contents.rows.dtype(), contents.rows.shape());
  if (form != file.text("rows"))
    file.refuse_as_damaged(fmt::format("its rows are {}, but were saved as {}", form, printable(file.text("rows"))));
  return contents;
}

}  // namespace

IndexContents Index::State::contents(bool keeps_rows) const {
  const Labels all = labels();
  const Array rows = empty({keeps_rows ? size : 0, dimension}, {dtype, "cpu"});
  const std::int64_t piece =
      std::max<std::int64_t>((16 << 20) / std::max<std::int64_t>(dimension * itemsize(dtype), 8), 1);
  for (std::int64_t first = 0; first < size; first += piece) {
    const Array some = gather(std::span(all.ids).subspan(first, std::min(piece, size - first)));
    if (keeps_rows) rows.slice(0, first, first + piece).assign(some.to("cpu"));
  }
  return {metric_name, rows, Array(all.ids, "cpu"), Array(all.serials, "cpu"), added};
}

IndexContents Index::contents() const {
  const std::lock_guard lock(state_->mutex);
  return state_->contents(true);
}

void Index::save(const std::string& path) const {
  constexpr std::string_view op = "Index.save";
  std::unique_lock lock(state_->mutex);
  group().require_agreement(op, [&] { return "the path " + path; });
  const IndexContents all = state_->contents(group().rank() == 0);
  // Other threads may search while the disk works. Ranks must keep their calls in one order.
  if (group().size() == 1) lock.unlock();
  group().require_agreement(op, [&] {
    if (group().rank() != 0) return std::string();
    const io::Metadata metadata{{"metric", all.metric},
                                {"added", std::to_string(all.added)},
                                {"rows", form_of(all.rows.dtype(), all.rows.shape())}};
    io::write_sealed(op, path, format, {{"rows", all.rows}, {"ids", all.ids}, {"serials", all.serials}}, metadata);
    return std::string();
  });
}

std::shared_ptr<Index::State> Index::State::restore(std::string_view op, const IndexContents& contents,
                                                    const LoadOptions& options, bool shares) {
  const dist::Group& group = options.group;
  std::shared_ptr<State> state;
  Labels labels;
  group.require_agreement(op, [&] {
    labels = read_labels(op, contents);
    const Device device = options.device ? *options.device : default_device();
    state = std::make_shared<State>(op, contents.rows, IndexOptions{contents.metric, group, device});
    return fmt::format("{} rows added, by {}\n", contents.added, contents.metric) +
           dist::describe_values(group, "rows", contents.rows) + dist::describe_values(group, "ids", contents.ids) +
           dist::describe_values(group, "serials", contents.serials);
  });
  state->append_share(op, contents.rows, labels, shares);
  state->size = contents.rows.shape(0);
  state->added = contents.added;
  if (labels.ids != labels.serials) state->greatest_id = std::ranges::max(labels.ids);
  return state;
}

Index Index::from_contents(const IndexContents& contents, const LoadOptions& options) {
  return Index(State::restore("Index", contents, options, false));
}

Index Index::load(const std::string& path, const LoadOptions& options) {
  constexpr std::string_view op = "Index.load";
  IndexContents contents;
  options.group.require_agreement(op, [&] {
    contents = read_contents(op, path);
    return std::string();
  });
  try {
    return Index(State::restore(fmt::format("{}: {}", op, path), contents, options, true));
  } catch (const InvalidArgument& error) {
    throw FileError(error.what());
  }
}

}  // namespace warploom::search
