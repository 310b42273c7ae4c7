#include "io/sealed.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/require.hpp"
#include "io/array_reader.hpp"

namespace warploom::io {
namespace {

/// Each piece is hashed with the hash so far as its seed.
class Checksum {
 public:
  explicit Checksum(const Metadata& metadata) {
    for (const auto& [key, value] : metadata) {
      if (key != "checksum") add(fmt::format("{}={}", key, value));
    }
  }
  /// `stream` gives its sink the array's bytes, in as many parts as it likes.
  void add_array(const std::string& name, const std::function<void(const ByteSink&)>& stream) {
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

}  // namespace

std::string checksum(const NamedArrays& arrays, const Metadata& metadata) {
  Checksum sum(metadata);
  for (const auto& [name, array] : arrays)
    sum.add_array(name, [&](const ByteSink& sink) { write_elements(array, array.dtype(), sink); });
  return sum.text();
}

void write_sealed(std::string_view op, const std::string& path, const SealedFormat& format, const NamedArrays& arrays,
                  Metadata metadata) {
  metadata["format"] = format.name;
  metadata["version"] = std::to_string(format.version);
  // The checksum precedes the data in the file. Fetching each array twice keeps no copy on the host.
  metadata["checksum"] = checksum(arrays, metadata);
  write_safetensors(op, path, arrays, metadata);
}

SealedFile::SealedFile(std::string_view op, const std::string& path, const SealedFormat& format)
    : subject_(fmt::format("{}: {}", op, path)), file_(op, path) {
  require<FileError>(file_.metadata().contains("format") && text("format") == format.name,
                     "{} is not {}; load_dict reads other safetensors files", subject_, format.description);
  const int version = number<int>("version");
  require<FileError>(version <= format.version,
                     "{} has format version {}, newer than the {} that this release reads; upgrade Warploom", subject_,
                     version, format.version);
  if (version < 1) refuse_as_damaged(fmt::format("its version is {}", version));
}

const std::string& SealedFile::text(const std::string& key) const {
  if (!file_.metadata().contains(key)) refuse_as_damaged("it has no " + key);
  return file_.metadata().at(key);
}

void SealedFile::verify() const {
  Checksum sum(file_.metadata());
  for (auto [name, entry] : file_.entries()) {
    entry.type = loaded_type(entry.type, {.keep_dtypes = true});
    sum.add_array(name, [&](const ByteSink& sink) { file_.read(entry, sink); });
  }
  if (sum.text() != text("checksum"))
    refuse_as_damaged(
        fmt::format("its checksum is {}, but its contents give {}", printable(text("checksum")), sum.text()));
}

void SealedFile::refuse_as_damaged(std::string_view reason) const {
  fail<FileError>("{} is damaged: {}", subject_, reason);
}

}  // namespace warploom::io
