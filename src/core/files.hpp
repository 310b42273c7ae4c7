#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// Everything here throws FileError.
namespace warploom {

/// Bytes to be parsed: a file, or a part of one.
class Input {
 public:
  /// Messages start with `subject`, such as "load: x.npy".
  explicit Input(std::string subject) : subject_(std::move(subject)) {}
  virtual ~Input() = default;
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  virtual std::int64_t size() const = 0;
  virtual void read(std::int64_t offset, std::span<std::byte> destination) const = 0;
  /// Shorter than `length` if the input ends first.
  std::string text(std::int64_t offset, std::int64_t length) const;

  const std::string& subject() const { return subject_; }
  /// The reason reads on from the file's name: "is empty".
  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  std::string subject_;
};

/// An open regular file, which stays the same one if another is renamed into its place.
class InputFile final : public Input {
 public:
  InputFile(const std::string& path, const std::string& subject);
  ~InputFile() override;

  std::int64_t size() const override { return size_; }
  void read(std::int64_t offset, std::span<std::byte> destination) const override;

 private:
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
  std::string path_, target_, temporary_;
  bool durable_;
  int descriptor_ = -1;
};

void replace_file(const std::string& path, std::string_view contents, bool durable = true);

}  // namespace warploom
