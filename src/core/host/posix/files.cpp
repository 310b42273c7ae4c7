#include "core/host/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <tuple>

#include "core/host/paths.hpp"

namespace warploom::host {
namespace {

namespace fs = std::filesystem;

/// macOS refuses to move 2 GiB in one call.
constexpr std::size_t longest_transfer = std::size_t{1} << 30;

void check(bool succeeded) {
  if (const int error = errno; !succeeded) throw Failure{std::strerror(error), error == ENOENT};
}

FileKind kind_in(const struct stat& status) {
  if (S_ISREG(status.st_mode)) return FileKind::regular;
  return S_ISDIR(status.st_mode) ? FileKind::folder : FileKind::other;
}

/// Repeats a read or a write that a signal interrupted.
template <class Transfer>
std::size_t transferred(const Transfer& transfer) {
  ssize_t count = transfer();
  while (count < 0 && errno == EINTR) count = transfer();
  check(count >= 0);
  return count;
}

bool sync_file(int descriptor) {
#ifdef F_FULLFSYNC
  // macOS's fsync leaves the data in the drive's cache. Not every file system has this.
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return true;
#endif
  return fsync(descriptor) == 0;
}

}  // namespace

fs::path to_path(std::string_view text) { return text; }

std::string to_text(const fs::path& path) { return path.string(); }

OpenFile open_to_read(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  check(descriptor >= 0);
  struct stat status{};
  const FileKind kind = fstat(descriptor, &status) == 0 ? kind_in(status) : FileKind::other;
  if (kind == FileKind::regular) return {descriptor, kind, status.st_size};
  close(descriptor);
  return {.kind = kind};
}

std::size_t read_some(Descriptor file, std::int64_t offset, std::span<std::byte> destination) {
  return transferred(
      [&] { return pread(file, destination.data(), std::min(destination.size(), longest_transfer), offset); });
}

FileKind kind_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) return kind_in(status);
  check(errno == ENOENT);  // which also rules out a loop of links
  return FileKind::absent;
}

std::string follow_links(const std::string& path) {
  fs::path end = path;
  std::error_code not_a_link;
  for (fs::path next; !(next = fs::read_symlink(end, not_a_link)).empty();) end = end.parent_path() / next;
  return end;
}

void require_writable(const std::string& path) { check(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0); }

Descriptor create_file(const std::string& path, const std::string& model) {
  struct stat earlier{};
  const bool has_model = !model.empty() && stat(model.c_str(), &earlier) == 0;
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, has_model ? 0600 : 0666);
  check(descriptor >= 0);
  if (has_model) {
    std::ignore = fchown(descriptor, -1, earlier.st_gid);
    std::ignore = fchmod(descriptor, earlier.st_mode & 0777);
    std::ignore = fchown(descriptor, earlier.st_uid, -1);
  }
  return descriptor;
}

std::size_t write_some(Descriptor file, std::span<const std::byte> bytes) {
  return transferred([&] { return write(file, bytes.data(), std::min(bytes.size(), longest_transfer)); });
}

void flush_to_disk(Descriptor file) { check(sync_file(file)); }

void close_file(Descriptor file) { check(close(file) == 0); }

void discard(Descriptor file) noexcept { close(file); }

void rename_over(const std::string& source, const std::string& target, bool durable) {
  check(std::rename(source.c_str(), target.c_str()) == 0);
  if (!durable) return;
  // The new name is in the folder, which not every file system can sync.
  const fs::path folder = fs::path(target).parent_path();
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  sync_file(descriptor);
  close(descriptor);
}

void remove_file(const std::string& path) noexcept { unlink(path.c_str()); }

}  // namespace warploom::host
