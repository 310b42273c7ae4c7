#pragma once

#include <atomic>
#include <concepts>

#include "warploom/operand.hpp"
#include "warploom/registry.hpp"

namespace warploom::runtime {

using Values = std::vector<registry::Value>;

/// An option as the registry holds it. What is left out (an empty optional, an undefined array) is None.
template <class T>
registry::Value to_value(const T& value) {
  if constexpr (std::is_same_v<T, Array>) {
    return value.defined() ? registry::Value(value) : registry::Value();
  } else if constexpr (std::is_same_v<T, Operand>) {
    return value.is_array() ? registry::Value(value.array()) : registry::Value(value.number());
  } else if constexpr (std::is_same_v<T, DType> || std::is_same_v<T, Device> || std::is_same_v<T, registry::Value>) {
    return value;
  } else if constexpr (std::is_convertible_v<T, Scalar>) {
    return Scalar(value);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(value);
  } else if constexpr (requires { value.has_value(); }) {
    return value.has_value() ? to_value(*value) : registry::Value();
  } else if constexpr (requires { value.begin()->view(); }) {
    return std::vector<Array>(value.begin(), value.end());
  } else {
    return std::vector<std::int64_t>(value.begin(), value.end());
  }
}

/// What every public op begins with, before it checks its arguments:
///
///     const runtime::OpEntry entry("softmax", x, options.axis, options.out);
///     if (entry) return entry.result();
///
/// While it lives the op is a range in a profiler, and takes the choices that were tuned for such a call. It is true if
/// a user's variant has done the call. With no profiler, tuning or variant it costs one atomic load.
class OpEntry {
 public:
  /// The arguments follow the op's signature in the registry. A name that is not there gives only the range.
  template <class... Arguments>
  explicit OpEntry(std::string_view op, const Arguments&... arguments) {
    if (is_watched()) [[unlikely]] {
      enter(op, [&] { return Values{to_value(arguments)...}; });
    }
  }
  /// For an op whose arguments are not a fixed list.
  template <std::invocable ListArguments>
  OpEntry(std::string_view op, const ListArguments& list_arguments) {
    if (is_watched()) [[unlikely]] {
      enter(op, list_arguments);
    }
  }
  explicit OpEntry(const registry::Call& call) {
    if (is_watched()) [[unlikely]] {
      enter(call);
    }
  }
  ~OpEntry() {
    if (scope_ != nullptr) [[unlikely]] {
      leave();
    }
  }
  OpEntry(const OpEntry&) = delete;
  OpEntry& operator=(const OpEntry&) = delete;

  explicit operator bool() const { return is_done_; }
  const registry::Results& results() const;
  Array result(std::size_t position = 0) const { return results()[position]; }

  /// Makes entries look for variants and tuned choices from now on.
  static void watch();

 private:
  struct Scope;

  static bool is_watched() { return watched.load(std::memory_order_relaxed); }
  void enter(std::string_view op, const std::function<Values()>& list_arguments);
  void enter(const registry::Call& call);
  void leave() noexcept;

  /// True until the first entry has looked for a profiler and for tuning files.
  static std::atomic<bool> watched;
  Scope* scope_ = nullptr;
  bool is_done_ = false;
};

}  // namespace warploom::runtime
