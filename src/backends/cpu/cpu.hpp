#pragma once

#include <memory>
#include <string_view>

#include "runtime/driver.hpp"

namespace warploom::backends::cpu {

runtime::Drivers discover();

inline constexpr std::string_view simulator_profiles[] = {"wide32", "wide64", "narrow", "small", "turing",
                                                          "ampere", "cdna3",  "rdna3",  "opaque"};

/// The interpreter with a GPU's limits, so that ops choose their GPU plans. It always checks.
std::unique_ptr<runtime::Driver> make_simulator(std::string_view profile);

}  // namespace warploom::backends::cpu
