#pragma once

#include <cstdint>

// The part of libzip's ABI that we call, which is the same from version 1.0 on. The library is loaded at run time, so
// building needs none of it.
namespace warploom::io::zip {

struct Archive;
struct Stream;

/// zip_stat_t
struct Entry {
  std::uint64_t valid;
  const char* name;
  std::uint64_t index;
  std::uint64_t size;
  std::uint64_t compressed_size;
  std::int64_t modified;
  std::uint32_t crc;
  std::uint16_t method;
  std::uint16_t encryption;
  std::uint32_t flags;
};

constexpr int read_only = 16;
constexpr std::uint16_t stored = 0;
constexpr std::uint16_t deflated = 8;

struct Functions {
  Archive* (*open)(const char* path, int flags, int* error) = nullptr;
  void (*discard)(Archive*) = nullptr;
  std::int64_t (*get_num_entries)(Archive*, std::uint32_t flags) = nullptr;
  int (*stat_index)(Archive*, std::uint64_t index, std::uint32_t flags, Entry*) = nullptr;
  const char* (*strerror)(Archive*) = nullptr;
  Stream* (*fopen_index)(Archive*, std::uint64_t index, std::uint32_t flags) = nullptr;
  std::int64_t (*fread)(Stream*, void* destination, std::uint64_t bytes) = nullptr;
  int (*fclose)(Stream*) = nullptr;
  const char* (*file_strerror)(Stream*) = nullptr;
};

}  // namespace warploom::io::zip
