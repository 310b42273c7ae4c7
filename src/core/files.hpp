#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// Everything here throws FileError.
namespace warploom {

/// An open regular file, which stays the same one if another is renamed into its place.
class InputFile {
 public:
  /// Messages start with `subject`, such as "load: x.npy".
  InputFile(const std::string& path, std::string subject);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  std::int64_t size() const { return size_; }
  void read(std::int64_t offset, std::span<std::byte> destination) const;
  /// Shorter than `length` if the file ends first.
  std::string text(std::int64_t offset, std::int64_t length) const;

  /// The reason reads on from the file's name: "is empty".
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  std::string subject_;
  int descriptor_ = -1;
  std::int64_t size_ = 0;
};

/// A temporary file beside `path`, which takes its place whole or not at all: a kill or a full disk leaves the earlier
/// file as it was. Links are followed, and the earlier file's permissions are kept.
class StagedFile {
 public:
  /// A `durable` file reaches the disk before it takes the name.
  explicit StagedFile(std::string path, bool durable = true);
  /// Removes the temporary file, unless it was committed.
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  /// Where links lead.
  const std::string& target() const { return target_; }

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Ends the writing, after which the disk cannot turn out to be full. To replace several files, finish all first.
  void finish();
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_, target_, temporary_;
  bool durable_;
  int descriptor_ = -1;
};

void replace_file(const std::string& path, std::string_view contents, bool durable = true);

}  // namespace warploom
