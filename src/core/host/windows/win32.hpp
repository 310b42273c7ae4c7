#pragma once

// Only this folder sees windows.h, whose macros take names such as `near` and `small`.
#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <string>
#include <string_view>

#include "core/host/system.hpp"

namespace warploom::host {

/// Throws Failure if the text is not UTF-8.
std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);
/// Absolute, and in the form that has no limit of 260 characters.
std::wstring long_path(std::string_view path);

Failure failure_of(DWORD error);

/// Calls `fill(buffer, capacity)` until the text fits. Win32's functions return its length if it does, and else at
/// least the capacity.
template <class Fill>
std::wstring text_from(const Fill& fill) {
  for (std::wstring text(MAX_PATH, L'\0');; text.resize(2 * text.size())) {
    const DWORD length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length < text.size()) return text.substr(0, length);
  }
}

}  // namespace warploom::host
