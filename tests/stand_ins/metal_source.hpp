#pragma once

#include <string>

namespace stand_in {

/// Metal source as C++14 for the host. What Metal would refuse becomes an #error. `version` is such as 310.
std::string metal_for_host(const std::string& source, int version);

}  // namespace stand_in
