#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "warploom/array.hpp"

// Sharing arrays with other libraries, for the Python and C faces. DLPack fixes the structs' layouts.
namespace warploom::api::dlpack {

struct Element {
  std::uint8_t code = 0;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  bool operator==(const Element&) const = default;
};

struct Tensor {
  void* data = nullptr;
  std::int32_t device_type = 0;
  std::int32_t device_index = 0;
  std::int32_t ndim = 0;
  Element element;
  std::int64_t* shape = nullptr;
  std::int64_t* strides = nullptr;
  std::uint64_t byte_offset = 0;
};

struct Legacy {
  Tensor tensor;
  void* owner = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

struct Versioned {
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* owner = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  Tensor tensor;
};
inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint64_t copied_flag = 2;

/// DLPack's device type and index.
std::pair<int, int> device_code(Device device);
Device device_of(int type, int index);
/// Whether other libraries can use arrays that lie there.
bool shares_memory(Device device);

/// A view of the tensor's memory. It keeps `owner` until the work queued on that memory has finished.
Array borrow(const Legacy& managed, std::shared_ptr<void> owner);
Array borrow(const Versioned& managed, std::shared_ptr<void> owner);

/// Throws if x has no values yet, and tells whoever lent its memory to us of this use.
void prepare_to_lend(const Array& x);
/// Each keeps x until its deleter is called.
Legacy* lend_legacy(const Array& x);
Versioned* lend(const Array& x);

}  // namespace warploom::api::dlpack
