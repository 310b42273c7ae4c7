#include "core/files.hpp"

#include <algorithm>
#include <random>
#include <utility>

#include "core/host/files.hpp"
#include "core/host/paths.hpp"
#include "core/require.hpp"

namespace warploom {
namespace {

/// The system would stop at the NUL, and so name another file.
void require_no_nul(const std::string& path) {
  require<FileError>(path.find('\0') == std::string::npos, "a path cannot hold NUL; one follows '{}'", path.c_str());
}

/// The message takes the file's name, then the system's reason.
[[noreturn]] void fail_to_open(const host::Failure& failure,
                               fmt::format_string<const std::string&, const std::string&> message,
                               const std::string& name) {
  if (failure.is_absent) fail<FileNotFound>(message, name, failure.reason);
  fail<FileError>(message, name, failure.reason);
}

/// Runs some of the system's calls towards writing `path`.
template <class Calls>
auto writing(const std::string& path, const Calls& calls) {
  try {
    return calls();
  } catch (const host::Failure& failure) {
    fail<FileError>("cannot write {}: {}", path, failure.reason);
  }
}

std::string_view described(host::FileKind kind) {
  return kind == host::FileKind::folder ? "a folder" : "a pipe or a device, not a regular file";
}

std::string temporary_beside(const std::string& target) {
  constexpr std::size_t longest_stem = 128;  // a name of the greatest length has no room for a suffix
  const std::string name = host::to_text(host::to_path(target).filename());
  std::size_t kept = std::min(name.size(), longest_stem);
  while (kept > 0 && (name[kept] & 0xc0) == 0x80) --kept;  // Windows and macOS refuse half a character
  return fmt::format("{}.{:08x}.part", target.substr(0, target.size() - name.size() + kept), std::random_device()());
}

}  // namespace

InputFile::InputFile(const std::string& path, const std::string& subject) : Input(subject) {
  require_no_nul(path);
  try {
    const host::OpenFile file = host::open_to_read(path);
    if (file.kind != host::FileKind::regular) refuse(fmt::format("is {}", described(file.kind)));
    descriptor_ = file.descriptor;
    size_ = file.size;
  } catch (const host::Failure& failure) {
    fail_to_open(failure, "{} cannot be opened: {}", subject);
  }
}

InputFile::~InputFile() { host::discard(descriptor_); }

void InputFile::read(std::int64_t offset, std::span<std::byte> destination) const {
  try {
    while (!destination.empty()) {
      const std::size_t count = host::read_some(descriptor_, offset, destination);
      if (count == 0) refuse("cannot be read: it shrank");
      destination = destination.subspan(count);
      offset += static_cast<std::int64_t>(count);
    }
  } catch (const host::Failure& failure) {
    refuse("cannot be read: " + failure.reason);
  }
}

std::string Input::text(std::int64_t offset, std::int64_t length) const {
  std::string bytes(std::max<std::int64_t>(std::min(length, size() - offset), 0), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void Input::refuse(std::string_view reason) const { fail<FileError>("{} {}", subject_, reason); }

StagedFile::StagedFile(std::string path, bool durable) : path_(std::move(path)), durable_(durable) {
  require_no_nul(path_);
  require<FileError>(!path_.empty(), "cannot write to an empty path");
  const host::FileKind earlier = writing(path_, [&] { return host::kind_of(path_); });
  const bool exists = earlier != host::FileKind::absent;
  require<FileError>(!exists || earlier == host::FileKind::regular, "cannot write {}: it is {}", path_,
                     described(earlier));
  writing(path_, [&] {
    // A rename would pay no heed to a file's being read-only.
    if (exists) host::require_writable(path_);
    // It would also replace a link, where the user means what the link leads to.
    target_ = host::follow_links(path_);
  });
  temporary_ = temporary_beside(target_);
  try {
    descriptor_ = host::create_file(temporary_, exists ? target_ : "");
  } catch (const host::Failure& failure) {
    fail_to_open(failure, "cannot write {} in its folder: {}", path_);
  }
}

StagedFile::~StagedFile() {
  if (descriptor_ >= 0) host::discard(descriptor_);
  if (!temporary_.empty()) host::remove_file(temporary_);
}

void StagedFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t count = writing(path_, [&] { return host::write_some(descriptor_, bytes); });
    require<FileError>(count > 0, "cannot write {}: the system took no more of it", path_);
    bytes = bytes.subspan(count);
  }
}

void StagedFile::finish() {
  if (descriptor_ < 0) return;
  writing(path_, [&] {
    if (durable_) host::flush_to_disk(descriptor_);
    host::close_file(std::exchange(descriptor_, -1));
  });
}

void StagedFile::commit() {
  finish();
  writing(path_, [&] { host::rename_over(temporary_, target_, durable_); });
  temporary_.clear();
}

void replace_file(const std::string& path, std::string_view contents, bool durable) {
  StagedFile file(path, durable);
  file.write(contents);
  file.commit();
}

}  // namespace warploom
