#pragma once

#include "warploom/kernel/control.hpp"

namespace warploom::kernel {

/// The counterpart of `read`: gives each variable its value.
inline void assign(const Vars& variables, const Exprs& values) {
  for (std::size_t i = 0; i < variables.size(); ++i) variables[i] = values.at(i);
}

}  // namespace warploom::kernel
