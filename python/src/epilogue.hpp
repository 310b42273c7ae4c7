#pragma once

#include "module.hpp"
#include "ops/matmul/ending.hpp"

// The keywords `epilogue`, `extra` and a convolution's `activation`, which the registry does not know.
namespace warploom::python {

/// What such an op has at the end of its signature; empty for any other.
std::string_view epilogue_keywords(const registry::Op& op);

/// As `call_op`, for an op that has them.
nb::object call_with_epilogue(const registry::Op& op, PyObject* const* arguments, std::size_t positional,
                              PyObject* keywords);

/// In fuse.cpp. Runs `work` without the GIL, with a Python function as an epilogue. `beside` is an array of the call's.
registry::Results with_epilogue(nb::handle function, nb::handle extra, const Array& beside,
                                const std::function<registry::Results(TracedEpilogue, std::vector<Operand>)>& work);

}  // namespace warploom::python
