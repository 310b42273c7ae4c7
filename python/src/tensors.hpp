#pragma once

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
  /// Of a dense tensor. It needs no GIL, and is null in older releases of PyTorch.
  void* address(nb::handle tensor) const;

 private:
  /// From PyTorch's stable C interface. Each takes a tensor's handle, and returns 0 or an error.
  template <class Result>
  using Getter = int (*)(void* handle, Result* result);
  struct Api {
    Getter<std::int32_t> layout, dtype, device_index;
    Getter<std::int64_t> ndim;
    Getter<std::int64_t*> shape, strides;
    Getter<void*> address;
    /// The stable interface lacks this one.
    bool (*is_negated)(void* handle);
  };

  void* handle_of(nb::handle tensor) const { return reinterpret_cast<void**>(tensor.ptr()) + handle_word_; }

  nb::object grad_;
  nb::object tensor_type_;
  Api api_{};
  /// Where a Python tensor's handle points, in words from its start. 0 in older releases of PyTorch, whose tensors are
  /// read through their attributes.
  std::ptrdiff_t handle_word_ = 0;
};

}  // namespace warploom::python
