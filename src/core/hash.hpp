#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace warploom {

/// 128 bits of XXH3: equal only for equal bytes, barring an adversary.
using Fingerprint = std::array<std::uint64_t, 2>;
Fingerprint fingerprint(std::string_view bytes);

}  // namespace warploom
