#include "warploom/error.hpp"

#include <charconv>
#include <set>
#include <vector>

#include "core/require.hpp"

namespace warploom {
namespace {

/// The line numbers in a log, which compilers write as "(12)" or ":12:".
std::set<std::size_t> blamed_lines(std::string_view log) {
  constexpr std::size_t most = 5;
  std::set<std::size_t> lines;
  for (std::size_t at = 0; at < log.size() && lines.size() < most; ++at) {
    if (log[at] != '(' && log[at] != ':') continue;
    std::size_t number = 0;
    const auto [end, error] = std::from_chars(log.data() + at + 1, log.data() + log.size(), number);
    if (error != std::errc() || end == log.data() + log.size() || *end != (log[at] == '(' ? ')' : ':')) continue;
    lines.insert(number);
    // What follows on this line of the log is a column or the message.
    at = std::min(log.find('\n', at), log.size());
  }
  return lines;
}

std::string describe_failure(std::string_view kernel, std::string_view log, std::string_view source) {
  std::string text = fmt::format("{}: the kernel did not compile:\n{}\n", kernel, log);
  const std::set<std::size_t> blamed = blamed_lines(log);
  for (std::size_t number = 1; !source.empty(); ++number) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(source.size(), line.size() + 1));
    if (blamed.contains(number - 1) || blamed.contains(number) || blamed.contains(number + 1)) {
      text += fmt::format("{}{:5} | {}\n", blamed.contains(number) ? '>' : ' ', number, line);
    }
  }
  return text;
}

}  // namespace

CompileError::CompileError(std::string_view kernel, std::string log, std::string source)
    : Error(describe_failure(kernel, log, source)), log_(std::move(log)), source_(std::move(source)) {}

void ensure(bool condition, const char* what, const char* file, int line) {
  require<Error>(condition, "a fault in Warploom itself, at {}:{}: {}", file, line, what);
}

}  // namespace warploom
