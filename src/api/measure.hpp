#pragma once

#include "warploom/tune.hpp"

// Timing calls, and comparing their results.
namespace warploom::api {

/// The problem's, else the default. Refuses an offline one.
Device device_to_try(const registry::Problem& problem);

double seconds_now();
/// The time of one call, from a batch that lasts about `budget` seconds. The work has run once before.
double time_batch(Device device, const std::function<void()>& work, double budget);
double median(std::vector<double> values);

/// The problem at a size that keeps the device busy, unless it has shapes of its own.
registry::Call call_for_timing(const registry::Op& op, const registry::Problem& problem, Device device);

/// The error and tolerance of the result that is furthest from its own tolerance. Works on `expected`'s device.
CheckResult compare(const registry::Results& actual, const registry::Results& expected);

}  // namespace warploom::api
