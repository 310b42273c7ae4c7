#include "cli/output.hpp"

#include <fmt/core.h>

#include "core/host/system.hpp"

namespace warploom::cli {

std::string json_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

void print_json(const Json& json) { fmt::print("{}", json_text(json)); }

void Progress::show(std::string_view activity) {
  if (host::stderr_is_terminal()) fmt::print(stderr, "\r\033[K{}", activity);
}

}  // namespace warploom::cli
