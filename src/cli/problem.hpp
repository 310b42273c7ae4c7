#pragma once

#include "cli/commands.hpp"
#include "cli/spelling.hpp"
#include "warploom/specialize.hpp"

namespace warploom::cli {

/// Mistakes throw UsageError.
inline registry::Problem read_problem(const registry::Op& op, const ProblemOptions& options) {
  try {
    std::vector<std::string> assignments;
    for (const std::string& assignment : options.parameters) assignments.push_back(respelled(op, assignment));
    registry::Problem problem = registry::parse_problem(op, assignments);
    if (!options.dtype.empty()) problem.dtype = parse_dtype(options.dtype);
    for (const std::string& shape : options.shapes) problem.shapes.push_back(registry::parse_form(shape));
    return problem;
  } catch (const InvalidArgument& error) {
    throw UsageError(error.what());
  }
}

}  // namespace warploom::cli
