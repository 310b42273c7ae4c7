#pragma once

#include <array>
#include <optional>

#include "module.hpp"

// Looking at PyTorch's tensors with nothing compiled against PyTorch.
namespace warploom::python {

/// Views a tensor without owning it. PyTorch orders the reuse of its memory on the stream that we launch on, so the
/// tensor need only outlive the launch, as for PyTorch's own kernels.
Array view_of(nb::handle tensor, Device device);

struct TensorPlace {
  std::int64_t address = 0;
  /// A hash of the device, dtype, shape and strides, for comparing with others from the same reader.
  std::uint64_t layout = 0;
  bool operator==(const TensorPlace&) const = default;
};

/// Fast enough to ask of thousands of tensors in every step.
class TensorReader {
 public:
  TensorReader();

  nb::object grad(nb::handle tensor) const { return nb::getattr(tensor, grad_); }
  /// Nothing for a tensor whose values do not lie in such a place, such as a sparse or a lazily negated one.
  std::optional<TensorPlace> place(nb::handle tensor) const;

  /// A copy of the at::Tensor inside a Python tensor, which must outlive it. The methods that take one need no GIL, and
  /// do not touch the Python object.
  struct Inner {
    void* implementation;
  };
  /// Nothing in older releases of PyTorch.
  std::optional<Inner> inner(nb::handle tensor) const;
  /// The word in which a dense tensor's storage keeps the address of its memory.
  void* const* memory_word(Inner tensor) const { return storage_of(tensor) + memory_word_; }
  /// Not for an inference tensor, which has no version.
  void increment_version(Inner tensor) const { api_.increment_version(&tensor); }
  /// What that reads, for prefetching.
  std::array<const void*, 2> version_records(Inner tensor) const;

 private:
  /// From PyTorch's stable C interface. Each takes a tensor's handle, and returns 0 or an error.
  template <class Result>
  using Getter = int (*)(void* handle, Result* result);
  struct Api {
    Getter<std::int32_t> layout, dtype, device_index;
    Getter<std::int64_t> ndim;
    Getter<std::int64_t*> shape, strides;
    Getter<void*> address;
    /// The stable interface lacks these.
    bool (*is_negated)(void* handle);
    void (*increment_version)(void* handle);
    void* const* (*version_counter)(void* handle);
  };

  void* handle_of(nb::handle tensor) const { return reinterpret_cast<void**>(tensor.ptr()) + handle_word_; }
  void** storage_of(Inner tensor) const { return static_cast<void***>(tensor.implementation)[storage_word_]; }

  nb::object grad_;
  nb::object tensor_type_;
  Api api_{};
  /// Where a Python tensor's handle points, in words from its start. 0 in older releases of PyTorch, whose tensors are
  /// read through their attributes.
  std::ptrdiff_t handle_word_ = 0;
  /// Where an implementation points to its storage, and that to its memory, likewise.
  std::ptrdiff_t storage_word_ = 0, memory_word_ = 0;
};

}  // namespace warploom::python
