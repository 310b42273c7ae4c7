#pragma once

#include <string_view>
#include <vector>

namespace warploom::runtime {

/// Every name that ops give to `choose` and `dispatch`, by which a forced plan's misspelt name is noticed.
const std::vector<std::string_view>& choice_names();

}  // namespace warploom::runtime
