#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace warploom::python {

/// A context manager that keeps a C++ guard alive from `__enter__` to `__exit__`.
struct Scope {
  std::function<std::shared_ptr<void>()> make_guard;
  std::vector<std::shared_ptr<void>> guards{};
};

}  // namespace warploom::python
