#include "metal_source.hpp"

#include <cctype>
#include <cstring>

#include "gpu.hpp"

namespace stand_in {
namespace {

constexpr std::size_t npos = std::string::npos;
constexpr unsigned buffer_slots = 31;

std::string refusal(const std::string& reason) { return "\n#error " + reason + "\n"; }

/// C++ would compute with such a number in double, which Metal does not have.
bool has_real_without_suffix(const std::string& source) {
  for (std::size_t at = 0; (at = source.find('.', at + 1)) != npos;) {
    const std::string before = word_before(source, at);
    if (before.empty() || std::isdigit(before[0]) == 0) continue;
    if (std::strchr("fh", source[source.find_first_not_of("0123456789e+-", at + 1)]) == nullptr) return true;
  }
  return false;
}

/// What a parameter such as "device float* x [[buffer(1)]]" is given. Buffers are also described in `slots`.
std::string argument_for(const std::string& parameter, std::string& slots) {
  const std::size_t brackets = parameter.find("[[");
  if (brackets == npos) return refusal("a parameter has no attribute");
  const std::string name = word_before(parameter, brackets);
  std::string type = parameter.substr(0, parameter.rfind(name, brackets));
  const auto is = [&](const char* attribute) { return find_word(parameter, attribute, brackets) != npos; };
  if (is("buffer")) {
    const unsigned slot = number_after(std::string_view(parameter).substr(brackets), "buffer", 0);
    const std::size_t mark = type.find_last_of("*&");
    if (slot >= buffer_slots || mark == npos)
      return refusal("a buffer is a pointer or a reference, in a slot up to 30");
    const std::string pointee = type.substr(0, mark), index = "[" + std::to_string(slot) + "]";
    // A pointer may be to an empty array.
    const bool is_reference = type[mark] == '&';
    slots += "  slots" + index + " = {" + (is_reference ? "sizeof(" + pointee + ")" : "1") + ", alignof(" + pointee +
             ")};\n";
    return (is_reference ? "*(" : "(") + pointee + "*)arguments" + index;
  }
  const char* value = is("thread_index_in_threadgroup") || is("thread_position_in_threadgroup") ? "local_id"
                      : is("threadgroup_position_in_grid")                                      ? "group_id"
                      : is("threadgroups_per_grid")                                             ? "group_count"
                      : is("threads_per_threadgroup")                                           ? "group_size"
                      : is("thread_position_in_grid")
                          ? "group_id * stand_in::place.group_size + stand_in::place.local_id"
                          : nullptr;
  return value == nullptr ? refusal("an attribute is unknown") : type + "{stand_in::place." + value + "}";
}

std::string exports_of(const std::string& source) {
  std::string exports;
  for (std::size_t at = 0; (at = find_word(source, "kernel", at + 1)) != npos;) {
    const std::size_t open = source.find('(', at), end = source.rfind(')', source.find('{', open));
    const std::size_t start = source.find_last_of(";}", at) + 1;
    std::string arguments, slots;
    for (std::size_t first = open + 1; first < end;) {
      const std::size_t last = std::min(source.find(',', first), end);
      arguments += (arguments.empty() ? "" : ", ") + argument_for(source.substr(first, last - first), slots);
      first = last + 1;
    }
    const std::string name = word_before(source, open);
    const unsigned threads =
        number_after(std::string_view(source).substr(start, at - start), "max_total_threads_per_threadgroup", 0);
    exports += exported(name, name + "(" + arguments + ")", threads, slots);
  }
  return exports;
}

}  // namespace

std::string metal_for_host(const std::string& given, int version) {
  std::string source = without_comments(given);
  for (const char* type : {"double", "double2", "long long"}) {
    if (find_word(source, type) != npos) return refusal(std::string("Metal has no ") + type);
  }
  if (has_real_without_suffix(source)) return refusal("a real number has no suffix");
  const std::string exports = exports_of(source);
  for (std::size_t at = 0; (at = find_word(source, "threadgroup", at + 1)) != npos;) {
    // It declares a variable, and not a pointer or a reference.
    if (std::strchr("[;", source[source.find_first_of("[;*&", at)]) == nullptr) continue;
    constexpr std::string_view shared = "STAND_IN_SHARED ";
    source.insert(at, shared);
    at += shared.size();
  }
  return "#define __METAL_VERSION__ " + std::to_string(version) + "\n#line 1 \"program_source\"\n" + source + exports;
}

}  // namespace stand_in
