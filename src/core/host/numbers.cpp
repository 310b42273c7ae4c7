#ifdef __APPLE__
#include <xlocale.h>
#endif

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <locale>

#include "core/host/system.hpp"

namespace warploom::host {

std::optional<double> parse_real(std::string_view text) {
#ifdef __cpp_lib_to_chars
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return {};
#else
  // strtod would also take spaces, a plus sign and hexadecimal.
  if (text.empty() || text[0] == '+' || text.find_first_of(" \t\n\v\f\rxX") != std::string_view::npos) return {};
  static const auto plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string ended(text);
  char* end = nullptr;
  errno = 0;
  const double value = strtod_l(ended.c_str(), &end, plain);
  const bool is_out_of_range = errno == ERANGE && (value == 0 || std::isinf(value));
  if (is_out_of_range || end != ended.c_str() + ended.size()) return {};
#endif
  return value;
}

}  // namespace warploom::host
