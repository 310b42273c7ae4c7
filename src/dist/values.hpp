#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "warploom/dist.hpp"

// For ops that work across ranks.
namespace warploom::dist {

/// A line for `require_agreement`, about an array that must have the same values on every rank. With several ranks it
/// reads the whole array, and so waits for its device. An undefined array is described as absent.
std::string describe_values(const Group& group, std::string_view name, const Array& x);

/// Every rank's list, of whatever length, in the order of the ranks.
std::vector<std::int64_t> all_gather_list(const Group& group, std::span<const std::int64_t> own);

}  // namespace warploom::dist
