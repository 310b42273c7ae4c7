#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "warploom/device.hpp"
#include "warploom/dims.hpp"
#include "warploom/dtype.hpp"
#include "warploom/error.hpp"
#include "warploom/scalar.hpp"

namespace warploom {

namespace runtime {
struct View;
}

/// A shared handle to a strided view of device memory. `=` rebinds the handle; `assign` writes elements.
class Array {
 public:
  /// No array, as for an option left out. Anything but `defined()` throws on it.
  Array() = default;
  explicit Array(std::shared_ptr<const runtime::View> view) : view_(std::move(view)) {}

  /// Copies row-major values from the host.
  template <class T, std::size_t Extent>
  Array(std::span<T, Extent> values, const Shape& shape, OptionalDevice device = {})
      : Array(from_bytes(std::as_bytes(values), shape, dtype_of<std::remove_const_t<T>>, device)) {}
  template <class T, std::size_t Extent>
  explicit Array(std::span<T, Extent> values, OptionalDevice device = {})
      : Array(values, Shape{static_cast<std::int64_t>(values.size())}, device) {}
  template <class T>
  Array(const std::vector<T>& values, const Shape& shape, OptionalDevice device = {})
      : Array(std::span(values), shape, device) {}
  template <class T>
  explicit Array(const std::vector<T>& values, OptionalDevice device = {}) : Array(std::span(values), device) {}
  static Array from_bytes(std::span<const std::byte> bytes, const Shape& shape, DType dtype,
                          OptionalDevice device = {});

  bool defined() const { return view_ != nullptr; }
  const Shape& shape() const;
  /// A negative axis counts from the end.
  std::int64_t shape(int axis) const;
  const Strides& strides() const;
  std::int64_t stride(int axis) const;
  int ndim() const { return shape().size(); }
  std::int64_t size() const;
  std::int64_t nbytes() const { return size() * itemsize(dtype()); }
  DType dtype() const;
  Device device() const;
  /// Row-major and without gaps.
  bool is_contiguous() const;
  /// The first element's address. Throws Unsupported on devices without addresses (opencl, webgpu).
  void* data_ptr() const;

  /// Python's x[start:stop:step] along one axis, as a view.
  Array slice(int axis, std::optional<std::int64_t> start, std::optional<std::int64_t> stop = {},
              std::int64_t step = 1) const;
  /// Python's x[index] along one axis, as a view.
  Array select(int axis, std::int64_t index) const;
  /// The axes reversed, as a view.
  Array T() const;

  /// Writes `source`, broadcast and cast, into these elements.
  void assign(const Array& source) const;
  void assign(Scalar value) const;
  /// Rounds to nearest even. This array itself if it has that dtype.
  Array astype(DType dtype) const;
  /// This array itself if it is on that device.
  Array to(Device device) const;

  /// Waits, then copies the elements out in row-major order. `destination` has `nbytes()` bytes.
  void copy_to_host(std::span<std::byte> destination) const;
  template <class Element>
  std::vector<Element> to_vector() const {
    const Array converted = astype(dtype_of<Element>);
    std::vector<std::conditional_t<std::is_same_v<Element, bool>, std::uint8_t, Element>> host(size());
    converted.copy_to_host(std::as_writable_bytes(std::span(host)));
    if constexpr (std::is_same_v<Element, bool>) {
      return {host.begin(), host.end()};
    } else {
      return host;
    }
  }
  /// The value of an array of one element.
  Scalar item() const;
  template <class Element>
  Element item() const {
    const Scalar value = item();
    if constexpr (ComplexNumber<Element>) {
      return Element(value.real(), value.imag());
    } else if constexpr (std::is_floating_point_v<Element>) {
      return static_cast<Element>(value.real());
    } else {
      return std::is_same_v<Element, bool> ? value.nonzero() : static_cast<Element>(value.integer());
    }
  }

  const runtime::View& view() const;

 private:
  std::shared_ptr<const runtime::View> view_;
};

/// The options of an op whose only keyword is `out`.
struct OutOptions {
  Array out{};
};

struct CreationOptions {
  std::optional<DType> dtype{};
  OptionalDevice device{};
};

/// Row-major and not initialised; of `default_dtype()` unless told.
Array empty(const Shape& shape, const CreationOptions& options = {});
Array empty_like(const Array& x, const CreationOptions& options = {});

struct BorrowOptions {
  /// Row-major if left out.
  std::optional<Strides> strides{};
  /// Runs once the last view is gone and the work queued on it has finished.
  std::function<void()> deleter{};
  bool read_only = false;
};

/// Views the caller's memory on a cpu, cuda or hip device.
Array from_pointer(void* pointer, const Shape& shape, DType dtype, Device device, BorrowOptions options = {});

}  // namespace warploom
