#include "io/formats.hpp"

#include <algorithm>

#include "core/require.hpp"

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
     "is a zip archive, as numpy.savez and torch.save write; unzip a .npz to get .npy files, and save PyTorch's "
     "tensors as .safetensors"},
    {"\x80", pickle},
    {"cnumpy", pickle},
    {"\x1f\x8b", "is compressed with gzip; unpack it first"},
    {"\x89HDF", "is an HDF5 file"},
    {"GGUF", "is a GGUF file"},
    {"MATLAB", "is a MATLAB file"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch its content with git lfs pull"},
    {"<", "is a web page or XML, perhaps left by a failed download"},
    {"{", "is JSON text; if it is the index of a model in several files, load each of those"}};

/// The format has no magic: its header's length in 8 bytes, then a JSON object, perhaps after padding.
bool is_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         std::string_view("{ \t\r\n").find(start[8]) != std::string_view::npos;
}

}  // namespace

void require_format(const InputFile& file, Format expected) {
  const std::string start = file.text(0, 32);
  if (expected == Format::npy ? start.starts_with(npy_magic) : is_safetensors(start)) return;
  if (start.empty()) file.refuse("is empty");
  if (is_safetensors(start)) file.refuse("is a .safetensors file; read it with load_dict");
  for (const Signature& signature : signatures) {
    if (start.starts_with(signature.start)) file.refuse(signature.reason);
  }
  const bool is_text = std::ranges::all_of(start, [](char c) { return c >= '\t' && c <= '~'; });
  file.refuse(fmt::format("is {}not a {}", is_text ? "text, " : "damaged, or ",
                          expected == Format::npy ? ".npy file, as numpy.save writes" : ".safetensors file"));
}

}  // namespace warploom::io
