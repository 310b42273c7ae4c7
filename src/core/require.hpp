#pragma once

#include <fmt/core.h>

#include <string>

#include "warploom/device.hpp"
#include "warploom/dims.hpp"
#include "warploom/dtype.hpp"
#include "warploom/error.hpp"

namespace warploom {

template <class E = InvalidArgument, class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> message, const Args&... args) {
  throw E(fmt::vformat(message, fmt::make_format_args(args...)));
}

/// The message names the op, the rule and the values received. It is formatted only on failure.
template <class E = InvalidArgument, class... Args>
void require(bool condition, fmt::format_string<const Args&...> message, const Args&... args) {
  if (!condition) [[unlikely]] {
    fail<E, Args...>(message, args...);
  }
}

/// For what only a fault in the library itself can make false.
void ensure(bool condition, const char* what, const char* file = __builtin_FILE(), int line = __builtin_LINE());

inline const std::string& to_string(const Device& device) { return device.str(); }

struct FormatAsString {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace warploom

template <>
struct fmt::formatter<warploom::DType> : warploom::FormatAsString {};
template <>
struct fmt::formatter<warploom::Dims> : warploom::FormatAsString {};
template <>
struct fmt::formatter<warploom::Device> : warploom::FormatAsString {};
