#pragma once

#include <algorithm>
#include <string>

namespace warploom::print {

/// A line comment in every dialect, without its newline. Whatever could end or continue one becomes a space: WGSL has
/// line breaks beyond ASCII, and '?' starts the trigraph for a backslash.
inline std::string comment(std::string text) {
  std::replace_if(text.begin(), text.end(), [](char c) { return c < ' ' || c > '~' || c == '\\' || c == '?'; }, ' ');
  return "// " + text;
}

}  // namespace warploom::print
