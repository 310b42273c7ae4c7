#include "core/host/windows/win32.hpp"

#include "core/host/paths.hpp"
#include "warploom/error.hpp"

namespace warploom::host {

std::wstring widen(std::string_view text) {
  if (text.empty()) return {};
  std::wstring wide(text.size(), L'\0');
  const int size = static_cast<int>(text.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text.data(), size, wide.data(), size));
  if (wide.empty()) throw Failure{"the name is not in UTF-8"};
  return wide;
}

std::string narrow(std::wstring_view wide) {
  if (wide.empty()) return {};
  std::string text(3 * wide.size(), '\0');
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), static_cast<int>(wide.size()), text.data(),
                                  static_cast<int>(text.size()), nullptr, nullptr));
  return text;
}

std::wstring long_path(std::string_view path) {
  const std::wstring given = widen(path);
  const std::wstring full = text_from(
      [&](wchar_t* buffer, DWORD capacity) { return GetFullPathNameW(given.c_str(), capacity, buffer, nullptr); });
  if (full.size() < MAX_PATH || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC\)" + full.substr(2) : LR"(\\?\)" + full;
}

Failure failure_of(DWORD error) {
  wchar_t message[512];
  const DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, error, 0,
                                      message, static_cast<DWORD>(std::size(message)), nullptr);
  std::string reason = narrow({message, length});
  reason.resize(reason.find_last_not_of(". \r\n") + 1);
  return {reason.empty() ? "Windows error " + std::to_string(error) : reason,
          error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND};
}

std::filesystem::path to_path(std::string_view text) {
  try {
    return widen(text);
  } catch (const Failure& failure) {
    throw FileError(std::string(text) + ": " + failure.reason);
  }
}

std::string to_text(const std::filesystem::path& path) { return narrow(path.native()); }

}  // namespace warploom::host
