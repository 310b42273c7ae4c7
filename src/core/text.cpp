#include "core/text.hpp"

#include <algorithm>
#include <numeric>

#include "core/host/system.hpp"

namespace warploom {
namespace {

/// With spaces for brackets, and "x" for each way to write "times".
std::string plain_list(std::string_view text) {
  constexpr std::string_view times_sign = "\xc3\x97";
  std::string plain;
  while (!text.empty()) {
    const bool is_sign = text.starts_with(times_sign);
    const char c = is_sign || text[0] == '*' || text[0] == 'X' ? 'x' : text[0];
    plain += c == '(' || c == ')' || c == '[' || c == ']' ? ' ' : c;
    text.remove_prefix(is_sign ? times_sign.size() : 1);
  }
  return plain;
}

}  // namespace

std::string_view trimmed(std::string_view text, std::string_view padding) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(padding)));
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : separators[0];
    depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
    if (separators.find(c) == std::string_view::npos || (depth > 0 && i < text.size())) continue;
    if (const std::string_view piece = trimmed(text.substr(start, i - start)); !piece.empty()) pieces.push_back(piece);
    start = i + 1;
  }
  return pieces;
}

std::string printable(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown(text.substr(0, longest));
  std::replace_if(shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text.size() > longest ? shown + "..." : shown;
}

bool is_hex(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == std::string_view::npos; }

std::size_t edit_distance(std::string_view typed, std::string_view known) {
  constexpr std::size_t longest_compared = 64;
  const std::string a = lower_case(typed.substr(0, longest_compared)), b = lower_case(known);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const bool differs = letter != b[j];
      const std::size_t best = std::min({diagonal + (differs ? 1 : 0), row[j] + 1, row[j + 1] + 1});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

template <>
std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return host::parse_real(text);
}

std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text) {
  const std::string plain = plain_list(text);
  std::string_view list = trimmed(plain);
  if (list.ends_with(',')) list.remove_suffix(1);  // as in Python's (3,)

  // A list has one kind of separator, so "1,500x2" is not read as three numbers.
  const std::size_t first = list.find_first_of(",;x");
  const bool has_marks = first != std::string_view::npos;
  const std::vector<std::string_view> pieces = split(list, has_marks ? list.substr(first, 1) : " \t");
  if (has_marks && std::ssize(pieces) != std::count(list.begin(), list.end(), list[first]) + 1) return std::nullopt;
  std::vector<std::int64_t> values;
  for (const std::string_view piece : pieces) {
    const std::optional<std::int64_t> value = parse_number<std::int64_t>(piece);
    if (!value || (!values.empty() && piece.size() > 1 && piece[0] == '0')) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(trimmed(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace warploom
