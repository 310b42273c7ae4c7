#pragma once

#include <functional>
#include <memory>

namespace warploom::python {

/// A context manager that keeps a C++ guard alive from `__enter__` to `__exit__`.
struct Scope {
  std::function<std::shared_ptr<void>()> make_guard;

  void enter() const;
  void exit() const;
};

}  // namespace warploom::python
