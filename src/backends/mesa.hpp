#pragma once

#include "core/host/system.hpp"
#include "core/log.hpp"

namespace warploom::backends {

/// For DeviceInfo::max_loop_iterations.
inline constexpr int lavapipe_loop_iterations = 65535;

/// Where there is no desktop, Mesa's Vulkan device selector prints errors while it looks for one. Only this turns it
/// off.
inline void silence_mesa_without_desktop() {
  if (environment("XDG_RUNTIME_DIR").empty() && !host::variable("NODEVICE_SELECT"))
    host::set_variable("NODEVICE_SELECT", "1");
}

}  // namespace warploom::backends
