#pragma once

#include <stdexcept>
#include <string>

namespace warploom {

/// Every error names the op, the rule and the values received, and leaves the device usable.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class InvalidArgument : public Error {
 public:
  using Error::Error;
};

class KernelNotFound : public Error {
 public:
  using Error::Error;
};

/// A dtype, back end or specialisation that this device or build does not have.
class Unsupported : public Error {
 public:
  using Error::Error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

class DeviceError : public Error {
 public:
  using Error::Error;
};

class FileError : public Error {
 public:
  using Error::Error;
};

class FileNotFound : public FileError {
 public:
  using FileError::FileError;
};

/// A driver refused a kernel. The message shows the log beside the lines that it blames.
class CompileError : public Error {
 public:
  CompileError(std::string_view kernel, std::string log, std::string source);
  const std::string& log() const { return log_; }
  const std::string& source() const { return source_; }

 private:
  std::string log_;
  std::string source_;
};

}  // namespace warploom
