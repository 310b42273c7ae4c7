#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading what people type. Nothing here depends on the locale.
namespace warploom {

std::string_view trimmed(std::string_view text, std::string_view padding = " \t\r\n");
/// Of ASCII letters.
std::string lower_case(std::string_view text);
/// Splits at separators outside brackets, trims the pieces, and drops the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
/// Short, and without control characters, for a message that quotes a file.
std::string printable(std::string_view text);
/// Whether it has only the digits in which we write hashes.
bool is_hex(std::string_view text);
/// How many letters must be added, dropped or changed, whatever their case. Only the first 64 of `typed` count.
std::size_t edit_distance(std::string_view typed, std::string_view known);

/// Empty unless the whole text is a number that T can hold.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}
template <>
std::optional<double> parse_number(std::string_view text);

/// "3x4", "3,4", "(3, 4)", "[3 4]" and their like. Refuses what may be one number in groups of digits: "1,024".
std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text);
/// true, yes, on or 1, and their opposites, in any letter case.
std::optional<bool> parse_switch(std::string_view text);

}  // namespace warploom
