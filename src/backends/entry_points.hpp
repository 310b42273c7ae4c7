#pragma once

#include <utility>

#include "core/shared_library.hpp"

namespace warploom::backends {

/// The base of a table of a driver's functions, whose members initialise themselves: `int (*init)() = entry("init");`.
class EntryPoints {
 protected:
  explicit EntryPoints(SharedLibrary library) : library_(std::move(library)) {}

  struct Address {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  Address entry(const char* symbol) const { return {library_.address(symbol)}; }

 private:
  SharedLibrary library_;
};

}  // namespace warploom::backends
