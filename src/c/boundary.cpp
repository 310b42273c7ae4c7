#include "c/boundary.hpp"

#include <memory>
#include <new>

namespace warploom::c {
namespace {

thread_local std::string last_error;
thread_local const char* current_function = "";

warploom_status failed(warploom_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

}  // namespace

warploom_status note_failure() noexcept {
  try {
    throw;
  } catch (const InvalidArgument& error) {
    return failed(WARPLOOM_INVALID_ARGUMENT, error.what());
  } catch (const KernelNotFound& error) {
    return failed(WARPLOOM_KERNEL_NOT_FOUND, error.what());
  } catch (const Unsupported& error) {
    return failed(WARPLOOM_UNSUPPORTED, error.what());
  } catch (const OutOfMemory& error) {
    return failed(WARPLOOM_OUT_OF_MEMORY, error.what());
  } catch (const DeviceError& error) {
    return failed(WARPLOOM_DEVICE_ERROR, error.what());
  } catch (const FileNotFound& error) {
    return failed(WARPLOOM_FILE_NOT_FOUND, error.what());
  } catch (const FileError& error) {
    return failed(WARPLOOM_FILE_ERROR, error.what());
  } catch (const CompileError& error) {
    return failed(WARPLOOM_COMPILE_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failed(WARPLOOM_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return failed(WARPLOOM_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(WARPLOOM_INTERNAL_ERROR, "an exception of an unknown type was thrown");
  }
}

Entered::Entered(const char* function) : outer_(std::exchange(current_function, function)) {}
Entered::~Entered() { current_function = outer_; }

void refuse_null(std::string_view what) { fail("{}: {} is null", current_function, what); }

void give(std::span<const Array> arrays, std::span<warploom_array** const> results) {
  std::vector<std::unique_ptr<warploom_array>> handles(arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].defined()) handles[i].reset(new warploom_array{arrays[i]});
  }
  for (std::size_t i = 0; i < arrays.size(); ++i) *results[i] = handles[i].release();
}

}  // namespace warploom::c

const char* warploom_last_error() { return warploom::c::last_error.c_str(); }
const char* warploom_version() { return WARPLOOM_VERSION; }
