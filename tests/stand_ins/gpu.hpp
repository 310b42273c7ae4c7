// What the two stand-in drivers share: a GPU that is the host, and its compiler.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "kernel.hpp"

namespace stand_in {

/// For what a real driver leaves undefined, or its validation layer stops at: prints the rule, and aborts.
void enforce(bool holds, std::string_view rule);
/// The variable's value, or nothing.
std::string_view setting(const char* variable);
/// Whether STAND_IN_FAULT names this one. docs/testing.md lists them.
bool has_fault(std::string_view fault);

/// Zeros, aligned to 256 bytes, and followed by a page that cannot be touched. Null if there is no room.
std::shared_ptr<char> allocate(std::size_t bytes);

inline constexpr unsigned most_dynamic_shared_bytes = 64 << 10;

struct Launch {
  unsigned groups, threads, subgroup_width;
  unsigned dynamic_shared_bytes = 0;
  bool flushes_subnormals = false;
  /// Whether matrix instructions take 16-bit subnormals for zero.
  bool flushes_matrix_operands = false;
};
/// Returns when the whole grid has run.
void run(const Kernel& kernel, void* const* arguments, const Launch& launch);
/// Those that are running.
const Launch& current_launch();
const Kernel& current_kernel();

/// Gets each lane's record, or null for a lane that has ended or never was.
using Collective = void (*)(std::span<void* const> records);
/// Waits for the rest of the subgroup, and then has `collective` called once.
void meet(Collective collective, void* record);

/// The source, with spaces in place of its comments.
std::string without_comments(std::string source);
bool is_word_character(char c);
/// The position of the next whole word like this one, or npos.
std::size_t find_word(std::string_view text, std::string_view word, std::size_t from = 0);
/// The identifier that ends at `end`, or before the spaces there.
std::string word_before(std::string_view text, std::size_t end);
/// The number in brackets after this word; `otherwise` if it is absent.
unsigned number_after(std::string_view text, std::string_view word, unsigned otherwise);

/// Source that Clang has compiled for the host. Compiled files are kept beside this library.
class Module {
 public:
  /// `standard` is such as "c++17".
  Module(const std::string& source, const char* standard);

  bool is_compiled() const { return handle_ != nullptr; }
  const std::string& log() const { return log_; }
  /// Null if there is none of that name.
  const Kernel* kernel(const std::string& name) const;

 private:
  std::shared_ptr<void> handle_;
  std::string log_;
};

/// Source that exports a kernel. `call` may use `arguments`, and `slots` are statements that fill in `slots`.
std::string exported(const std::string& name, const std::string& call, unsigned most_threads,
                     const std::string& slots = {});

}  // namespace stand_in
