#include "cli/knn.hpp"

#include <algorithm>

#include "cli/output.hpp"
#include "core/require.hpp"
#include "io/array_reader.hpp"
#include "warploom/io.hpp"
#include "warploom/search.hpp"

namespace warploom::cli {
namespace {

/// Enough to keep a GPU busy, and little enough that progress moves.
std::int64_t piece_bytes(const DeviceInfo& device) {
  const std::int64_t bytes = std::min<std::int64_t>(device.max_buffer_bytes, device.is_gpu ? 256 << 20 : 16 << 20);
  return device.memory_bytes > 0 ? std::min(bytes, device.memory_bytes / 16) : bytes;
}

}  // namespace

registry::Results stream_knn(const TypedArguments& arguments) {
  // The files are read below, each in its own way.
  const registry::Call call =
      arguments.to_call([](const std::string&) { return true; }, [](const std::string&) { return empty({0}); });
  const std::string& path = arguments.text("base");
  const io::ArrayReader base = io::open_array(path);
  require(base.shape().size() == 2, "knn: base must be [rows, dimension]; {} has the shape {}", path, base.shape());
  const std::int64_t rows = base.shape()[0], k = call.integer("k");
  require(k >= 0 && k <= rows, "knn: k must be from 0 to the number of rows in the base, {}; got {}", rows, k);

  Progress::show("reading " + arguments.text("queries"));
  const Array queries = load(arguments.text("queries"));
  const Array mask = arguments.has("mask") ? load(arguments.text("mask"), "cpu") : Array();
  if (mask.defined()) {
    require(mask.ndim() > 0 && mask.shape(-1) == rows, "knn: mask must cover the base's {} rows; got the shape {}",
            rows, mask.shape());
  }
  search::StreamingSearch search(queries, k, {call.string("metric"), mask});

  const Device device = queries.device();
  const std::int64_t row_bytes = std::max<std::int64_t>(base.shape()[1] * itemsize(base.dtype()), 1);
  const std::int64_t piece = std::max<std::int64_t>(piece_bytes(device.info()) / row_bytes, 1);
  // Even an empty base is fed, to be checked against the queries.
  for (std::int64_t first = 0; first == 0 || first < rows; first += piece) {
    Progress::show(fmt::format("searching {} on {}: {} of {} rows ({}%)", path, device, first, rows,
                               100 * first / std::max<std::int64_t>(rows, 1)));
    const Array next = base.read_rows(first, std::min(piece, rows - first), device);
    // Waiting here keeps the host at most one piece ahead of the device.
    synchronize(device);
    search.feed(next);
  }
  const auto [scores, indices] = search.result();
  return {scores, indices};
}

}  // namespace warploom::cli
