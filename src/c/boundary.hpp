#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/require.hpp"
#include "warploom/array.hpp"
#include "warploom/warploom.h"

// What every function of warploom.h shares: its handles, its checks of pointers, and turning exceptions into statuses.

struct warploom_array {
  warploom::Array array;
};

struct warploom_list {
  std::vector<std::pair<std::string, warploom_array>> entries;
};

namespace warploom::c {

/// Keeps the message of the exception being handled, and gives its status.
warploom_status note_failure() noexcept;

[[noreturn]] void refuse_null(std::string_view what);

template <class T>
T& required(T* pointer, std::string_view what) {
  if (pointer == nullptr) refuse_null(what);
  return *pointer;
}

/// While it lives, `refuse_null` names this function.
class Entered {
 public:
  explicit Entered(const char* function);
  ~Entered();
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

 private:
  const char* outer_;
};

/// Runs a C function's body. Its `outputs` must not be null, and are cleared first.
template <class Body, class... Outputs>
warploom_status guarded(const char* function, const Body& body, Outputs*... outputs) noexcept {
  try {
    const Entered entered(function);
    ((outputs != nullptr ? void(*outputs = {}) : void()), ...);
    (required(outputs, "the place for a result"), ...);
    body();
    return WARPLOOM_OK;
  } catch (...) {
    return note_failure();
  }
}

inline const char* text_of(const char* text, std::string_view what) { return &required(text, what); }
inline const Array& array_of(const warploom_array* x, std::string_view what) { return required(x, what).array; }
/// Undefined for null.
inline Array optional_array(const warploom_array* x) { return x == nullptr ? Array() : x->array; }
inline Device device_of(const char* name) { return name == nullptr ? default_device() : Device(name); }

template <class T>
std::span<T> span_of(T* first, std::size_t count, std::string_view what) {
  if (count > 0) required(first, what);
  return {first, count};
}

inline void give(const Array& x, warploom_array** result) { *result = new warploom_array{x}; }
/// Gives all of them or none. An undefined array becomes null.
void give(std::span<const Array> arrays, std::span<warploom_array** const> results);

}  // namespace warploom::c
