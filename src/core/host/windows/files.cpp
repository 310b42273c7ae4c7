#include "core/host/files.hpp"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "core/host/windows/win32.hpp"

namespace warploom::host {
namespace {

constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// Only the low 32 bits of a handle are significant, so one fits in a Descriptor.
HANDLE handle_of(Descriptor file) { return LongToHandle(file); }

/// A count is 32 bits wide, and network drives refuse far less than that.
DWORD transfer_size(std::size_t bytes) { return static_cast<DWORD>(std::min<std::size_t>(bytes, 16 << 20)); }

void check(BOOL succeeded) {
  if (succeeded == FALSE) throw failure_of(GetLastError());
}

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

/// A folder too. Null, with the reason in GetLastError, if it cannot be opened.
Handle try_to_open(const std::wstring& path, DWORD access) {
  const HANDLE file =
      CreateFileW(path.c_str(), access, share_all, nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  return {file == INVALID_HANDLE_VALUE ? nullptr : file, CloseHandle};
}

Handle open_existing(const std::string& path, DWORD access) {
  const std::wstring wide = long_path(path);
  Handle file = try_to_open(wide, access);
  check(file != nullptr);
  return file;
}

OpenFile describe(const Handle& file) {
  if (GetFileType(file.get()) != FILE_TYPE_DISK) return {};
  FILE_STANDARD_INFO info{};
  check(GetFileInformationByHandleEx(file.get(), FileStandardInfo, &info, sizeof(info)));
  return {.kind = info.Directory != 0 ? FileKind::folder : FileKind::regular, .size = info.EndOfFile.QuadPart};
}

/// The file's access control list, or nothing on a file system with none.
std::vector<std::byte> permissions_of(const std::wstring& path) {
  DWORD size = 0;
  GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> permissions(size);
  if (GetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, permissions.data(), size, &size) == 0) return {};
  return permissions;
}

/// Unlike MoveFileEx, this replaces a file that is open. It takes NTFS, and Windows 10 version 1607.
bool rename_as_posix_does(const std::wstring& source, const std::wstring& target, bool durable) {
  // FILE_RENAME_INFO for FileRenameInfoEx, which older SDKs lack.
  struct Request {
    DWORD flags;
    HANDLE folder;
    DWORD name_bytes;
    wchar_t name[32768];
  };
  constexpr auto file_rename_info_ex = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD replace_if_exists = 1;
  constexpr DWORD posix_semantics = 2;
  const auto request = std::make_unique<Request>();
  request->flags = replace_if_exists | posix_semantics;
  request->name_bytes = static_cast<DWORD>(target.copy(request->name, std::size(request->name) - 1) * sizeof(wchar_t));
  const Handle file = try_to_open(source, DELETE | GENERIC_WRITE);
  if (!file || SetFileInformationByHandle(file.get(), file_rename_info_ex, request.get(), sizeof(Request)) == 0)
    return false;
  if (durable) FlushFileBuffers(file.get());
  return true;
}

}  // namespace

OpenFile open_to_read(const std::string& path) {
  Handle handle = open_existing(path, GENERIC_READ);
  OpenFile file = describe(handle);
  if (file.kind == FileKind::regular) file.descriptor = HandleToLong(handle.release());
  return file;
}

std::size_t read_some(Descriptor file, std::int64_t offset, std::span<std::byte> destination) {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  check(ReadFile(handle_of(file), destination.data(), transfer_size(destination.size()), &count, &position) != 0 ||
        GetLastError() == ERROR_HANDLE_EOF);
  return count;
}

FileKind kind_of(const std::string& path) {
  const std::wstring wide = long_path(path);
  if (const Handle file = try_to_open(wide, FILE_READ_ATTRIBUTES)) return describe(file).kind;
  if (const Failure failure = failure_of(GetLastError()); !failure.is_absent) throw failure;
  return FileKind::absent;
}

std::string follow_links(const std::string& path) {
  const DWORD attributes = GetFileAttributesW(long_path(path).c_str());
  if (attributes == INVALID_FILE_ATTRIBUTES || (attributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return path;
  const Handle file = open_existing(path, FILE_READ_ATTRIBUTES);
  const std::wstring end = text_from(
      [&](wchar_t* buffer, DWORD capacity) { return GetFinalPathNameByHandleW(file.get(), buffer, capacity, 0); });
  check(!end.empty());
  return narrow(end);
}

void require_writable(const std::string& path) {
  if ((GetFileAttributesW(long_path(path).c_str()) & FILE_ATTRIBUTE_READONLY) != 0) throw Failure{"it is read-only"};
  open_existing(path, GENERIC_WRITE);
}

Descriptor create_file(const std::string& path, const std::string& model) {
  std::vector<std::byte> permissions = model.empty() ? std::vector<std::byte>() : permissions_of(long_path(model));
  SECURITY_ATTRIBUTES security{sizeof(security), permissions.empty() ? nullptr : permissions.data(), FALSE};
  const std::wstring wide = long_path(path);
  const HANDLE file =
      CreateFileW(wide.c_str(), GENERIC_WRITE, FILE_SHARE_READ, &security, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr);
  check(file != INVALID_HANDLE_VALUE);
  return HandleToLong(file);
}

std::size_t write_some(Descriptor file, std::span<const std::byte> bytes) {
  DWORD count = 0;
  check(WriteFile(handle_of(file), bytes.data(), transfer_size(bytes.size()), &count, nullptr));
  return count;
}

void flush_to_disk(Descriptor file) { check(FlushFileBuffers(handle_of(file))); }

void close_file(Descriptor file) { check(CloseHandle(handle_of(file))); }

void discard(Descriptor file) noexcept { CloseHandle(handle_of(file)); }

void rename_over(const std::string& source, const std::string& target, bool durable) {
  const std::wstring from = long_path(source);
  const std::wstring to = long_path(target);
  const DWORD flags = MOVEFILE_REPLACE_EXISTING | (durable ? MOVEFILE_WRITE_THROUGH : 0);
  // Virus scanners and indexers hold a new file for a moment. The waits add up to a second.
  for (DWORD wait_ms = 1;; wait_ms *= 2) {
    if (rename_as_posix_does(from, to, durable) || MoveFileExW(from.c_str(), to.c_str(), flags) != 0) return;
    const DWORD error = GetLastError();
    if (wait_ms > 512 || (error != ERROR_SHARING_VIOLATION && error != ERROR_ACCESS_DENIED)) throw failure_of(error);
    Sleep(wait_ms);
  }
}

void remove_file(const std::string& path) noexcept { DeleteFileW(long_path(path).c_str()); }

}  // namespace warploom::host
