#include "ops/common/calls.hpp"
#include "ops/families.hpp"
#include "warploom/fft.hpp"

namespace warploom::ops {
namespace {

using namespace warploom::fft;
using registry::Call;
using registry::Results;

std::string norm_of(const Call& call) { return call.has("norm") ? call.string("norm") : "backward"; }

void add(runtime::OpTable& table, const std::string& name, Array (*op)(const Array&, const Options&),
         const char* summary, const char* example) {
  table.add(
      {.name = "fft." + name,
       .signature = R"(x: array, n: int = None, axis: int = -1, norm: str | None = "backward", *, out: array = None)",
       .summary = summary,
       .run = [op](const Call& call) -> Results {
         return {op(call.array("x"),
                    {optional_integer(call, "n"), call.small_integer("axis"), norm_of(call), call.array("out")})};
       },
       .example = example});
}

void add(runtime::OpTable& table, const std::string& name, Array (*op)(const Array&, const AxesOptions&),
         const char* summary, const char* example) {
  table.add({.name = "fft." + name,
             .signature =
                 R"(x: array, s: ints = None, axes: ints = None, norm: str | None = "backward", *, out: array = None)",
             .summary = summary,
             .run = [op](const Call& call) -> Results {
               return {op(call.array("x"),
                          {optional_dims(call, "s"), optional_dims(call, "axes"), norm_of(call), call.array("out")})};
             },
             .example = example});
}

void add(runtime::OpTable& table, const std::string& name, Array (*op)(const Array&, const ShiftOptions&),
         const char* summary) {
  table.add({.name = "fft." + name,
             .signature = "x: array, axes: ints = None, *, out: array = None",
             .summary = summary,
             .run = [op](const Call& call) -> Results {
               return {op(call.array("x"), {optional_dims(call, "axes"), call.array("out")})};
             },
             .example = "x=1024"});
}

void add(runtime::OpTable& table, const std::string& name, Array (*op)(std::int64_t, const FrequencyOptions&),
         const char* summary) {
  table.add({.name = "fft." + name,
             .signature = "n: int, d: float = 1.0, *, dtype: dtype = None, device: device = None",
             .summary = summary,
             .run = [op](const Call& call) -> Results {
               return {op(call.integer("n"), {call.real("d"), call.dtype("dtype"), call.device("device")})};
             },
             .example = "n=1024"});
}

void add(runtime::OpTable& table, const std::string& name,
         Array (*op)(const Array&, const Array&, const ConvolveOptions&), const char* summary) {
  table.add({.name = "fft." + name,
             .signature = R"(x: array, h: array, mode: str = "full", axis: int = -1, *, out: array = None)",
             .summary = summary,
             .run = [op](const Call& call) -> Results {
               return {op(call.array("x"), call.array("h"),
                          {call.string("mode"), call.small_integer("axis"), call.array("out")})};
             },
             .example = "x=16x4096 h=101"});
}

void add(runtime::OpTable& table, const std::string& name, Array (*op)(const Array&, const CosineOptions&),
         const char* summary) {
  table.add({.name = "fft." + name,
             .signature = R"(x: array, type: int = 2, n: int = None, axis: int = -1, norm: str | None = "backward")",
             .summary = summary,
             .run = [op](const Call& call) -> Results {
               return {op(call.array("x"), {call.small_integer("type"), optional_integer(call, "n"),
                                            call.small_integer("axis"), norm_of(call)})};
             },
             .example = "x=64x256"});
}

void add_short_time(runtime::OpTable& table) {
  const std::string signature =
      "x: array, n_fft: int, hop_length: int = None, *, window: array = None, center: bool = True";
  const auto options = [](const Call& call, std::optional<std::int64_t> length) {
    return ShortTimeOptions{optional_integer(call, "hop_length"), call.array("window"), call.boolean("center"), length};
  };
  table.add({"fft.stft", signature, "The short-time Fourier transform of real signals: [..., frequencies, frames].",
             [=](const Call& call) { return Results{stft(call.array("x"), call.integer("n_fft"), options(call, {}))}; },
             "x=16x4096 n_fft=256"});
  table.add({"fft.istft", signature + ", length: int = None", "The inverse of stft.",
             [=](const Call& call) {
               return Results{
                   istft(call.array("x"), call.integer("n_fft"), options(call, optional_integer(call, "length")))};
             },
             "x=16x129x65:complex64 n_fft=256"});
}

}  // namespace

void register_fft(runtime::OpTable& table) {
  add(table, "fft", warploom::fft::fft, "The discrete Fourier transform along one axis.", "x=64x256");
  add(table, "ifft", ifft, "The inverse of fft.", "x=64x256");
  add(table, "rfft", rfft, "The terms of non-negative frequency of a real signal's transform.", "x=64x256");
  add(table, "irfft", irfft, "The inverse of rfft.", "x=64x129");
  add(table, "hfft", hfft, "The real transform of a Hermitian signal, from its first half.", "x=64x129");
  add(table, "ihfft", ihfft, "The inverse of hfft.", "x=64x256");
  add(table, "dct", dct, "The discrete cosine transform, of type 1 to 4.");
  add(table, "idct", idct, "The inverse of dct.");
  add_short_time(table);
  add(table, "fft2", fft2, "The discrete Fourier transform along two axes, by default the last two.", "x=64x64");
  add(table, "ifft2", ifft2, "The inverse of fft2.", "x=64x64");
  add(table, "rfft2", rfft2, "fft2 of a real array, with the last of the axes halved.", "x=64x64");
  add(table, "irfft2", irfft2, "The inverse of rfft2.", "x=64x33");
  add(table, "fftn", fftn, "The discrete Fourier transform along several axes, by default all.", "x=64x64");
  add(table, "ifftn", ifftn, "The inverse of fftn.", "x=64x64");
  add(table, "rfftn", rfftn, "fftn of a real array, with the last of the axes halved.", "x=64x64");
  add(table, "irfftn", irfftn, "The inverse of rfftn.", "x=64x33");
  add(table, "fftshift", fftshift, "Moves the term of frequency zero to the middle.");
  add(table, "ifftshift", ifftshift, "The inverse of fftshift.");
  add(table, "fftfreq", fftfreq, "The frequency of each term of fft, for samples d apart.");
  add(table, "rfftfreq", rfftfreq, "The frequency of each term of rfft, for samples d apart.");
  add(table, "convolve", convolve, "Linear convolution along one axis; the other axes broadcast.");
  add(table, "correlate", correlate, "Cross-correlation along one axis; the other axes broadcast.");
}

}  // namespace warploom::ops
