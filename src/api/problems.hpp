#pragma once

#include "warploom/specialize.hpp"

// From a Problem to a call that can run.
namespace warploom::api {

/// Adds what the example has and the problem lacks. Every form then names its parameter and its dtype.
registry::Problem completed(const registry::Op& op, registry::Problem problem);

/// A completed problem whose first array has about `elements`, if the op allows that and the caller gave no shapes.
/// Lengths that change are made odd if `ragged`.
registry::Problem resized(const registry::Op& op, const registry::Problem& problem, std::int64_t elements,
                          bool ragged = false);

/// For a completed problem. Unless the device is offline, the arrays hold seeded random numbers.
registry::Call make_call(const registry::Op& op, const registry::Problem& problem, Device device);

/// The call with each of its arrays replaced.
registry::Call with_arrays(const registry::Call& call, const std::function<Array(const Array&)>& replace);
/// Each array argument, with its parameter's name.
std::vector<std::pair<std::string, Array>> arrays_of(const registry::Call& call);

bool has_default(const registry::Call& call, int position);
/// "sum(x=float32[512, 512], axis=0)", without the parameters that have their defaults.
std::string describe(const registry::Call& call);
/// With every digit that it takes to read the number back.
std::string describe(Scalar number);

}  // namespace warploom::api
