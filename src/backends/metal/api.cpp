#include "backends/metal/api.hpp"

#include "core/host/libraries.hpp"
#include "core/require.hpp"

namespace warploom::backends::metal {

Api::Api(const SharedLibrary& framework, const SharedLibrary& runtime) : Runtime(runtime) {
  framework.bind(copy_all_devices, "MTLCopyAllDevices");
}

const Api& api() {
  static const Api& loaded = *[] {
    try {
      // On Linux these can only be the tests' stand-in.
      const SharedLibrary framework(
          host::names_here({.gnu_linux = {"Metal"}, .macos = {"/System/Library/Frameworks/Metal.framework/Metal"}}));
      const SharedLibrary runtime(
          host::names_here({.gnu_linux = {"libobjc.A.dylib"}, .macos = {"/usr/lib/libobjc.A.dylib"}}));
      return new Api(framework, runtime);
    } catch (const Unsupported& error) {
      fail<Unsupported>("it needs macOS ({})", error.what());
    }
  }();
  return loaded;
}

Owned new_object(const char* class_name) { return Owned(api().init(api().alloc(api().find_class(class_name)))); }

Id make_string(const std::string& text) {
  return api().make_string(api().find_class("NSString"), text.c_str(), utf8_string_encoding);
}

std::string text_of(Id string) {
  const char* characters = api().characters(string);
  return characters != nullptr ? characters : "";
}

std::string reason_of(Id error) { return error != nullptr ? text_of(api().description(error)) : "no reason was given"; }

}  // namespace warploom::backends::metal
