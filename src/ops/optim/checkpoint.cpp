#include "ops/optim/checkpoint.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/require.hpp"
#include "core/text.hpp"

namespace warploom::ops::optim {
namespace {

constexpr std::string_view format_name = "warploom.optim";
constexpr int format_version = 1;

NamedArrays named_arrays(const std::vector<Array>& params, const StateDict& state) {
  NamedArrays arrays;
  for (std::size_t i = 0; i < params.size(); ++i) {
    arrays.emplace(fmt::format("params.{}", i), params[i]);
    for (const auto& [name, array] : state.state[i]) arrays.emplace(fmt::format("state.{}.{}", i, name), array);
  }
  return arrays;
}

/// Each piece is hashed with the hash so far as its seed.
class Checksum {
 public:
  explicit Checksum(const io::Metadata& metadata) {
    for (const auto& [key, value] : metadata) {
      if (key != "checksum") add(fmt::format("{}={}", key, value));
    }
  }
  /// `stream` gives its sink the array's bytes, in as many parts as it likes.
  void add_array(const std::string& name, const std::function<void(const io::ByteSink&)>& stream) {
    add(name);
    XXH64_state_t state;
    XXH64_reset(&state, hash_);
    stream([&](std::span<const std::byte> bytes) { XXH64_update(&state, bytes.data(), bytes.size()); });
    hash_ = XXH64_digest(&state);
  }
  std::string text() const { return fmt::format("{:016x}", hash_); }

 private:
  void add(std::string_view text) { hash_ = XXH64(text.data(), text.size(), hash_); }
  std::uint64_t hash_ = 0;
};

template <class Number>
Number read_number(const std::string& path, std::string_view key, std::string_view text) {
  const std::optional<Number> value = parse_number<Number>(text);
  require<FileError>(value.has_value(), "load: {} is damaged: its {} is '{}'", path, printable(key), printable(text));
  return *value;
}

}  // namespace

void write_checkpoint(const std::string& path, const std::vector<Array>& params, const StateDict& state) {
  io::Metadata metadata{{"format", std::string(format_name)},
                        {"version", std::to_string(format_version)},
                        {"optimizer", state.optimizer},
                        {"seed", std::to_string(state.seed)}};
  for (std::size_t group = 0; group < state.settings.size(); ++group) {
    metadata[fmt::format("groups.{}.size", group)] = std::to_string(state.group_sizes[group]);
    for (const auto& [keyword, value] : state.settings[group]) {
      metadata[fmt::format("groups.{}.{}", group, keyword)] = fmt::format("{}", value);
    }
  }
  // The checksum precedes the data in the file. Fetching each array twice keeps no copy on the host.
  const NamedArrays arrays = named_arrays(params, state);
  Checksum checksum(metadata);
  for (const auto& [name, array] : arrays)
    checksum.add_array(name, [&](const io::ByteSink& sink) { io::write_elements(array, array.dtype(), sink); });
  metadata["checksum"] = checksum.text();
  io::write_safetensors("save", path, arrays, metadata);
}

Checkpoint::Checkpoint(const std::string& path) : path_(path), file_("load", path) {
  const io::Metadata& metadata = file_.metadata();
  const auto format = metadata.find("format");
  require<FileError>(format != metadata.end() && format->second == format_name,
                     "load: {} is not an optimizer's checkpoint; load_dict reads other safetensors files", path);
  const auto text = [&](const std::string& key) -> const std::string& {
    require<FileError>(metadata.contains(key), "load: {} is damaged: it has no {}", path, key);
    return metadata.at(key);
  };
  const int version = read_number<int>(path, "version", text("version"));
  require<FileError>(version <= format_version,
                     "load: {} has format version {}, newer than the {} that this release reads; upgrade Warploom",
                     path, version, format_version);
  require<FileError>(version >= 1, "load: {} is damaged: its version is {}", path, version);

  header_.optimizer = text("optimizer");
  header_.seed = read_number<std::uint32_t>(path, "seed", text("seed"));
  for (int group = 0; metadata.contains(fmt::format("groups.{}.size", group)); ++group) {
    const std::string prefix = fmt::format("groups.{}.", group);
    auto& settings = header_.settings.emplace_back();
    for (auto entry = metadata.lower_bound(prefix); entry != metadata.end() && entry->first.starts_with(prefix);
         ++entry) {
      const auto& [key, value] = *entry;
      if (key == prefix + "size") {
        header_.group_sizes.push_back(read_number<int>(path, key, value));
      } else {
        settings[key.substr(prefix.size())] = read_number<double>(path, key, value);
      }
    }
  }

  Checksum checksum(metadata);
  for (const auto& [name, entry] : file_.entries())
    checksum.add_array(name, [&](const io::ByteSink& sink) { file_.read(entry, sink); });
  require<FileError>(checksum.text() == text("checksum"),
                     "load: {} is damaged: its checksum is {}, but its contents give {}", path,
                     printable(text("checksum")), checksum.text());
}

void Checkpoint::read_into(const std::vector<Array>& params, const StateDict& state) const {
  const NamedArrays arrays = named_arrays(params, state);
  const auto& entries = file_.entries();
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
  for (const auto& [name, array] : arrays) file_.read(entries.at(name), array);
}

}  // namespace warploom::ops::optim
