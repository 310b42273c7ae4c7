// Compiles kernels for the host with Clang, which is also what AMD's and Apple's compilers are built on.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

#include "gpu.hpp"

namespace stand_in {
namespace {

/// Of this library, which tools/stand-in builds beside a copy of the headers.
const std::string& folder() {
  static const std::string path = [] {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(barrier), &self);
    const std::unique_ptr<char, void (*)(void*)> file(realpath(self.dli_fname, nullptr), std::free);
    const std::string_view name = file.get();
    return std::string(name.substr(0, name.rfind('/')));
  }();
  return path;
}

bool succeeds(const std::vector<std::string>& command, const std::string& log) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
  pid_t child = 0;
  enforce(posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ) == 0, "cannot start " + command[0]);
  posix_spawn_file_actions_destroy(&actions);
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

/// Returns the log. Most of the time goes on starting Clang, and optimising would take longer than most kernels run.
std::string compile(const std::string& source, const char* standard, const std::string& library) {
  const std::string stem = library + "." + std::to_string(gettid());
  const std::string text = stem + ".cpp", object = stem + ".o", linked = stem + ".so", log = stem + ".log";
  std::ofstream(text) << source;
  if (succeeds({"clang++-19", std::string("-std=") + standard, "-O0", "-w", "-march=x86-64-v3", "-fPIC", "-nostdinc",
                "-fno-exceptions", "-fno-math-errno", "-fno-lax-vector-conversions", "-I", folder(), "-c", text, "-o",
                object},
               log) &&
      succeeds({"ld", "-shared", "-Bsymbolic", "-s", object, folder() + "/libstand_in.so", "-o", linked}, log)) {
    std::rename(linked.c_str(), library.c_str());
  }
  std::ifstream file(log);
  const std::string messages(std::istreambuf_iterator<char>(file), {});
  for (const std::string& path : {text, object, linked, log}) std::remove(path.c_str());
  return messages;
}

}  // namespace

std::string without_comments(std::string source) {
  for (std::size_t at = source.find('/'); at != std::string::npos; at = source.find('/', at + 1)) {
    const bool is_block = source[at + 1] == '*';
    if (!is_block && source[at + 1] != '/') continue;
    const std::size_t found = source.find(is_block ? "*/" : "\n", at + 2);
    const std::size_t end = found == std::string::npos ? source.size() : found + (is_block ? 2 : 0);
    for (std::size_t i = at; i < end; ++i) source[i] = source[i] == '\n' ? '\n' : ' ';
  }
  return source;
}

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::size_t find_word(std::string_view text, std::string_view word, std::size_t from) {
  for (std::size_t at = text.find(word, from); at != std::string::npos; at = text.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || !is_word_character(text[at - 1])) && (end == text.size() || !is_word_character(text[end])))
      return at;
  }
  return std::string::npos;
}

std::string word_before(std::string_view text, std::size_t end) {
  end = text.find_last_not_of(" \t\r\n", end - 1) + 1;
  std::size_t start = end;
  while (start > 0 && is_word_character(text[start - 1])) --start;
  return std::string(text.substr(start, end - start));
}

unsigned number_after(std::string_view text, std::string_view word, unsigned otherwise) {
  const std::size_t at = find_word(text, word);
  return at == std::string::npos ? otherwise : std::atoi(text.data() + text.find('(', at) + 1);
}

Module::Module(const std::string& source, const char* standard) {
  const std::string library = folder() + "/kernels/" + std::to_string(std::hash<std::string>()(source));
  if (access(library.c_str(), F_OK) != 0) log_ = compile(source, standard, library);
  if (void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    handle_.reset(handle, dlclose);
  } else if (log_.empty()) {
    log_ = dlerror();
  }
}

const Kernel* Module::kernel(const std::string& name) const {
  return static_cast<const Kernel*>(dlsym(handle_.get(), ("stand_in_" + name).c_str()));
}

std::string exported(const std::string& name, const std::string& call, unsigned most_threads,
                     const std::string& slots) {
  return "\nextern \"C\" { stand_in::Kernel stand_in_" + name + " = [] {\n" +
         "  stand_in::Kernel made{[](void* const* arguments) { " + call + "; }, " + std::to_string(most_threads) +
         ", __start_stand_in_shared, __stop_stand_in_shared};\n  stand_in::Slot* slots = made.slots;\n" + slots +
         "  return made;\n}(); }\n";
}

}  // namespace stand_in
