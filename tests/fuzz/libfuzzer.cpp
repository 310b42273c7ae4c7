// libFuzzer's entry points, for the target that $WARPLOOM_FUZZ_TARGET names. tools/fuzz builds and runs this.
#include <algorithm>

#include "core/log.hpp"
#include "fuzz/targets.hpp"

namespace {

using namespace warploom;

const fuzz::Target& target() {
  static const auto* found = std::ranges::find(fuzz::targets, environment("WARPLOOM_FUZZ_TARGET"), &fuzz::Target::name);
  require(found != std::end(fuzz::targets),
          "WARPLOOM_FUZZ_TARGET must name one of the targets in tests/fuzz/targets.hpp");
  return *found;
}

}  // namespace

/// Leaves the seeds in corpus/, and the words in a dictionary, under the working folder.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  std::filesystem::create_directory("corpus");
  int number = 0;
  for (const std::string& seed : target().seeds()) replace_file(fmt::format("corpus/seed-{}", number++), seed);
  std::string dictionary;
  for (const std::string& word : target().words) {
    // libFuzzer knows no escapes such as \t.
    dictionary += '"';
    for (const unsigned char byte : word) dictionary += fmt::format("\\x{:02x}", byte);
    dictionary += "\"\n";
  }
  replace_file("words", dictionary);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  target().run({reinterpret_cast<const char*>(data), size});
  return 0;
}
