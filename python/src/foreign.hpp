#pragma once

#include "module.hpp"

// What another library's array means beyond its bytes: a mask, or a place in PyTorch's autograd.
namespace warploom::python {

/// Refuses a NumPy array that has masked elements, also inside nested lists.
void require_unmasked(nb::handle object);

/// Whether autograd would record an op on this object.
bool is_tracked(nb::handle object);
void warn_of_lost_gradient(std::string_view op);

/// Whether it is PyTorch's. Never imports PyTorch.
bool is_tensor(nb::handle object);
/// For x, which has just borrowed the tensor's memory. Each write through x then raises the tensor's version, which is
/// how autograd finds out, and any use of x fails once PyTorch has moved that memory.
void watch_tensor(const Array& x, nb::handle tensor);

}  // namespace warploom::python
