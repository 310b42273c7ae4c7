#pragma once

namespace warploom {

/// Reads an environment variable as on or off, in any usual spelling. Warns of other values, and gives the default.
bool is_switched_on(const char* variable, bool by_default = false);

}  // namespace warploom
