// What src/core/host defines apart for each system must behave alike on all. `make cross` runs these on the others.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "core/files.hpp"
#include "core/host/libraries.hpp"
#include "core/log.hpp"
#include "core/overflow.hpp"
#include "core/shared_library.hpp"
#include "core/text.hpp"
#include "scratch_folder.hpp"
#include "warploom/warploom.hpp"

namespace warploom {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string contents(const std::string& path) {
  const InputFile file(path, path);
  return file.text(0, file.size());
}

class Files : public testing::Test {
 protected:
  std::int64_t count() const { return std::distance(fs::directory_iterator(folder.path()), {}); }

  ScratchFolder folder;
  std::string path = folder / "données 重み.npy";
};

TEST_F(Files, ANameKeepsItsCharacters) {
  save(path, arange(5, {.device = "cpu"}));
  EXPECT_EQ(fs::directory_iterator(folder.path())->path().filename(), fs::path(u8"données 重み.npy"));
  EXPECT_EQ(sum(load(path, "cpu")).item<int>(), 10);
}

TEST_F(Files, BytesAreNotTranslated) {
  const std::string bytes("a\n\r\n\x1a\0z", 7);
  replace_file(path, bytes);
  EXPECT_EQ(contents(path), bytes);
  EXPECT_EQ(InputFile(path, path).text(4, 100), bytes.substr(4));
}

TEST_F(Files, ALongNameIsNotCutInsideACharacter) {
  std::string name;
  for (int i = 0; i < 80; ++i) name += "織";
  replace_file(folder / name, "kept");
  EXPECT_EQ(contents(folder / name), "kept");
}

TEST_F(Files, APathMayPass260Characters) {
  const std::string long_path = folder / std::string(250, 'n');
  replace_file(long_path, "first");
  replace_file(long_path, "second");
  EXPECT_EQ(contents(long_path), "second");
}

TEST_F(Files, AnUnfinishedSaveLeavesTheEarlierFileAndNothingElse) {
  replace_file(path, "earlier");
  {
    StagedFile file(path);
    file.write("later");
    file.finish();
    EXPECT_EQ(contents(path), "earlier");
  }
  EXPECT_EQ(contents(path), "earlier");
  EXPECT_EQ(count(), 1);
}

// Windows before 10, FAT and Wine 8 refuse to replace an open file. None may mix the two.
TEST_F(Files, AReaderKeepsTheFileThatItOpened) {
  replace_file(path, "earlier");
  const InputFile reader(path, path);
  try {
    replace_file(path, "later");
    EXPECT_EQ(contents(path), "later");
  } catch (const FileError&) {
    EXPECT_EQ(host::this_system, host::System::windows);
    EXPECT_EQ(contents(path), "earlier");
  }
  EXPECT_EQ(reader.text(0, 100), "earlier");
  EXPECT_EQ(count(), 1);
}

TEST_F(Files, RefusalsNameTheCause) {
  const std::string device = host::this_system == host::System::windows ? "NUL" : "/dev/null";
  EXPECT_THROW(contents(path), FileNotFound);
  EXPECT_THROW(replace_file(folder / "absent/x", ""), FileNotFound);
  EXPECT_THAT([&] { contents(folder / "."); }, ThrowsMessage<FileError>(HasSubstr("is a folder")));
  EXPECT_THAT([&] { replace_file(folder / ".", ""); }, ThrowsMessage<FileError>(HasSubstr("is a folder")));
  EXPECT_THAT([&] { contents(device); }, ThrowsMessage<FileError>(HasSubstr("a device")));
  EXPECT_EQ(count(), 0);
}

#ifdef _WIN32
TEST_F(Files, AReadOnlyFileIsKept) {
  replace_file(path, "earlier");
  fs::permissions(host::to_path(path), fs::perms::owner_read);
  EXPECT_THAT([&] { replace_file(path, "later"); }, ThrowsMessage<FileError>(HasSubstr("read-only")));
  EXPECT_EQ(contents(path), "earlier");
  fs::permissions(host::to_path(path), fs::perms::owner_all);
}

TEST_F(Files, ANameInACodePageIsRefused) {
  EXPECT_THAT([&] { replace_file(folder / "caf\xe9", ""); }, ThrowsMessage<FileError>(HasSubstr("not in UTF-8")));
}
#endif

TEST(Host, VariablesKeepTheirCharacters) {
  const std::string value = "é織🧵" + std::string(600, 'x');
  EXPECT_EQ(host::variable("WARPLOOM_TEST_VARIABLE"), std::nullopt);
  host::set_variable("WARPLOOM_TEST_VARIABLE", value);
  EXPECT_EQ(environment("WARPLOOM_TEST_VARIABLE"), value);
}

TEST(Host, LibrariesLoadByNameAndByPath) {
  const std::string name =
      host::names_here({.gnu_linux = {"libm.so.6"}, .macos = {"libSystem.B.dylib"}, .windows = {"ucrtbase.dll"}})[0];
  const SharedLibrary library({"no-such-library", name});
  double (*cube_root)(double) = nullptr;
  library.bind(cube_root, "cbrt");
  EXPECT_DOUBLE_EQ(cube_root(27), 3);
  EXPECT_EQ(library.find("no_such_symbol"), nullptr);
  EXPECT_TRUE(SharedLibrary::in_process(name));
  EXPECT_FALSE(SharedLibrary::in_process("no-such-library"));
  EXPECT_EQ(SharedLibrary({host::binary_holding(library.find("cbrt"))}).find("cbrt"), library.find("cbrt"));
  EXPECT_THAT([] { SharedLibrary({"no-such-library"}); }, ThrowsMessage<Unsupported>(HasSubstr("no-such-library")));
}

TEST(Host, RealNumbersAreReadAlike) {
  EXPECT_EQ(parse_number<double>("+0.1"), 0.1);
  EXPECT_EQ(parse_number<double>("-2.5e-3"), -2.5e-3);
  EXPECT_EQ(parse_number<double>("1e-310"), 1e-310);
  EXPECT_EQ(parse_number<double>("-inf"), -std::numeric_limits<double>::infinity());
  EXPECT_TRUE(std::isnan(parse_number<double>("nan").value()));
  for (const char* text : {"", " 1", "1 ", "1,5", "0x10", "++1", "+-1", "1e999", "1e-999", "1e"})
    EXPECT_EQ(parse_number<double>(text), std::nullopt) << text;
}

TEST(Overflow, IsFoundAtTheVeryEdge) {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const auto adds = [](std::int64_t a, std::int64_t b) { return try_add(a, b); };
  const auto multiplies = [](std::int64_t a, std::int64_t b) { return try_multiply(a, b); };
  EXPECT_TRUE(adds(most - 1, 1) && adds(-most, -1) && adds(most, -most));
  EXPECT_FALSE(adds(most, 1) || adds(-most, -2));
  EXPECT_TRUE(multiplies(most, 0) && multiplies(most / 7, 7) && multiplies(-(1LL << 31), 1LL << 32));
  EXPECT_FALSE(multiplies(most / 7 + 1, 7) || multiplies(1LL << 31, 1LL << 32) || multiplies(-3, most / 2));
}

}  // namespace
}  // namespace warploom
