#include "warploom/io.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "exchange.hpp"

namespace warploom::python {

void bind_io(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "load",
      [](nb::handle path, DeviceLike device, bool keep_dtypes) {
        return without_gil([keep_dtypes, name = to_path(path), chosen = to_optional_device(device)] {
          return load(name, chosen, {keep_dtypes});
        });
      },
      "path"_a, "device"_a = nb::none(), nb::kw_only(), "keep_dtypes"_a = false,
      "Reads a .npy file of any version, byte order and memory order, or a .fvecs, .ivecs or .bvecs file.");
  module.def(
      "save",
      [](nb::handle path, nb::handle x) {
        const OptionalDevice device = if_array(x) != nullptr ? OptionalDevice() : Device("cpu");
        without_gil(
            [name = to_path(path), array = asarray(x, {.device = device, .detaches = true})] { save(name, array); });
      },
      "path"_a, "x"_a,
      "Writes a .npy file; bfloat16 is written as float32. An interruption leaves the earlier file whole.");
  module.def(
      "load_metadata",
      [](nb::handle path) { return without_gil([name = to_path(path)] { return load_metadata(name); }); }, "path"_a,
      "The text that a .safetensors or .gguf file holds beside its arrays. GGUF's numbers and lists come as JSON.");
}

}  // namespace warploom::python
