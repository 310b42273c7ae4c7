#pragma once

#include <span>

#include "runtime/driver.hpp"

namespace warploom::api {

/// By the speed that one GPU reaches through them; cpu is last.
std::span<const runtime::Backend> fastest_backends_first();
/// In the order in which devices are listed, and the default one is chosen.
std::span<const runtime::Backend> backends();
/// The devices of one that has not must pass a self-check before they are used.
bool has_run_on_hardware(const runtime::Backend& backend);
std::span<const runtime::SourceTarget> source_targets();

/// Has the calling thread wait for software drivers as it ends. The one that loaded the library does so already.
void expect_exit_on_this_thread();

}  // namespace warploom::api
