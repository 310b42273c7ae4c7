#pragma once

#include <span>

#include "print/spirv/values.hpp"

namespace warploom::print::spirv {

/// Loads, stores, atomics and barriers. Whatever its dtype, memory is moved as items of 1 to 16 bytes, which are
/// integers or vectors of words.
///
/// A buffer is reached through its address, or else through one variable for each size of item, all on its binding.
/// Shared arrays have such aliases too where the device can lay them out. Elsewhere an array's items are as wide as its
/// widest access, and narrower ones reach their components.
class Memories {
 public:
  explicit Memories(Values& values);

  /// Also takes `address` and `bind_address`.
  void access(const ir::Instruction& instruction);
  void barrier(const ir::Instruction& instruction);
  void fence();
  /// A pointer to the item at which a block starts, and the stride in items.
  std::pair<Ref, int> matrix_start(const ir::SharedMatrix& matrix, ir::Id index);

 private:
  struct Usage {
    int narrowest = 16;
    int widest = 0;
    /// A block of a matrix starts at a whole item, so items may be no wider than this.
    int matrix_alignment = 16;
  };

  void note_usage(const ir::Instruction& instruction);
  const ir::Memory& memory_of(const ir::Instruction& access) const { return values_.kernel.memories[access.target]; }
  bool has_address(const ir::Memory& memory) const;
  const char* storage(const ir::Memory& memory) const;
  /// The size of the items that serve an access of this many bytes.
  int item_bytes(ir::Id memory, int bytes) const;
  Ref item_type(int bytes);
  Ref block_type(const ir::Memory& memory, Ref member, int offset = 0);
  Ref array_variable(ir::Id memory, int bytes);

  /// An access's index, counted from the start of the binding or array.
  Word position(const ir::Instruction& access);
  std::optional<Word> variable_part(ir::Id sum, std::int32_t& constant, int depth);
  Word item_number(ir::Id index, int element_bytes, int item_bytes);
  Ref addressed_item(const ir::Instruction& access, int bytes);
  /// A pointer to the item that holds the access's first byte or, if `word` is given, to that word of the access.
  Ref pointer(const ir::Instruction& access, int item_bytes, std::optional<int> word = {});
  Operands with_options(Operands operands, const ir::Memory& memory, int bytes) const;
  Ref scope(const ir::Memory& memory);
  Word first_bit(const ir::Instruction& access);

  std::vector<Word> load_words(const ir::Instruction& access, int bytes);
  void store_words(const ir::Instruction& access, int bytes, const std::vector<Word>& words);
  void load(const ir::Instruction& instruction);
  void store(const ir::Instruction& instruction);
  void atomic(const ir::Instruction& instruction);

  Values& values_;
  Module& module_;
  std::vector<Usage> usages_;
  /// Of each value.
  std::vector<const ir::Instruction*> definitions_;
  std::vector<const ir::Instruction*> buffer_barriers_;
  /// Threads read what others have stored to buffers.
  bool shares_buffers_;
  bool aliases_shared_ = false;
  std::vector<int> shared_offsets_;
  /// For each buffer, its address or its offset in its binding.
  std::vector<Ref> bases_;
  std::vector<int> bindings_;
  std::map<std::pair<ir::Id, int>, Ref> variables_;
};

}  // namespace warploom::print::spirv
