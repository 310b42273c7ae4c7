#pragma once

#include <nanobind/nanobind.h>

#include <string>

// What Python's stable ABI lacks. Release wheels are built on it; other builds take the quicker, direct way.
namespace warploom::python {

/// Of the object's type, such as "int" or "numpy.float64".
std::string name_of_type(nanobind::handle object);
bool holds_gil();
/// For a class: it passes the instance to `function` as its first argument.
nanobind::object instance_method(nanobind::handle function);

}  // namespace warploom::python
