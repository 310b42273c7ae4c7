#include "io/formats.hpp"

#include <algorithm>

#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "core/text.hpp"
#include "core/warning.hpp"

namespace warploom::io {
namespace {

struct Signature {
  std::string_view start;
  std::string_view reason;
};

constexpr std::string_view pickle = "is a Python pickle, which is never loaded";
constexpr std::string_view recoded = "was damaged by being handled as text; copy it again, as a binary file";
constexpr Signature signatures[] = {
    {npy_magic, "is a .npy file; read it with load"},
    {"\xc2\x93NUMPY", recoded},
    {"\xef\xbf\xbdNUMPY", recoded},
    {"PK",
     "is a zip archive, as numpy.savez and torch.save write; read a .npz with load_dict, and save PyTorch's tensors "
     "as .safetensors"},
    {"\x80\x02", pickle},
    {"\x80\x03", pickle},
    {"\x80\x04", pickle},
    {"\x80\x05", pickle},
    {"cnumpy", pickle},
    {"\x1f\x8b", "is compressed with gzip; unpack it first"},
    {"\x89HDF", "is an HDF5 file"},
    {"GGUF", "is a GGUF file; read it with load_dict"},
    {"MATLAB", "is a MATLAB file"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch its content with git lfs pull"},
    {"<", "is a web page or XML, perhaps left by a failed download"},
    {"\xff\xfe{", "is JSON in UTF-16; save it as UTF-8"},
    {"{", "is JSON text; if it is the index of a model in several files, read it with load_dict"}};

/// The format has no magic: its header's length in 8 bytes, then a JSON object, perhaps after padding.
bool is_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         std::string_view("{ \t\r\n").find(start[8]) != std::string_view::npos;
}

constexpr std::int64_t start_bytes = 32;

/// For the wording of a refusal. UTF-16 starts with a byte order mark, and other text has no control characters.
bool is_text(const Input& file) {
  const std::string start = file.text(0, 512);
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ||
         std::ranges::all_of(start, [](unsigned char c) { return c >= ' ' || (c >= '\t' && c <= '\r'); });
}

/// Extensions from which a user or a program would infer a format.
constexpr std::string_view telling_extensions =
    ".npy .npz .safetensors .gguf .fvecs .ivecs .bvecs .csv .tsv .txt .json .xlsx .parquet .pt .pth .pkl .pickle "
    ".onnx .h5 .hdf5 .nc .mat .png .jpg .jpeg .tif .tiff .wav .gz .zip";

}  // namespace

Format format_of(const Input& file) {
  const std::string start = file.text(0, start_bytes);
  if (start.starts_with(npy_magic)) return Format::npy;
  if (is_safetensors(start)) return Format::safetensors;
  if (start.starts_with("GGUF")) return Format::gguf;
  if (start.starts_with("PK")) return Format::zip;
  return trimmed(start, "\xef\xbb\xbf \t\r\n").starts_with('{') ? Format::json : Format::unknown;  // after any BOM
}

void refuse_known_content(const Input& file) {
  const std::string start = file.text(0, start_bytes);
  if (start.empty()) file.refuse("is empty");
  if (is_safetensors(start)) file.refuse("is a .safetensors file; read it with load_dict");
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.start)) file.refuse(signature.reason);
  }
}

void require_format(const Input& file, Format expected) {
  if (format_of(file) == expected) return;
  refuse_known_content(file);
  if (expected == Format::npy && is_text(file))
    file.refuse("is text, not a .npy file; convert a table of numbers with numpy.loadtxt and numpy.save");
  file.refuse(fmt::format("is {}not a {}", is_text(file) ? "text, " : "damaged, or ",
                          expected == Format::npy ? ".npy file, as numpy.save writes" : ".safetensors file"));
}

std::string extension_of(const std::string& path) { return lower_case(host::to_text(host::to_path(path).extension())); }

void warn_if_misnamed(std::string_view op, const std::string& path, Format written) {
  const std::string extension = extension_of(path);
  const std::string_view fitting = written == Format::npy ? ".npy" : ".safetensors";
  if (extension == fitting || std::ranges::count(split(telling_extensions, " "), extension) == 0) return;
  warn(fmt::format("{}: {} is written in the {} format, not as {}; end its name with {}", op, path, fitting, extension,
                   fitting));
}

}  // namespace warploom::io
