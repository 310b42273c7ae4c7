#include "warploom/io.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "core/require.hpp"
#include "exchange.hpp"
#include "warploom/quant.hpp"

namespace warploom::python {
namespace {

using quant::QuantizedArray;

nb::typed<nb::dict, nb::str, nb::any> load_any(nb::handle path, DeviceLike device, bool keep_dtypes) {
  const quant::NamedWeights loaded =
      without_gil([keep_dtypes, name = to_path(path), chosen = to_optional_device(device)] {
        return quant::load_dict(name, chosen, {keep_dtypes});
      });
  nb::dict result;
  for (const auto& [name, weights] : loaded)
    result[nb::cast(name)] =
        weights.index() == 0 ? wrap(std::get<0>(weights)) : nb::cast(std::get<1>(weights), nb::rv_policy::copy);
  return result;
}

void save_any(nb::handle path, const nb::dict& arrays, const std::optional<Metadata>& metadata) {
  quant::NamedWeights weights;
  for (const auto [key, x] : arrays) {
    const std::string name = to_array_name(key);
    if (nb::isinstance<QuantizedArray>(x)) {
      weights.emplace(name, nb::cast<const QuantizedArray&>(x));
    } else {
      weights.emplace(name, as_saved(x));
    }
  }
  without_gil([&, name = to_path(path)] { quant::save_dict(name, weights, {metadata.value_or(Metadata())}); });
}

}  // namespace

std::string to_array_name(nb::handle key) {
  require<ArgumentTypeError>(nb::isinstance<nb::str>(key), "the names of arrays must be strings, not {}",
                             nb::inst_name(key).c_str());
  return nb::cast<std::string>(key);
}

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
        without_gil([name = to_path(path), array = as_saved(x)] { save(name, array); });
      },
      "path"_a, "x"_a,
      "Writes a .npy file; bfloat16 is written as float32. An interruption leaves the earlier file whole.");
  module.def(
      "load_metadata",
      [](nb::handle path) { return without_gil([name = to_path(path)] { return load_metadata(name); }); }, "path"_a,
      "The text that a .safetensors or .gguf file holds beside its arrays. GGUF's numbers and lists come as JSON.");
  module.def("save_dict", save_any, "path"_a, "arrays"_a, "metadata"_a = nb::none(),
             "Writes named arrays, plain or quantized, as a .safetensors file, with any `metadata`, a dict of strings. "
             "An interruption leaves the earlier file whole.");
  module.def("load_dict", load_any, "path"_a, "device"_a = nb::none(), nb::kw_only(), "keep_dtypes"_a = false,
             "Reads the named arrays of a .safetensors, .npz or .gguf file, or of the shards that a JSON index lists. "
             "Quantized ones come as quant.QuantizedArray.");
}

}  // namespace warploom::python
