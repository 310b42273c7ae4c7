// The public functions, which choose a reader by what the file holds.
#include "core/require.hpp"
#include "core/text.hpp"
#include "io/formats.hpp"
#include "io/gguf.hpp"
#include "io/npy.hpp"
#include "io/npz.hpp"
#include "io/safetensors.hpp"
#include "io/shards.hpp"
#include "io/vecs.hpp"
#include "warploom/io.hpp"

namespace warploom {
namespace {

NamedArrays read_plain_gguf(const Input& file, OptionalDevice device) {
  const io::GgufReader reader(file);
  for (const auto& [name, entry] : reader.entries()) {
    if (entry.is_quantized())
      file.refuse(fmt::format("holds '{}' as {}; read it with quant::load_dict", printable(name), entry.type->name));
  }
  NamedArrays arrays;
  for (const auto& [name, entry] : reader.entries()) arrays[name] = reader.read(entry, device);
  return arrays;
}

}  // namespace

io::ArrayReader io::open_array(const std::string& path) {
  auto file = std::make_unique<InputFile>(path, "load: " + path);
  // `save` writes .npy under any name.
  const std::optional<DType> dtype = format_of(*file) == Format::npy ? std::nullopt : vecs_dtype(path);
  return dtype ? open_vecs(std::move(file), *dtype) : open_npy(std::move(file));
}

Array load(const std::string& path, OptionalDevice device) { return load(path, device, {}); }
NamedArrays load_dict(const std::string& path, OptionalDevice device) { return load_dict(path, device, {}); }

Array load(const std::string& path, OptionalDevice device, const LoadOptions& options) {
  return io::open_array(path).read(device, options);
}

NamedArrays load_dict(const std::string& path, OptionalDevice device, const LoadOptions& options) {
  const InputFile file(path, "load_dict: " + path);
  const io::Format format = io::format_of(file);
  if (format != io::Format::safetensors && io::vecs_dtype(path)) file.refuse("holds one array; read it with load");
  if (format == io::Format::gguf) return read_plain_gguf(file, device);
  if (format == io::Format::zip) return io::read_npz(path, file, device, options);
  if (format == io::Format::json) return io::read_shards(path, file, device, options);
  const io::SafetensorsReader reader("load_dict", path);
  NamedArrays arrays;
  for (auto [name, entry] : reader.entries()) {
    entry.type = io::loaded_type(entry.type, options);
    arrays[name] = reader.read(entry, device);
  }
  return arrays;
}

Metadata load_metadata(const std::string& path) {
  const InputFile file(path, "load_metadata: " + path);
  if (io::format_of(file) == io::Format::gguf) return io::read_gguf_metadata(file);
  return io::SafetensorsReader("load_metadata", path).metadata();
}

}  // namespace warploom
