#include "cli/output.hpp"

#include <fmt/core.h>
#include <unistd.h>

namespace warploom::cli {

void print_json(const Json& json) { fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace)); }

void Progress::show(std::string_view activity) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K{}", activity);
}

}  // namespace warploom::cli
