// The fuzz targets on seeded mutations, which need neither clang nor minutes.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "fuzz/targets.hpp"

namespace warploom::fuzz {
namespace {

/// Most edits keep the length, since the binary formats state theirs.
void mutate(std::string& file, const Target& target, std::mt19937& random) {
  if (file.empty()) return;
  const std::size_t at = random() % file.size();
  const std::string& word = target.words[random() % target.words.size()];
  switch (random() % 8) {
    case 0:
      file.erase(at, random() % 2 == 0 ? std::string::npos : 1 + random() % 4);
      break;
    case 1:
      file.insert(at, word);
      break;
    case 2:
      file[at] = static_cast<char>(random());
      break;
    case 3:
      file[at] = file[random() % file.size()];
      break;
    case 4:
      file.replace(at, word.size(), word);
      break;
    default:
      if (const std::size_t digit = file.find_first_of("0123456789", at); digit != std::string::npos)
        file[digit] = static_cast<char>('0' + random() % 10);
  }
}

void try_mutations(const Target& target) {
  constexpr int count = 4000;
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) EXPECT_TRUE(target.run(seed)) << testing::PrintToString(seed);
  std::mt19937 random(1);
  int accepted = 0;
  testing::internal::CaptureStderr();  // the warnings about tuning files
  for (int i = 0; i < count; ++i) {
    std::string file = seeds[i % seeds.size()];
    for (int edits = 1 + i % 5 / 2; edits > 0; --edits) mutate(file, target, random);
    EXPECT_NO_THROW(accepted += target.run(file) ? 1 : 0) << testing::PrintToString(file);
  }
  testing::internal::GetCapturedStderr();
  // Otherwise the mutations are too gentle, or never get past the first check.
  EXPECT_GT(accepted, count / 20);
  EXPECT_LT(accepted, count * 9 / 10);
}

TEST(Fuzz, MutatedFilesAreReadOrRefused) {
  for (const Target& target : targets) {
    SCOPED_TRACE(target.name);
    if (target.name != "npz") try_mutations(target);
  }
}

TEST(Fuzz, MutatedArchivesAreReadOrRefused) {
  const Target& npz = *std::ranges::find(targets, "npz", &Target::name);
  try {
    npz.run(npz.seeds().front());
  } catch (const Unsupported& no_libzip) {
    GTEST_SKIP() << no_libzip.what();
  }
  try_mutations(npz);
}

}  // namespace
}  // namespace warploom::fuzz
