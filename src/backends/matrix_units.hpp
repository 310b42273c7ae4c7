#pragma once

#include <string_view>
#include <vector>

#include "warploom/matrix_unit.hpp"

// The matrix units of the cards whose layouts are published.
namespace warploom::backends {

/// For a compute capability, written as 86 for 8.6.
std::vector<MatrixUnit> nvidia_matrix_units(int capability);
/// For an architecture such as "gfx942" or "gfx1100", in waves of 64 on CDNA and of 32 on RDNA.
std::vector<MatrixUnit> amd_matrix_units(std::string_view architecture);

}  // namespace warploom::backends
