#pragma once

#include <string>

namespace warploom {

/// Tells the user of something that does not stop the call. The message starts with the op, as an error's does.
/// A C++ program sees each distinct message once on stderr. In Python it goes through `warnings.warn`, so an "error"
/// filter can make this throw.
void warn(const std::string& message);

/// For destructors and exit handlers, which must not throw: always on stderr.
void warn_on_stderr(const std::string& message);

/// The handler takes each warning first, and returns false to leave it for stderr.
void set_warning_handler(bool (*handler)(const std::string& message));

}  // namespace warploom
