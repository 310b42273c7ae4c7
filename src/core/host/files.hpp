#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/host/system.hpp"

// The system's calls beneath core/files.hpp. They throw Failure.
namespace warploom::host {

/// An open file. No descriptor is negative.
using Descriptor = int;

enum class FileKind { absent, regular, folder, other };

struct OpenFile {
  /// Open only if the file is a regular one.
  Descriptor descriptor = -1;
  FileKind kind = FileKind::other;
  std::int64_t size = 0;
};

/// Waits for nothing, and lets others replace or remove the file meanwhile.
OpenFile open_to_read(const std::string& path);
/// Returns the number of bytes read, which is 0 only at the end of the file.
std::size_t read_some(Descriptor file, std::int64_t offset, std::span<std::byte> destination);

/// Of what links lead to.
FileKind kind_of(const std::string& path);
/// The path itself, unless it is a symbolic link.
std::string follow_links(const std::string& path);
void require_writable(const std::string& path);

/// Makes a file that must not exist yet. It gets the permissions of `model`, if that is not empty, as far as this user
/// and this file system allow.
Descriptor create_file(const std::string& path, const std::string& model);
std::size_t write_some(Descriptor file, std::span<const std::byte> bytes);
void flush_to_disk(Descriptor file);
/// Reports what the system had put off, such as a full disk. The file is closed either way.
void close_file(Descriptor file);
/// Closes a file whose contents no longer matter.
void discard(Descriptor file) noexcept;

/// In one step, even if `target` is being read. A `durable` rename lasts through a loss of power.
void rename_over(const std::string& source, const std::string& target, bool durable);
/// If it can.
void remove_file(const std::string& path) noexcept;

}  // namespace warploom::host
