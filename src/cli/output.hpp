#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace warploom::cli {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as a driver's log may have, are replaced.
std::string json_text(const Json& json);
void print_json(const Json& json);

/// Says what is going on, in one line that rewrites itself, if stderr is a terminal. The line goes when this does.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { show(""); }

  static void show(std::string_view activity);
};

}  // namespace warploom::cli
