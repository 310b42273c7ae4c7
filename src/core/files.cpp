#include "core/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <tuple>
#include <utility>

#include "core/require.hpp"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// The system would stop at the NUL, and so name another file.
void require_no_nul(const std::string& path) {
  require<FileError>(path.find('\0') == std::string::npos, "a path cannot hold NUL; one follows '{}'", path.c_str());
}

/// The message takes the file's name, then the system's reason.
[[noreturn]] void fail_to_open(int error, fmt::format_string<const std::string&, const std::string&> message,
                               const std::string& name) {
  const std::string reason = std::strerror(error);
  if (error == ENOENT) fail<FileNotFound>(message, name, reason);
  fail<FileError>(message, name, reason);
}

/// Renaming onto a link would replace it, where the user means what it leads to, even if that is yet to be made.
fs::path followed(fs::path path) {
  std::error_code not_a_link;
  for (fs::path next; !(next = fs::read_symlink(path, not_a_link)).empty();) path = path.parent_path() / next;
  return path;
}

/// Makes a rename last through a loss of power, on the file systems that can.
void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

InputFile::InputFile(const std::string& path, const std::string& subject) : Input(subject) {
  require_no_nul(path);
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  descriptor_ = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor_ < 0) fail_to_open(errno, "{} cannot be opened: {}", subject);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    refuse(S_ISDIR(status.st_mode) ? "is a folder" : "is a pipe or a device, not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::int64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count = pread(descriptor_, destination.data(), destination.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) refuse(fmt::format("cannot be read: {}", count < 0 ? std::strerror(errno) : "it shrank"));
    destination = destination.subspan(count);
    offset += count;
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
  struct stat earlier{};
  const bool exists = stat(path_.c_str(), &earlier) == 0;
  check(exists || errno == ENOENT);  // which also rules out a loop of links
  if (exists) {
    require<FileError>(S_ISREG(earlier.st_mode), "cannot write {}: it is {}", path_,
                       S_ISDIR(earlier.st_mode) ? "a folder" : "a pipe or a device, not a regular file");
    // A rename would pay no heed to a file's being read-only.
    check(faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0);
  }

  const fs::path target = followed(path_);
  target_ = target;
  constexpr std::size_t longest_stem = 128;  // a name of the greatest length has no room for a suffix
  temporary_ = target.parent_path() / fmt::format("{}.{:08x}.part", target.filename().string().substr(0, longest_stem),
                                                  std::random_device()());
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  if (descriptor_ < 0) fail_to_open(errno, "cannot write {} in its folder: {}", path_);
  if (!exists) return;
  // Each is as far as this user and this file system allow.
  std::ignore = fchown(descriptor_, -1, earlier.st_gid);
  std::ignore = fchmod(descriptor_, earlier.st_mode & 0777);
  std::ignore = fchown(descriptor_, earlier.st_uid, -1);
}

StagedFile::~StagedFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void StagedFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    check(count > 0);
    bytes = bytes.subspan(count);
  }
}

void StagedFile::finish() {
  if (descriptor_ < 0) return;
  check(!durable_ || fsync(descriptor_) == 0);
  check(close(std::exchange(descriptor_, -1)) == 0);
}

void StagedFile::commit() {
  finish();
  check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
  if (durable_) sync_folder(fs::path(target_).parent_path());
}

void StagedFile::check(bool succeeded) const {
  if (!succeeded) fail<FileError>("cannot write {}: {}", path_, std::strerror(errno));
}

void replace_file(const std::string& path, std::string_view contents, bool durable) {
  StagedFile file(path, durable);
  file.write(contents);
  file.commit();
}

}  // namespace warploom
