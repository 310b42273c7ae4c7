// Array arguments, and shared and local memory.
#include <nanobind/stl/string.h>

#include "core/require.hpp"
#include "core/shape.hpp"
#include "kernel.hpp"
#include "lang/trace.hpp"
#include "runtime/checking.hpp"
#include "warploom/kernel/workgroup.hpp"

namespace warploom::python {
namespace {

using namespace nb::literals;
using kernel::Atomic;

std::string place() { return lang::Trace::current().place(caller()); }

kernel::Exprs shape_of(const KernelMemory& self) {
  kernel::Exprs shape;
  for (int axis = 0; axis < self.ndim; ++axis) shape.push_back(self.length(axis));
  return shape;
}

Expr coordinate(nb::handle key) {
  require<ArgumentTypeError>(!nb::isinstance<nb::slice>(key),
                             "{}: a kernel takes one element at a time; write a loop, or load_vector", place());
  const Expr x = to_expr(place(), key);
  require<IndexOutOfRange>(x.literal() == nullptr || x.literal()->real() >= 0,
                           "{}: a kernel's indices do not count from the end; write x[x.size - 1] for x[-1]", place());
  // A flat index would wrap in a narrow dtype.
  return is_integer(x.dtype()) && itemsize(x.dtype()) < 4 ? cast(x, int32) : x;
}

/// One index counts through all the elements, and a tuple has one for each axis.
kernel::Index index_of(const KernelMemory& self, nb::handle key) {
  if (!nb::isinstance<nb::tuple>(key)) return {coordinate(key), caller()};
  require<IndexOutOfRange>(std::cmp_equal(nb::len(key), self.ndim),
                           "{}: the array has {} axes, but there are {} indices", place(), self.ndim, nb::len(key));
  Expr index = self.ndim == 0 ? 0 : coordinate(key[0]);
  Expr is_inside = true;
  for (int axis = 1; axis < self.ndim; ++axis) {
    const Expr i = coordinate(key[axis]);
    index = index * self.length(axis) + i;
    is_inside = is_inside & (i >= 0) & (i < self.length(axis));
  }
  if (kernel::target().backend == "cpu" && runtime::CheckedKernels::are_wanted())
    index = kernel::select(is_inside, index, kernel::constant(runtime::outside_an_axis, int32));
  return {index, caller()};
}

/// `make` takes the number of elements.
KernelMemory on_chip(std::string_view op, const Shape& shape, const std::function<kernel::Memory(int)>& make) {
  const auto length = static_cast<int>(std::min<std::int64_t>(element_count(op, shape), 1 << 30));
  return {make(length), shape.size(), [shape](int axis) { return Expr(shape[axis]); }};
}

/// A length known while tracing is a Python int.
nb::object wrap_length(const Expr& x) { return x.literal() != nullptr ? wrap(*x.literal()) : wrap(x); }

}  // namespace

void bind_kernel_memory(nb::module_& kernel) {
  using Self = const KernelMemory&;
  nb::class_<KernelMemory> memory(
      kernel, "Memory",
      "An array argument, or shared or local memory. `x[i]` counts through all its elements in "
      "row-major order, and `x[i, j]` has an index for each axis.");
  memory.def_prop_ro("dtype", [](Self self) { return self.memory.dtype(); })
      .def_ro("ndim", &KernelMemory::ndim)
      .def_prop_ro("shape",
                   [](Self self) {
                     nb::list lengths;
                     for (const Expr& length : shape_of(self)) lengths.append(wrap_length(length));
                     return nb::tuple(lengths);
                   })
      .def_prop_ro("size",
                   [](Self self) {
                     Expr size = 1;
                     for (const Expr& length : shape_of(self)) size = size * length;
                     return nb::borrow<Traced>(wrap_length(size));
                   })
      .def("__getitem__", [](Self self, const Traced& key) { return self.memory.load(index_of(self, key)); })
      .def("__setitem__",
           [](Self self, const Traced& key, const Traced& value) { self.memory.store(index_of(self, key), value); })
      .def(
          "load_vector",
          [](Self self, const Traced& index, int count) {
            return wrap(self.memory.load_vector(index_of(self, index), count));
          },
          "index"_a, "count"_a,
          "`count` neighbours, a power of two. The first one's address must be a multiple of their size, or of 16 "
          "bytes.")
      .def(
          "store_vector",
          [](Self self, const Traced& index, const nb::sequence& values) {
            self.memory.store_vector(index_of(self, index), to_exprs(values));
          },
          "index"_a, "values"_a, "The reverse of `load_vector`.")
      .def(
          "compare_and_swap",
          [](Self self, const Traced& index, const Traced& expected, const Traced& value) {
            return self.memory.compare_and_swap(index_of(self, index), expected, value);
          },
          "index"_a, "expected"_a, "value"_a,
          "Atomically stores `value` if the element is `expected`. Gives what it was.");
  for (const auto& [name, operation] : {std::pair{"atomic_add", Atomic::add},
                                        {"atomic_min", Atomic::min},
                                        {"atomic_max", Atomic::max},
                                        {"atomic_and", Atomic::bit_and},
                                        {"atomic_or", Atomic::bit_or},
                                        {"atomic_exchange", Atomic::exchange}}) {
    memory.def(
        name,
        [operation = operation](Self self, const Traced& index, const Traced& value) {
          const Expr x = value;
          if (is_inexact(x.dtype()) && !is_inexact(self.memory.dtype())) {
            fail(
                "{}: an element of {} would drop the fraction of a {}; convert the value with astype, or use float32 "
                "memory",
                place(), self.memory.dtype(), x.dtype());
          }
          return self.memory.atomic(operation, index_of(self, index), x);
        },
        "index"_a, "value"_a, "Updates an int32 or uint32 element, or adds to a float32. Gives what it was before.");
  }
  for (const char* name : {"__len__", "__iter__"}) {
    memory.def(name, [](Self) -> nb::object {
      fail<ArgumentTypeError>("{}: an array's length is known only on the device; write x.size, and k.loop(x.size)",
                              place());
    });
  }

  kernel.def(
      "Shared",
      [](const Shape& shape, DType dtype, const std::string& name) {
        return on_chip("Shared", shape,
                       [&](int length) { return kernel::shared_memory(dtype, length, {.name = name}); });
      },
      "shape"_a, "dtype"_a = "float32", nb::kw_only(), "name"_a = "",
      "Memory that a workgroup shares. It is not initialised, and holds no dtype narrower than 32 bits.");
  kernel.def(
      "Local",
      [](const Shape& shape, DType dtype, const std::string& name) {
        return on_chip("Local", shape, [&](int length) { return kernel::local_memory(dtype, length, name); });
      },
      "shape"_a, "dtype"_a = "float32", nb::kw_only(), "name"_a = "",
      "A thread's own memory, for traced indices. With indices known while tracing, a list of Vars is faster.");
}

}  // namespace warploom::python
