#pragma once

#include "warploom/ode.hpp"

namespace warploom::ops::ode {

/// Gives a solution its derivatives from `columns`, which has a row for each column of each system (model.hpp). A
/// system with a column that failed takes that column's status.
void add_sensitivities(warploom::ode::Solution& solution, const warploom::ode::Solution& columns, int parameters);

}  // namespace warploom::ops::ode
