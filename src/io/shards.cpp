#include "io/shards.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "io/array_reader.hpp"
#include "io/safetensors.hpp"

namespace warploom::io {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// That of a safetensors header, which lists as many names.
constexpr std::int64_t max_index_bytes = 100'000'000;

/// For each shard, its arrays.
using Shards = std::map<fs::path, std::vector<std::string>>;

/// Takes the index as a stream of events, and keeps only its weight_map.
class IndexReader final : public json::json_sax_t {
 public:
  explicit IndexReader(const Input& index) : index_(index) {}

  Shards read() && {
    json::sax_parse(index_.text(0, index_.size()), this);
    if (shards_.empty())
      index_.refuse("is JSON text, but not the index of a model: it lists no arrays in a weight_map");
    return std::move(shards_);
  }

  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return other() && open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& key) override {
    if (depth_ == 1) in_map_ = key == "weight_map";
    name_ = key;
    return true;
  }

  bool string(std::string& file) override {
    if (!in_map_ || depth_ != 2) return other();
    // Links are followed, since download caches keep each shard as a link to elsewhere.
    const fs::path shard = host::to_path(file);
    if (file.find('\0') != std::string::npos || shard.has_root_path() || std::ranges::count(shard, fs::path("..")) > 0)
      index_.refuse(fmt::format("puts '{}' in '{}', which is outside its folder", printable(name_), printable(file)));
    if (!names_.insert(name_).second) index_.refuse(fmt::format("names '{}' twice", printable(name_)));
    shards_[shard.lexically_normal()].push_back(name_);
    return true;
  }

  bool null() override { return other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(std::int64_t /*value*/) override { return other(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(json::binary_t& /*value*/) override { return other(); }

  bool parse_error(std::size_t position, const std::string& /*token*/, const json::exception& /*error*/) override {
    index_.refuse(fmt::format("is cut off or damaged: it stops being JSON at its byte {}", position));
  }

 private:
  bool open() { return depth_++ < 2 || other(); }
  bool close() { return --depth_ >= 0; }
  bool other() const {
    if (in_map_) index_.refuse("has a damaged weight_map: it must give a file's name for each array");
    return true;
  }

  const Input& index_;
  Shards shards_;
  std::set<std::string> names_;
  std::string name_;
  std::int64_t depth_ = 0;
  bool in_map_ = false;
};

}  // namespace

NamedArrays read_shards(const std::string& path, const Input& index, OptionalDevice device,
                        const LoadOptions& options) {
  if (index.size() > max_index_bytes)
    index.refuse(fmt::format("has {} bytes; the most for the index of a model is {}", index.size(), max_index_bytes));
  const Shards shards = IndexReader(index).read();
  NamedArrays arrays;
  // Every shard is checked before any array is allocated, and only one is open at a time.
  for (const bool loads : {false, true}) {
    for (const auto& [file, names] : shards) {
      const SafetensorsReader shard("load_dict", host::to_text(host::to_path(path).parent_path() / file));
      for (const std::string& name : names) {
        const auto entry = shard.entries().find(name);
        if (entry == shard.entries().end())
          index.refuse(fmt::format("puts '{}' in {}, which lacks it", printable(name), printable(host::to_text(file))));
        SafetensorsEntry wanted = entry->second;
        wanted.type = loaded_type(wanted.type, options);
        if (loads) arrays[name] = shard.read(wanted, device);
      }
    }
  }
  return arrays;
}

}  // namespace warploom::io
