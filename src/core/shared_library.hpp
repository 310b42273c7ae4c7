#pragma once

#include <string>
#include <vector>

namespace warploom {

/// A driver loaded at run time. It stays loaded, since drivers do not survive being unloaded.
class SharedLibrary {
 public:
  /// Opens the first of these file names or paths that loads. Throws Unsupported, with the loader's reason, if none
  /// does.
  explicit SharedLibrary(const std::vector<std::string>& candidates);

  /// Throws Unsupported if the symbol is missing.
  template <class Function>
  void bind(Function*& pointer, const char* symbol) const {
    pointer = reinterpret_cast<Function*>(address(symbol));
  }
  void* address(const char* symbol) const;
  /// Null if the symbol is missing.
  void* find(const char* symbol) const;

 private:
  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace warploom
