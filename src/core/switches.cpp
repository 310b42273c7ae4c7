#include "core/switches.hpp"

#include "core/log.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace warploom {

bool is_switched_on(const char* variable, bool by_default) {
  const std::string setting = environment(variable);
  const std::optional<bool> is_on = setting.empty() ? by_default : parse_switch(setting);
  if (!is_on) warn(std::string("ignoring ") + variable + "=" + setting + ": it must be 1 or 0, or on or off");
  return is_on.value_or(by_default);
}

}  // namespace warploom
