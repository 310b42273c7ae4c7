#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "core/files.hpp"
#include "core/host/paths.hpp"
#include "core/require.hpp"
#include "io/npy.hpp"
#include "io/shards.hpp"
#include "io/vecs.hpp"
#include "ops/optim/checkpoint.hpp"
#include "runtime/tuning.hpp"
#include "scratch_folder.hpp"
#include "warploom/io.hpp"
#include "warploom/quant.hpp"
#include "warploom/search.hpp"

// What libFuzzer and the seeded test both run. A reader may refuse a file with FileError; any other exception is a
// fault.
namespace warploom::fuzz {

struct Target {
  std::string_view name;
  /// Sound files, to start from.
  std::vector<std::string> (*seeds)();
  /// Returns whether the file was read.
  bool (*read)(const std::string& path, std::int64_t bytes);
  /// Worth putting into a file.
  std::vector<std::string> words;

  bool run(std::string_view contents) const {
    static const ScratchFolder folder;
    const std::string path = folder / "fuzzed";
    std::filesystem::remove(host::to_path(path));  // to overwrite a file makes some systems wait for the disk
    std::ofstream(host::to_path(path), std::ios::binary) << contents;
    try {
      return read(path, std::ssize(contents));
    } catch (const FileError&) {
      return false;
    }
  }
};

/// What one of our writers puts in a file.
inline std::string written_by(const std::function<void(const std::string&)>& write) {
  const ScratchFolder folder;
  write(folder / "seed");
  const InputFile file(folder / "seed", "the seed");
  return file.text(0, file.size());
}

inline std::string with_length(int length_bytes, const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + header;
}

inline std::vector<std::string> npy_seeds() {
  const std::string data(96, '\1');
  std::vector<std::string> seeds;
  for (const DType dtype : {bool_, int16, float32, complex128})
    seeds.push_back(io::format_npy_header(dtype, {2, 3}, dtype == int16) + data);
  for (const char* header : {R"({"descr":">u2","fortran_order":True,"shape":(4,0)})",
                             "{u'descr': u'>u8', u'fortran_order': False, u'shape': (2L,), }\n"})
    seeds.push_back(std::string("\x93NUMPY\2\0", 8) + with_length(4, header) + data);
  return seeds;
}

inline bool read_array(const io::ArrayReader& file, std::int64_t bytes) {
  const Array x = file.read("cpu");
  ensure(x.shape() == file.shape() && x.nbytes() <= 2 * bytes, "the array is no more than the file holds");
  if (x.ndim() == 2) {
    const std::int64_t first = x.shape(0) / 2, count = x.shape(0) - first;
    ensure(file.read_rows(first, count, "cpu").shape() == Shape{count, x.shape(1)}, "the last rows can be read alone");
  }
  return true;
}

inline bool read_npy(const std::string& path, std::int64_t bytes) { return read_array(io::open_array(path), bytes); }

inline std::vector<std::string> vecs_seeds() {
  const std::string row = with_length(4, "1234") + "abcdefghijkl";
  return {row, row + row + row};
}

inline bool read_vecs(const std::string& path, std::int64_t bytes) {
  return read_array(io::open_vecs(std::make_unique<InputFile>(path, path), float32), bytes);
}

/// An archive with one array stored and one deflated.
inline std::vector<std::string> npz_seeds() {
  constexpr char archive[] =
      "PK\003\004\024\000\000\000\000\000\000\000!\000\216\266\224hA\000\000\000A\000\000\000\005\000\000\000a."
      "npy\223NUMPY\001\0003\000{'descr':'<i2','fortran_order':False,'shape':(2,)}\012\001\000\002\000PK\003"
      "\004\024\000\000\000\010\000\000\000!\000\326\022\317[C\000\000\000\202\001\000\000\005\000\000\000b.npy"
      "\233\354\027\352\033\020\311\310`\302P\255\236\222Z\234\134\244n\245n\223f\242\256\243\236\226_TR\224"
      "\230\027\237_\224\222\012\024uK\314)N\325Q/\316H,HU\267\322\260\324\261\324\254\345b\030\005\024\003\000"
      "PK\001\002\024\003\024\000\000\000\000\000\000\000!\000\216\266\224hA\000\000\000A\000\000\000\005\000"
      "\000\000\000\000\000\000\000\000\000\000\200\001\000\000\000\000a.npyPK\001\002\024\003\024\000\000\000"
      "\010\000\000\000!\000\326\022\317[C\000\000\000\202\001\000\000\005\000\000\000\000\000\000\000\000\000"
      "\000\000\200\001d\000\000\000b.npyPK\005\006\000\000\000\000\002\000\002\000f\000\000\000\312\000\000"
      "\000\000\000";
  return {std::string(archive, sizeof archive - 1)};
}

inline bool read_npz(const std::string& path, std::int64_t bytes) {
  std::int64_t loaded = 0;
  for (const auto& [name, x] : load_dict(path, "cpu")) loaded += x.nbytes();
  ensure(loaded <= 2 * bytes * 1032, "the arrays are no more than deflate can make of the file");
  return true;
}

inline Array seed_array(const Shape& shape, DType dtype) {
  std::size_t bytes = itemsize(dtype);
  for (const std::int64_t length : shape) bytes *= length;
  return Array::from_bytes(std::vector(bytes, std::byte{1}), shape, dtype, "cpu");
}

inline std::vector<std::string> safetensors_seeds() {
  const NamedArrays arrays = {{"größe", seed_array({2, 3}, bfloat16)}, {"none", seed_array({0, 4}, bool_)}};
  const optim::StateDict state{"SGD", {{{"step", seed_array({}, int32)}}}, {{{"lr", 0.1}}}, {1}, 7};
  const quant::NamedWeights weights = {{"w", quant::quantize(seed_array({2, 40}, float16), "int4", {32})}};
  return {written_by([&](const std::string& path) { save_dict(path, arrays); }),
          written_by([&](const std::string& path) { quant::save_dict(path, weights); }),
          written_by(
              [&](const std::string& path) { ops::optim::write_checkpoint(path, {seed_array({2}, float32)}, state); }),
          with_length(8, R"({"__metadata__":null,"a":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2],"more":[{}]},)"
                         R"("b":{"dtype":"U64","shape":[],"data_offsets":[2,10]}})") +
              "0123456789"};
}

inline bool read_safetensors(const std::string& path, std::int64_t bytes) {
  std::int64_t loaded = 0;
  for (const auto& [name, weights] : quant::load_dict(path, "cpu"))
    loaded += std::visit([](const auto& x) { return x.nbytes(); }, weights);
  ensure(loaded <= 2 * bytes, "the arrays are no more than the file holds");
  try {
    const ops::optim::Checkpoint checkpoint(path);
    ensure(checkpoint.header().settings.size() == checkpoint.header().group_sizes.size(), "each group has a size");
  } catch (const FileError&) {
    // It is a safetensors file all the same.
  }
  return true;
}

inline std::vector<std::string> gguf_seeds() {
  const auto number = [](int bytes, std::uint64_t value) {
    return std::string(reinterpret_cast<const char*>(&value), bytes);
  };
  const auto text = [](const std::string& words) { return with_length(8, words); };
  std::vector<std::string> seeds;
  // Q4_0, Q8_0, Q4_K and Q6_K, each after an array of float16.
  for (const int type : {2, 8, 12, 14}) {
    std::string file = "GGUF" + number(4, 3) + number(8, 2) + number(8, 3);
    file += text("general.alignment") + number(4, 4) + number(4, 16) + text("name") + number(4, 8) + text("größe");
    file += text("lists") + number(4, 9) + number(4, 9) + number(8, 1) + number(4, 6) + number(8, 1) + number(4, 0);
    file += text("a") + number(4, 1) + number(8, 3) + number(4, 1) + number(8, 0);
    file += text("b") + number(4, 2) + number(8, 256) + number(8, 2) + number(4, type) + number(8, 16);
    seeds.push_back(file + std::string(600, '\1'));
  }
  return seeds;
}

inline bool read_gguf(const std::string& path, std::int64_t bytes) {
  std::int64_t loaded = 0;
  for (const auto& [name, weights] : quant::load_dict(path, "cpu"))
    loaded += std::visit([](const auto& x) { return x.nbytes(); }, weights);
  ensure(loaded <= 4 * bytes, "the arrays are no more than the file holds, with their rows padded");
  for (const auto& [key, text] : load_metadata(path)) ensure(std::ssize(text) <= 6 * bytes, "so is the text, as JSON");
  return true;
}

inline std::vector<std::string> shards_seeds() {
  return {
      R"({"metadata":{"total_size":1234567890,"notes":["a longer text",null,1.5]},"weight_map":{"a":"s","b":"./s"}})"};
}

/// A folder with the one shard that the seeds name.
struct ShardFolder : ScratchFolder {
  ShardFolder() { save_dict(*this / "s", {{"a", seed_array({2}, float32)}, {"b", seed_array({}, int8)}}); }
};

inline bool read_shards(const std::string& path, std::int64_t /*bytes*/) {
  static const ShardFolder folder;
  ensure(io::read_shards(folder / "index.json", InputFile(path, path), "cpu", {}).size() <= 2,
         "only the shard is read");
  return true;
}

inline std::vector<std::string> index_seeds() {
  search::Index index(seed_array({3, 2}, uint8), {.metric = "hamming", .ids = Array(std::vector{51, 52, 53}, "cpu")});
  index.remove(Array(std::vector{52}, "cpu"));
  return {written_by([&](const std::string& path) { index.save(path); })};
}

inline bool open_index(const std::string& path, std::int64_t /*bytes*/) {
  const search::Index index = search::Index::load(path, {"cpu"});
  ensure(index.reconstruct(index.ids()).shape(0) == index.size() && index.size() <= index.added(), "each id has a row");
  return true;
}

/// The checksum would stop nearly every mutation, so a file that is refused is read again with its checksum made right.
inline bool read_index(const std::string& path, std::int64_t bytes) {
  try {
    return open_index(path, bytes);
  } catch (const FileError&) {
    const NamedArrays arrays = load_dict(path, "cpu");
    const io::Metadata metadata = io::SafetensorsReader("fuzz", path).metadata();
    const auto stated = metadata.find("checksum");
    const InputFile file(path, path);
    std::string contents = file.text(0, bytes);
    const std::size_t at = stated == metadata.end() ? std::string::npos : contents.find(stated->second);
    if (at == std::string::npos) return false;
    contents.replace(at, stated->second.size(), io::checksum(arrays, metadata));
    return Target{"index", nullptr, open_index, {}}.run(contents);
  }
}

inline const DeviceInfo tuned_device{.name = "a device", .driver = "1.0"};

inline std::vector<std::string> tuning_seeds() {
  const std::vector<runtime::TunedPlan> plans = {{"sum", "x=float16 axis=0", {{20, 30}}, {{"reduce.threads", "64"}}},
                                                 {"add", "a=int8 b=int8", {{1000}, {}}, {}}};
  return {written_by([&](const std::string& path) { runtime::write_tuning_file(path, tuned_device, plans); }),
          R"({"format":1,"driver":"1.0",/* */"plans":[{"op":"\u00e9","form":"","shapes":[[1]],"choices":{"n":8}}]})"};
}

/// It never throws: a file that cannot be used is passed over with a warning.
inline bool read_tuning(const std::string& path, std::int64_t /*bytes*/) {
  try {
    return !runtime::read_tuning_file(path, tuned_device).empty();
  } catch (const FileError& error) {
    throw Error(error.what());
  }
}

inline const Target targets[] = {
    {"npy",
     npy_seeds,
     read_npy,
     {"0", "-1", "1,", "4294967296", "288230376151711744", "9223372036854775807", "True", "False", "[", "L", ">c8",
      "|O", "'shape':(),"}},
    {"npz", npz_seeds, read_npz, {"\xff\xff\xff\xff", "\xff\x7f", "\x08", "\x01", "PK\1\2", "/", "9"}},
    {"vecs", vecs_seeds, read_vecs, {"\xff\xff\xff\x7f", "\xff\xff\xff\xff", "\x01", "\x09", "\x40"}},
    {"gguf",
     gguf_seeds,
     read_gguf,
     {"\xff\xff\xff\xff", "\xff\x7f", "\x01", "\x02", "\x08", "\x09", "\x0c", "\x0e", "\x20"}},
    {"shards",
     shards_seeds,
     read_shards,
     {"0", "null", "[", "{", "{}", "../", "/", "\\u0000", "\\ud800", "weight_map"}},
    {"safetensors",
     safetensors_seeds,
     read_safetensors,
     {"0", "-1", "1,", "1e999", "4294967296", "9223372036854775807", "null", "[", "{", "\\ud800", "BOOL", "U16",
      "F8_E5M2", "F8_E8M0", "FNUZ", "__metadata__"}},
    {"index", index_seeds, read_index, {"0", "-1", "9223372036854775807", "\xff", "\x33", "I8", "U8", "dot"}},
    {"tuning",
     tuning_seeds,
     read_tuning,
     {"0", "-1", "1,", "1e300", "18446744073709551615", "null", "true", "[", "{", "[]", "{}", "\\ud800", "//"}}};

}  // namespace warploom::fuzz
