#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace warploom {

/// A driver loaded at run time. It stays loaded, since drivers do not survive being unloaded.
class SharedLibrary {
 public:
  /// Throws Unsupported, saying why, to have a library passed over.
  using Check = std::function<void(const SharedLibrary&)>;

  /// Opens the first of these file names or paths that loads and passes `check`. Throws Unsupported, with the reason,
  /// if none does.
  explicit SharedLibrary(const std::vector<std::string>& candidates, const Check& check = {});
  /// The library of that name, if the process has already loaded it.
  static std::optional<SharedLibrary> in_process(const std::string& name);

  /// The file name or path that it was opened by.
  const std::string& name() const { return name_; }

  /// Throws Unsupported if the symbol is missing.
  template <class Function>
  void bind(Function*& pointer, const char* symbol) const {
    pointer = reinterpret_cast<Function*>(address(symbol));
  }
  void* address(const char* symbol) const;
  /// Null if the symbol is missing.
  void* find(const char* symbol) const;

 private:
  SharedLibrary() = default;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace warploom
