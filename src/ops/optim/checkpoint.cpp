#include "ops/optim/checkpoint.hpp"

#include "core/require.hpp"

namespace warploom::ops::optim {
namespace {

constexpr io::SealedFormat format{"warploom.optim", 1, "an optimizer's checkpoint"};

NamedArrays named_arrays(const std::vector<Array>& params, const StateDict& state) {
  NamedArrays arrays;
  for (std::size_t i = 0; i < params.size(); ++i) {
    arrays.emplace(fmt::format("params.{}", i), params[i]);
    for (const auto& [name, array] : state.state[i]) arrays.emplace(fmt::format("state.{}.{}", i, name), array);
  }
  return arrays;
}

}  // namespace

void write_checkpoint(const std::string& path, const std::vector<Array>& params, const StateDict& state) {
  io::Metadata metadata{{"optimizer", state.optimizer}, {"seed", std::to_string(state.seed)}};
  for (std::size_t group = 0; group < state.settings.size(); ++group) {
    metadata[fmt::format("groups.{}.size", group)] = std::to_string(state.group_sizes[group]);
    for (const auto& [keyword, value] : state.settings[group]) {
      metadata[fmt::format("groups.{}.{}", group, keyword)] = fmt::format("{}", value);
    }
  }
  io::write_sealed("save", path, format, named_arrays(params, state), metadata);
}

Checkpoint::Checkpoint(const std::string& path) : path_(path), file_("load", path, format) {
  const io::Metadata& metadata = file_.reader().metadata();
  header_.optimizer = file_.text("optimizer");
  header_.seed = file_.number<std::uint32_t>("seed");
  for (int group = 0; metadata.contains(fmt::format("groups.{}.size", group)); ++group) {
    const std::string prefix = fmt::format("groups.{}.", group);
    auto& settings = header_.settings.emplace_back();
    for (auto entry = metadata.lower_bound(prefix); entry != metadata.end() && entry->first.starts_with(prefix);
         ++entry) {
      const std::string& key = entry->first;
      if (key == prefix + "size") {
        header_.group_sizes.push_back(file_.number<int>(key));
      } else {
        settings[key.substr(prefix.size())] = file_.number<double>(key);
      }
    }
  }
  file_.verify();
}

void Checkpoint::read_into(const std::vector<Array>& params, const StateDict& state) const {
  const NamedArrays arrays = named_arrays(params, state);
  const auto& entries = file_.reader().entries();
  for (const auto& [name, array] : arrays) {
    require<FileError>(entries.contains(name), "load: {} is for other arrays: it lacks '{}'", path_, name);
    const auto& entry = entries.at(name);
    require<FileError>(entry.type.dtype == array.dtype() && entry.shape == array.shape(),
                       "load: {} is for other arrays: its '{}' is {} {}, but this optimizer's is {} {}", path_, name,
                       entry.type.dtype, entry.shape, array.dtype(), array.shape());
  }
  for (const auto& [name, entry] : entries) {
    require<FileError>(arrays.contains(name), "load: {} is for other arrays: this optimizer keeps no '{}'", path_,
                       name);
  }
  for (const auto& [name, array] : arrays) file_.reader().read(entries.at(name), array);
}

}  // namespace warploom::ops::optim
