#include "warploom/print.hpp"

#include "core/integers.hpp"
#include "core/require.hpp"

namespace warploom {
namespace {

std::string format_element(const Array& element) {
  const Scalar value = element.item();
  const auto part = [&](double number) {
    return real_dtype(element.dtype()) == float64 ? fmt::format("{}", number)
                                                  : fmt::format("{}", static_cast<float>(number));
  };
  if (element.dtype() == bool_) return value.nonzero() ? "true" : "false";
  if (is_integer(element.dtype())) return integer_text(value);
  if (!is_complex(element.dtype())) return part(value.real());
  const std::string imag = part(value.imag());
  return part(value.real()) + (imag.starts_with('-') ? "" : "+") + imag + "j";
}

/// Nested lists; if `brief`, with the middle of each long axis left out.
std::string format_values(const Array& x, bool brief, int depth) {
  if (x.ndim() == 0) return format_element(x);
  const std::string separator = x.ndim() == 1 ? ", " : ",\n" + std::string(depth, ' ');
  const std::int64_t length = x.shape(0), edge = brief ? 3 : length;
  std::string text = "[";
  for (std::int64_t i = 0; i < length; ++i) {
    if (i > 0) text += separator;
    if (i == edge && length > 2 * edge) {
      text += "..." + separator;
      i = length - edge;
    }
    text += format_values(x.select(0, i), brief, depth + 1);
  }
  return text + "]";
}

}  // namespace

std::string to_string(const Array& x) { return format_values(x, x.size() > 200 || x.size() == 0, 1); }

}  // namespace warploom
