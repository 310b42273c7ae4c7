#include "io/npz.hpp"

#include <algorithm>

#include "core/host/libraries.hpp"
#include "core/require.hpp"
#include "core/shared_library.hpp"
#include "core/text.hpp"
#include "io/libzip.hpp"
#include "io/npy.hpp"

namespace warploom::io {
namespace {

SharedLibrary open_libzip() {
  try {
    return SharedLibrary(host::names_here({.gnu_linux = {"libzip.so.5", "libzip.so.4"},
                                           .macos = {"libzip.5.dylib"},
                                           .windows = {"zip.dll", "libzip.dll"}}));
  } catch (const Unsupported& error) {
    fail<Unsupported>("reading a .npz file needs libzip, which cannot be loaded: {}", error.what());
  }
}

struct Libzip : zip::Functions {
  SharedLibrary library = open_libzip();

  Libzip() {
    library.bind(open, "zip_open");
    library.bind(discard, "zip_discard");
    library.bind(get_num_entries, "zip_get_num_entries");
    library.bind(stat_index, "zip_stat_index");
    library.bind(strerror, "zip_strerror");
    library.bind(fopen_index, "zip_fopen_index");
    library.bind(fread, "zip_fread");
    library.bind(fclose, "zip_fclose");
    library.bind(file_strerror, "zip_file_strerror");
  }
};

const Libzip& libzip() {
  static const Libzip loaded;
  return loaded;
}

/// Deflate spends at least 2 bits on its longest match, of 258 bytes.
constexpr std::uint64_t greatest_deflate_ratio = 258 * 8 / 2;

/// One file of an archive. Reading is quick only from front to back, since it may be compressed.
class Member final : public Input {
 public:
  Member(const Input& file, zip::Archive* archive, const zip::Entry& entry)
      : Input(fmt::format("{} has '{}', which", file.subject(), printable(entry.name))),
        archive_(archive),
        entry_(entry) {}

  std::int64_t size() const override { return static_cast<std::int64_t>(entry_.size); }

  void read(std::int64_t offset, std::span<std::byte> destination) const override {
    if (stream_ == nullptr || offset < position_) {
      stream_.reset(libzip().fopen_index(archive_, entry_.index, 0));
      if (stream_ == nullptr) refuse(fmt::format("cannot be opened: {}", libzip().strerror(archive_)));
      position_ = 0;
    }
    skip_to(offset);
    take(destination);
  }

  /// libzip compares the checksum only when it is asked for more than there is.
  void verify_checksum() const {
    skip_to(size());
    std::byte more{};
    if (const std::int64_t count = libzip().fread(stream_.get(), &more, 1); count != 0) refuse_as_damaged(count);
  }

 private:
  void take(std::span<std::byte> bytes) const {
    const std::int64_t count = libzip().fread(stream_.get(), bytes.data(), bytes.size());
    if (count != std::ssize(bytes)) refuse_as_damaged(count);
    position_ += std::ssize(bytes);
  }

  void skip_to(std::int64_t offset) const {
    for (std::byte skipped[4096]; position_ < offset;)
      take(std::span(skipped).first(std::min<std::int64_t>(std::ssize(skipped), offset - position_)));
  }

  [[noreturn]] void refuse_as_damaged(std::int64_t count) const {
    refuse(
        fmt::format("is damaged: {}", count < 0 ? libzip().file_strerror(stream_.get()) : "its size is not as listed"));
  }

  zip::Archive* archive_;
  zip::Entry entry_;
  mutable std::unique_ptr<zip::Stream, int (*)(zip::Stream*)> stream_{nullptr, libzip().fclose};
  mutable std::int64_t position_ = 0;
};

/// By the names of their arrays. Refuses sizes that the file cannot hold, so that none is allocated on trust.
std::map<std::string, zip::Entry> list_members(const Input& file, zip::Archive* archive) {
  std::map<std::string, zip::Entry> members;
  auto unclaimed = static_cast<std::uint64_t>(file.size());
  for (std::int64_t i = 0; i < libzip().get_num_entries(archive, 0); ++i) {
    zip::Entry entry;
    if (libzip().stat_index(archive, i, 0, &entry) != 0)
      file.refuse(fmt::format("is damaged: {}", libzip().strerror(archive)));
    std::string_view name = entry.name;
    // Folders, and what macOS adds when it makes an archive.
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (name.ends_with("/data.pkl"))
      file.refuse("is from torch.save, whose pickles are never loaded; save its tensors as .safetensors");
    const Member member(file, archive, entry);
    if (entry.method != zip::stored && entry.method != zip::deflated)
      member.refuse("is compressed by a method that NumPy does not use; zip it again with deflate");
    const std::uint64_t ratio = entry.method == zip::stored ? 1 : greatest_deflate_ratio;
    if (entry.compressed_size > unclaimed || entry.size > ratio * entry.compressed_size)
      member.refuse(fmt::format("claims {} bytes, more than the archive can hold", entry.size));
    unclaimed -= entry.compressed_size;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    if (!members.emplace(name, entry).second) file.refuse(fmt::format("has two arrays named '{}'", printable(name)));
  }
  return members;
}

}  // namespace

NamedArrays read_npz(const std::string& path, const Input& file, OptionalDevice device, const LoadOptions& options) {
  int code = 0;
  const std::unique_ptr<zip::Archive, void (*)(zip::Archive*)> archive(
      libzip().open(path.c_str(), zip::read_only, &code), libzip().discard);
  if (archive == nullptr)
    file.refuse(fmt::format("is a zip archive that is cut off or damaged (libzip's error {})", code));
  const std::map<std::string, zip::Entry> members = list_members(file, archive.get());
  // Every header is checked before any array is allocated.
  for (const auto& [name, entry] : members) open_npy(std::make_unique<Member>(file, archive.get(), entry));

  NamedArrays arrays;
  for (const auto& [name, entry] : members) {
    auto owned = std::make_unique<Member>(file, archive.get(), entry);
    const Member& member = *owned;
    const ArrayReader reader = open_npy(std::move(owned));
    arrays[name] = reader.read(device, options);
    member.verify_checksum();
  }
  return arrays;
}

}  // namespace warploom::io
