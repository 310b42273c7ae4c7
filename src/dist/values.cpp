#include "dist/values.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "io/sealed.hpp"

namespace warploom::dist {
namespace {

std::vector<std::int64_t> gathered(const Group& group, const std::vector<std::int64_t>& own) {
  return group.all_gather(Array(own, "cpu")).to_vector<std::int64_t>();
}

}  // namespace

std::string describe_values(const Group& group, std::string_view name, const Array& x) {
  if (group.size() == 1) return {};
  if (!x.defined()) return fmt::format("no {}\n", name);
  return fmt::format("{0} as {1} {2}\n{0} with values whose checksum is {3}\n", name, x.dtype(), x.shape(),
                     io::checksum({{"", x}}));
}

std::vector<std::int64_t> all_gather_list(const Group& group, std::span<const std::int64_t> own) {
  std::vector<std::int64_t> list(own.begin(), own.end());
  if (group.size() == 1) return list;
  const std::vector<std::int64_t> lengths = gathered(group, {std::ssize(own)});
  const std::int64_t longest = std::ranges::max(lengths);
  list.resize(longest);
  const std::vector<std::int64_t> padded = gathered(group, list);
  list.clear();
  for (int rank = 0; rank < group.size(); ++rank)
    list.insert(list.end(), padded.begin() + rank * longest, padded.begin() + rank * longest + lengths[rank]);
  return list;
}

}  // namespace warploom::dist
